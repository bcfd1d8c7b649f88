"""The loaded model: chunks from `predict_action`, guided or not, and text from `generate`."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from transformers import DynamicCache

from nori_adapters._common import options
from nori_adapters._common.batching import filled_up
from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.guidance import CannotGuide, default_rtc_config, guided_rows
from nori_adapters._common.probes import Probes, Rows, beyond_rounding
from nori_adapters._common.runtime import (
    check_nothing_left_random,
    choose_device,
    describe_runtime,
    draw_noise,
    on_device,
    refusing_mismatches,
    seeded,
    warn_of_slow_bfloat16,
)
from nori_adapters._common.steering import packed, soft_pull
from nori_adapters._speed.proving import prove_batches, prove_graphs, wanted_max_batch, wants_graphs
from nori_adapters._speed.recorded import Recorded
from nori_adapters.molmoact2.flow import Arguments, Flow, autocast, guided, standing_in
from nori_bus import BusError, Guidance, Meta, Observation, Prediction
from nori_bus.sdk import Pixels

log = logging.getLogger(__name__)

_MAX_NUM_STEPS = 50


@dataclass(frozen=True)
class PreparedCall:
    """An observation that has passed its checks."""

    observation: Observation
    num_steps: int
    may_use_graph: bool
    is_exact: bool  # it must get what it would get alone, to the last bit
    prefix: torch.Tensor | None = None  # in the model's own space
    delay: int = 0
    guidance: Guidance | None = None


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
        self._tag, self._stats = meta.extra["norm_tag"], model._get_robot_stats()
        length = self._stats.get_action_horizon(self._tag) or model.model._resolve_action_horizon()
        self._noise_shape = (length, model.config.max_action_dim)
        self._own_graph = True  # of its flow loop, for unguided calls
        self._flow: Flow | None = None  # without one, the model runs as its authors run it
        self.runtime = describe_runtime(self._model)
        warn_of_slow_bfloat16(self.runtime)

    def tune(self, fast: bool | None, graphs: bool | None, max_batch: int | None) -> int:
        """Record and prove graphs. Returns the largest batch that may be served."""

        def run(observations: Sequence[Observation]) -> list[Rows]:
            return self._run(list(map(self.prepare, observations)))

        def switch_on() -> Recorded:
            self._flow = Flow(self._model.model, self._device, self._dtype)
            return self._flow.recorded

        probes = Probes(self._meta, lambda probe: run([probe])[0], self._meta.supports_rtc)
        judge = partial(beyond_rounding, self.runtime["dtype"])
        if wants_graphs(self._device, fast, graphs):
            if "depth_reasoning" in self._meta.extra:
                log.info("depth reasoning decodes token by token, so it has no recorded graphs")
            else:
                self._own_graph = False  # it would hold memory for the plain calls of the proof
                if not prove_graphs(run, probes, switch_on, judge):
                    self._flow, self._own_graph = None, True
        if self._flow is None:
            if max_batch and max_batch > 1:
                log.warning("calls will run one at a time: this kind batches only with recorded graphs")
            return 1
        self.runtime |= self._flow.recorded.runtime
        most = wanted_max_batch(self._device, max_batch)
        return prove_batches(run, [[*probes.others, *probes.first]], most, self._flow.recorded, judge)

    def prepare(self, observation: Observation) -> PreparedCall:
        asked = options.whole_number(observation.options, "num_steps")
        num_steps = self._model.config.flow_matching_num_steps if asked is None else asked
        num_steps = min(max(num_steps, 1), _MAX_NUM_STEPS)  # clamped, not refused: older clients rely on it
        may_use_graph = options.switch(observation.options, "enable_cuda_graph", default=True)
        is_exact = options.switch(observation.options, "exact", default=False)
        call = partial(PreparedCall, observation, num_steps, may_use_graph, is_exact)
        if not (continuation := observation.continuation):
            return call()
        try:
            count = guided_rows(continuation, self._meta.horizon)
        except CannotGuide as reason:
            return call(guidance=Guidance(applied=False, reason=str(reason)))
        prefix = self._stats.action_normalizers[self._tag].normalize(continuation.actions[:count])
        guidance = Guidance(applied=True, execution_horizon=count, guided_steps=num_steps)
        return call(torch.tensor(prefix, dtype=torch.float32), min(continuation.delay, count), guidance)

    def shape(self, call: PreparedCall) -> Hashable:
        """Requests of one shape can run as one batch."""
        if call.is_exact or not (self._flow and call.may_use_graph):
            return id(call)
        return call.num_steps, tuple(image.shape for image in call.observation.images.values())

    def predict(self, calls: Sequence[PreparedCall]) -> list[Prediction]:
        chunks, info = self._run(calls), {"num_steps": calls[0].num_steps}
        if self._flow:
            info["graph"] = calls[0].may_use_graph and self._flow.recorded.replayed
        pairs = zip(calls, chunks, strict=True)
        return [Prediction(rows.actions, guidance=call.guidance, info=info) for call, rows in pairs]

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
        with self._running(), seeded(observation.seed):
            tokens = self._model.generate(
                **inputs, past_key_values=_Cache(), max_new_tokens=max_new_tokens, max_time=observation.timeout_s
            )
        return str(self._processor.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :]))

    @contextmanager
    def _running(self) -> Iterator[None]:
        turn = self._flow.recorded.paused() if self._flow else nullcontext()
        with turn, on_device(self._device), torch.no_grad(), autocast(self._device, self._dtype):
            yield

    def _run(self, calls: Sequence[PreparedCall]) -> list[Rows]:
        first = calls[0]
        with self._running():
            if self._flow and first.may_use_graph:
                actions = self._through(self._flow, calls)
            else:
                pulls = None if first.prefix is None else self._pulls(calls).to(self._device)
                with seeded(first.observation.seed), guided(self._model.model, pulls):
                    # Its own graph would replay the unguided sampler.
                    actions = self._predict_action(first, first.may_use_graph and pulls is None and self._own_graph)
            chunks = actions.float().cpu().numpy().reshape(len(calls), -1, self._meta.dof)
        normalizer = self._stats.action_normalizers.get(self._tag)
        return [Rows(rows, normalizer.normalize(rows) if normalizer else rows) for rows in chunks]

    def _through(self, flow: Flow, calls: Sequence[PreparedCall]) -> torch.Tensor:
        arguments = filled_up(list(map(self._arguments, calls)))
        filled, more = filled_up(calls), {}
        seeds = [call.observation.seed for call in filled]
        if len(filled) > 1:
            more["noise"] = draw_noise(self._noise_shape, seeds, self._device)
        if len(filled) > 1 or filled[0].prefix is not None:  # in a batch, a call without a prefix is not pulled
            more["pulls"] = self._pulls(filled)
        rows = flow(arguments, seeds[0], **more)[: len(calls), :, : self._meta.dof]
        rows = self._model._slice_action_chunk(rows, self._model.config.n_obs_steps, self._meta.horizon)
        actions: torch.Tensor = self._stats.unnormalize_action(rows.cpu(), self._tag)
        return actions

    def _arguments(self, call: PreparedCall) -> Arguments:
        """What `predict_action` makes of the call, up to where the network would start."""
        arguments: Arguments = {}

        def note(**given: Any) -> torch.Tensor:
            arguments.update(given)
            return torch.zeros(1, *self._noise_shape)

        with standing_in(self._model.model, "generate_actions_from_inputs", note):
            self._predict_action(call, own_graph=False)
        return arguments

    def _pulls(self, calls: Sequence[PreparedCall]) -> torch.Tensor:
        length, rtc = self._noise_shape[0], default_rtc_config()
        prefixes = [torch.zeros(0, 0) if call.prefix is None else call.prefix for call in calls]
        pulls = [soft_pull(rows, each.delay, length, rtc) for rows, each in zip(prefixes, calls, strict=True)]
        return packed(pulls, self._noise_shape)

    def _predict_action(self, call: PreparedCall, own_graph: bool) -> torch.Tensor:
        observation = call.observation
        output = self._model.predict_action(
            processor=self._processor,
            images=[np.array(image) for image in observation.images.values()],
            task=observation.instruction,
            state=observation.state,
            norm_tag=self._tag,
            inference_action_mode="continuous",
            num_steps=call.num_steps,
            normalize_language=True,
            enable_cuda_graph=own_graph,
            enable_depth_reasoning="depth_reasoning" in self._meta.extra,
            depth_cache=observation.memory.get("depth_cache"),
        )
        if output.depth_cache:  # the next call redraws only the depth cells whose pixels have changed
            observation.memory["depth_cache"] = output.depth_cache
        actions: torch.Tensor = output.actions
        return actions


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
