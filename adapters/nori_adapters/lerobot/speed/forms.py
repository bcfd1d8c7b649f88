"""Each family as a function of tensors whose shapes do not change from call to call, which is what a graph needs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lerobot.policies.common.flow_matching import sample_noise
from lerobot.policies.common.vla_utils import resize_with_pad, resize_with_pad_torch
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from torch import Tensor
from torch.nn import functional

from nori_adapters._common.steering import Pull, Steering, soft_pull
from nori_adapters._speed.padding import Padding
from nori_adapters.lerobot.inputs import Batch
from nori_foreign.lerobot import ACTION

Inputs = dict[str, Tensor]


class Form:
    fixed: tuple[str, ...] = ()  # inputs whose values choose the graph
    masks_padding = True  # of a short instruction in a batch

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    def inputs(self, batch: Batch) -> Inputs:
        """Runs outside the graph, on LeRobot's processed batch."""
        return {name: value for name, value in batch.items() if isinstance(value, Tensor)}

    def pull(self, rows: Tensor, delay: int, length: int) -> Pull:
        """Runs outside the graph. A call that is not guided has no rows."""
        return soft_pull(rows, delay, length, self.policy.config.rtc_config)

    def sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        """Runs inside the graph, and returns what `predict_action_chunk` does. `num_steps` is set on the policy."""
        with self._steered_by(steering):
            rows: Tensor = self.policy.predict_action_chunk(inputs, **{} if noise is None else {"noise": noise})
        return rows

    def freeze(self) -> None:
        """The warm-up is over."""

    @contextmanager
    def _steered_by(self, steering: Steering | None) -> Iterator[None]:
        if rtc := getattr(self.policy.config, "rtc_config", None):
            rtc.enabled, rtc.mode = steering is not None, "guided"
        with ExitStack() as undo:
            for owner in (self.policy, self.policy.model):
                if steering and hasattr(owner, "rtc_processor"):
                    undo.callback(setattr, owner, "rtc_processor", owner.rtc_processor)
                    owner.rtc_processor = steering
            yield


class DiffusionForm(Form):
    def inputs(self, batch: Batch) -> Inputs:
        queues = self.policy._queues
        return {name: torch.stack(list(steps), dim=1) for name, steps in queues.items() if name != ACTION}

    def sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        rows: Tensor = self.policy.diffusion.generate_actions(inputs, noise=noise)
        return rows


class PiForm(Form):
    def inputs(self, batch: Batch) -> Inputs:
        """Resized as the policy would, so that the cameras' size needs no graph of its own."""
        inputs, config = super().inputs(batch), self.policy.config
        for name in inputs.keys() & config.image_features.keys():
            frames = inputs[name]
            if frames.shape[-2:] != tuple(config.image_resolution):
                resized = resize_with_pad_torch(frames.flatten(0, -4), *config.image_resolution)
                inputs[name] = resized.unflatten(0, frames.shape[:-3])
        return inputs


class SmolVlaForm(Form):
    def inputs(self, batch: Batch) -> Inputs:
        inputs, config = super().inputs(batch), self.policy.config
        if config.resize_imgs_with_padding:
            width, height = config.resize_imgs_with_padding
            for name in inputs.keys() & config.image_features.keys():
                inputs[name] = resize_with_pad(inputs[name], height, width, pad_value=0)
        for name in (OBS_LANGUAGE_TOKENS, OBS_LANGUAGE_ATTENTION_MASK):
            inputs[name] = functional.pad(inputs[name], (0, -inputs[name].shape[1] % config.tokenizer_max_length))
        return inputs


class MolmoAct2Form(Form):
    fixed = ("image_grids", "image_num_crops", "image_token_pooling")

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._padding = Padding()

    def inputs(self, batch: Batch) -> Inputs:
        read = {**self.policy._model_inputs(batch), "action_dim_is_pad": batch.get("action_dim_is_pad")}
        return self._padding(super().inputs(read))


class GrootForm(Form):
    fixed = ("attention_mask", "embodiment_id", "image_grid_thw", "mm_token_type_ids")

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._model = policy._groot_model
        self._padding = Padding()
        self.masks_padding = self._model.action_head.config.use_alternate_vl_dit  # the other kind takes no mask

    def inputs(self, batch: Batch) -> Inputs:
        """The backbone is causal, so it may take the padding for text. The head is told which tokens are `present`."""
        inputs = self.policy._filter_groot_inputs(batch, include_action=False)
        inputs = self._padding(inputs) if self.masks_padding else inputs
        mask = inputs["attention_mask"]
        return {**inputs, "attention_mask": torch.ones_like(mask), "present": mask.bool()}

    def pull(self, rows: Tensor, delay: int, length: int) -> Pull:
        """GR00T starts from the old rows. The weights are how far each may move: not at all, then along a ramp."""
        count = max(rows.any(1).nonzero().flatten().tolist(), default=-1) + 1  # it takes rows of zeros for padding
        delay = min(delay, count)
        rate = float(getattr(self._model.config, "rtc_ramp_rate", 6.0))
        ramp = 1 - torch.exp(-rate * torch.linspace(0, 1, count - delay + 2))
        ramp = (ramp / ramp[-1].clamp_min(1e-8))[1:-1]
        return Pull(rows, torch.cat([torch.zeros(delay), ramp, torch.ones(length - count)]), held=count)

    def sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        policy, head, present = self.policy, self._model.action_head, inputs["present"]
        with ExitStack() as hooks, torch.autocast(present.device.type, torch.bfloat16, policy.config.use_bf16):
            for block in getattr(head.vl_self_attention, "transformer_blocks", ()):
                hooks.enter_context(block.register_forward_pre_hook(lambda _, tokens: (*tokens, present)))
            for_backbone, for_head = self._model.prepare_input(inputs)
            seen = self._model.backbone(for_backbone)
            seen["backbone_attention_mask"] = present
            features = head._encode_features(seen, for_head)
            dtype, length = features.backbone_features.dtype, head.config.action_horizon
            if noise is None:
                noise = sample_noise((len(present), length, head.action_dim), present.device, dtype=dtype)
            if steering:
                noise = torch.where(steering.held, steering.rows.to(self._model.dtype), noise)
                weights = steering.weights.to(dtype)
                slowed = head.action_decoder.register_forward_hook(lambda _, __, moves: moves[:, -length:] * weights)
                hooks.enter_context(slowed)
            rows: Tensor = head.get_action_with_features(
                features.backbone_features, features.state_features, for_head.embodiment_id, seen, for_head, noise=noise
            )["action_pred"]
        return rows[:, : policy._resolve_prediction_horizon(rows), : policy.config.output_features[ACTION].shape[0]]
