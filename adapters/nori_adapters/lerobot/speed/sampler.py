"""A form behind recorded graphs: everything that differs between two calls reaches it as a tensor."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from nori_adapters._common.steering import Pull, Steering, packed
from nori_adapters._speed.recorded import Recorded
from nori_adapters.lerobot.continuation import Prefix
from nori_adapters.lerobot.inputs import Batch
from nori_adapters.lerobot.sampling import NumSteps
from nori_adapters.lerobot.speed.forms import Form


class Sampler:
    def __init__(
        self, form: Form, device: torch.device, steps: NumSteps | None, shape: tuple[int, ...] | None, graphs: bool
    ) -> None:
        """`shape` is that of the policy's noise."""
        self.form, self._shape = form, shape or ()
        self.recorded = Recorded(partial(_sample, form, device, steps), device, graphs, form.fixed)

    def __call__(self, batch: Batch, prefixes: Sequence[Prefix | None], seed: int, **arguments: object) -> Tensor:
        """With no `prefixes`, the policy takes its unguided path."""
        if prefixes:
            arguments["pulls"] = packed(list(map(self._pull, prefixes)), self._shape)
            arguments["is_hard"] = any(prefix and prefix.is_hard for prefix in prefixes)
        return self.recorded(seed, **arguments, **self.form.inputs(batch))

    def _pull(self, prefix: Prefix | None) -> Pull:
        length = self._shape[0]
        if prefix is None:
            return self.form.pull(torch.zeros(0, 0), 0, length)
        if prefix.is_hard:
            return Pull(prefix.rows, torch.zeros(length), held=prefix.delay)
        return self.form.pull(prefix.rows, prefix.delay, length)


def _sample(
    form: Form,
    device: torch.device,
    steps: NumSteps | None,
    /,
    num_steps: int,
    autocast: torch.dtype | None,
    noise: Tensor | None = None,
    pulls: Tensor | None = None,
    is_hard: bool = False,
    **inputs: Tensor,
) -> Tensor:
    if steps:
        steps.apply(num_steps)
    steering = None if pulls is None else Steering.unpacked(pulls, form.policy.config.rtc_config, is_hard)
    with torch.autocast(device.type, autocast, enabled=autocast is not None):
        rows = form.sample(inputs, noise, num_steps, steering)
    return steering.hold(rows) if steering and is_hard else rows
