"""The part of `predict_action` that runs on the device: guided, batched and behind recorded graphs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from nori_adapters._common.guidance import default_rtc_config
from nori_adapters._common.steering import Steering
from nori_adapters._speed.padding import PER_TOKEN, Padding
from nori_adapters._speed.recorded import Recorded

Arguments = dict[str, Any]  # of `generate_actions_from_inputs`

_LAYOUT = ("image_grids", "image_num_crops", "image_token_pooling")


class Flow:
    def __init__(self, backbone: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.recorded = Recorded(partial(_generate, backbone, device, dtype), device, enabled=True, fixed=_LAYOUT)
        self._padding = Padding()

    def __call__(self, calls: Sequence[Arguments], seed: int, **more: Tensor) -> Tensor:
        """Rows in the model's own space. `more` may be `noise` and `pulls`."""
        calls = [{"attention_mask": torch.ones_like(call["input_ids"]), **call} for call in calls]
        joined = dict(calls[0])
        for name in (name for name, value in joined.items() if isinstance(value, Tensor)):
            parts = [call[name] for call in calls]
            joined[name] = pad_sequence([part[0] for part in parts], True) if name in PER_TOKEN else torch.cat(parts)
        return self.recorded(seed, **self._padding(joined), **more)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Without its cache: the graph that the model captures itself would read the cached casts after they were freed."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)


@contextmanager
def standing_in(backbone: Any, method: str, stand_in: object) -> Iterator[None]:
    setattr(backbone, method, stand_in)
    try:
        yield
    finally:
        delattr(backbone, method)


@contextmanager
def guided(backbone: Any, pulls: Tensor | None) -> Iterator[None]:
    """The model takes no prefix, so for one call it gets a sampler that does."""
    if pulls is None:
        yield
        return
    with standing_in(backbone, "_run_action_flow_loop", partial(_guided_flow, backbone, pulls)):
        yield


def _generate(
    backbone: Any, device: torch.device, dtype: torch.dtype, /, pulls: Tensor | None = None, **arguments: Any
) -> Tensor:
    backbone.action_cuda_graph_manager.set_enabled(False)
    with autocast(device, dtype), guided(backbone, pulls):
        rows: Tensor = backbone.generate_actions_from_inputs(**arguments)
    return rows


def _guided_flow(backbone: Any, pulls: Tensor, inputs: Any, steps: int) -> Tensor:
    """Euler steps from noise to actions, each corrected by LeRobot's guidance, whose time runs the other way."""
    masked = partial(
        backbone._mask_action_dim_tensor,
        action_dim_is_pad=inputs.action_dim_is_pad,
        enabled=backbone.config.mask_action_dim_padding,
    )

    def backwards(modulation: Any, rows: Tensor) -> Any:
        return -backbone.action_expert.forward_with_context(
            rows.to(inputs.trajectory.dtype), modulation.conditioning, context=inputs.context, modulation=modulation
        )

    steering = Steering.unpacked(pulls, default_rtc_config())
    trajectory: Tensor = inputs.trajectory.float()
    for step, modulation in enumerate(inputs.modulations):
        velocity = steering.denoise_step(trajectory, 1 - step / steps, partial(backwards, modulation))
        trajectory = masked(trajectory - velocity / steps)
    return trajectory
