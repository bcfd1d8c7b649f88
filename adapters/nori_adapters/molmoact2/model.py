"""The loaded model: chunks from `predict_action`, guided or not, and text from `generate`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from lerobot.policies.rtc import RTCProcessor
from transformers import DynamicCache

from nori_adapters._common import options
from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.guidance import CannotGuide, default_rtc_config, guided_rows
from nori_adapters._common.runtime import (
    check_nothing_left_random,
    choose_device,
    describe_runtime,
    refusing_mismatches,
    seeded,
    warn_of_slow_bfloat16,
)
from nori_bus import Guidance, Meta, Observation, Prediction
from nori_bus.errors import BusError
from nori_bus.wire.arrays import Floats
from nori_bus.wire.images import Pixels

_MAX_NUM_STEPS = 50


class _Cache(DynamicCache):  # type: ignore[misc]
    def get_max_cache_shape(self, layer_idx: int = 0) -> int:
        """MolmoAct2 calls this, and newer transformers have dropped it."""
        return -1


class Model:
    def __init__(self, checkpoint: Checkpoint, meta: Meta, device: str, dtype: str, remote_code: bool) -> None:
        self._meta = meta
        self._device = choose_device(device)
        if dtype == "auto":
            dtype = "bfloat16" if self._device.type == "cuda" else "float32"
        self._dtype: torch.dtype = getattr(torch, dtype)
        checkpoint.fetch()
        load = _load_remote_classes if remote_code else _load_bundled_classes
        with refusing_mismatches(checkpoint):
            model, self._processor = load(str(checkpoint.folder), self._dtype)
        check_nothing_left_random(model, checkpoint)
        self._model = model.to(self._device).eval()
        self.runtime = describe_runtime(self._model)
        warn_of_slow_bfloat16(self.runtime)

    def predict(self, observation: Observation) -> Prediction:
        asked = options.whole_number(observation.options, "num_steps")
        num_steps = self._model.config.flow_matching_num_steps if asked is None else asked
        num_steps = min(max(num_steps, 1), _MAX_NUM_STEPS)  # clamped, not refused: older clients rely on it
        cuda_graph = options.switch(observation.options, "enable_cuda_graph", default=True)
        sampler: Any = nullcontext()
        guidance = None
        if continuation := observation.continuation:
            try:
                count = guided_rows(continuation, self._meta.horizon)
                sampler = self._guided(continuation.actions[:count], min(continuation.delay, count))
                guidance = Guidance(applied=True, execution_horizon=count, guided_steps=num_steps)
                cuda_graph = False  # a captured graph would replay the unguided sampler
            except CannotGuide as reason:
                guidance = Guidance(applied=False, reason=str(reason))
        with self._running(observation), sampler:
            output = self._model.predict_action(
                processor=self._processor,
                images=[np.array(image) for image in observation.images.values()],
                task=observation.instruction,
                state=observation.state,
                norm_tag=self._meta.extra["norm_tag"],
                inference_action_mode="continuous",
                num_steps=num_steps,
                normalize_language=True,
                enable_cuda_graph=cuda_graph,
                enable_depth_reasoning="depth_reasoning" in self._meta.extra,
                depth_cache=observation.memory.get("depth_cache"),
            )
        if output.depth_cache:  # the next call redraws only the depth cells whose pixels have changed
            observation.memory["depth_cache"] = output.depth_cache
        actions = output.actions.float().cpu().numpy().reshape(-1, self._meta.dof)
        return Prediction(actions, guidance=guidance, info={"num_steps": num_steps})

    def answer(self, image: Pixels, prompt: str, max_new_tokens: int, observation: Observation) -> str:
        if not self._processor.chat_template:
            raise BusError("unsupported", "this checkpoint has no chat template, so it cannot point")
        content = [{"type": "image", "image": PIL.Image.fromarray(image)}, {"type": "text", "text": prompt}]
        inputs = self._processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self._device)
        with self._running(observation):
            tokens = self._model.generate(
                **inputs, past_key_values=_Cache(), max_new_tokens=max_new_tokens, max_time=observation.timeout_s
            )
        return str(self._processor.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :]))

    @contextmanager
    def _running(self, observation: Observation) -> Iterator[None]:
        autocast = torch.autocast(self._device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16)
        with seeded(observation.seed), torch.no_grad(), autocast:
            yield

    @contextmanager
    def _guided(self, actions: Floats, delay: int) -> Iterator[None]:
        """`predict_action` takes no prefix, so for one call the model gets a sampler that does."""
        normalizer = self._model._get_robot_stats().action_normalizers[self._meta.extra["norm_tag"]]
        prefix = torch.tensor(normalizer.normalize(actions), dtype=torch.float32, device=self._device)
        backbone = self._model.model
        backbone._run_action_flow_loop = partial(_guided_flow, backbone, prefix, delay)
        try:
            yield
        finally:
            del backbone._run_action_flow_loop


def _guided_flow(backbone: Any, prefix: torch.Tensor, delay: int, inputs: Any, steps: int) -> torch.Tensor:
    """Euler steps from noise to actions, each corrected by LeRobot's guidance, whose time runs the other way."""
    masked = partial(
        backbone._mask_action_dim_tensor,
        action_dim_is_pad=inputs.action_dim_is_pad,
        enabled=backbone.config.mask_action_dim_padding,
    )

    @torch.no_grad()
    def backwards(modulation: Any, rows: torch.Tensor) -> Any:
        return -backbone.action_expert.forward_with_context(
            rows.to(inputs.trajectory.dtype), modulation.conditioning, context=inputs.context, modulation=modulation
        )

    guide = RTCProcessor(default_rtc_config())
    trajectory: torch.Tensor = inputs.trajectory.float()
    for step, modulation in enumerate(inputs.modulations):
        time_left = 1 - step / steps
        velocity = guide.denoise_step(trajectory, prefix, delay, time_left, partial(backwards, modulation), len(prefix))
        trajectory = masked(trajectory - velocity / steps)
    return trajectory


def _load_bundled_classes(folder: str, dtype: torch.dtype) -> tuple[Any, Any]:
    from lerobot.policies.molmoact2.molmoact2_hf_model.modeling_molmoact2 import (
        MolmoAct2ForConditionalGeneration,
    )
    from lerobot.policies.molmoact2.processor_molmoact2 import _load_local_molmoact2_processor

    model = MolmoAct2ForConditionalGeneration.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    return model, _load_local_molmoact2_processor(folder)


def _load_remote_classes(folder: str, dtype: torch.dtype) -> tuple[Any, Any]:
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=dtype, use_safetensors=True, trust_remote_code=True
    )
    return model, AutoProcessor.from_pretrained(folder, trust_remote_code=True)
