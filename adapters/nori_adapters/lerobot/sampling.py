"""A policy's number of denoising steps, and the noise that it starts from."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch

from nori_adapters._common import options
from nori_adapters.lerobot.families import FAMILIES, family_of
from nori_bus import Observation

_MAX_NUM_STEPS = 100
NUM_STEPS_HOMES = {name: family.num_steps for name, family in FAMILIES.items() if family.num_steps}


class NumSteps:
    def __init__(self, policy: Any) -> None:
        owner, _, self._name = str(family_of(policy.config.type).num_steps).rpartition(".")
        self._owner = attrgetter(owner)(policy)
        # MolmoAct2 may leave it to its base model.
        self._default: int = getattr(self._owner, self._name) or policy.model.config.flow_matching_num_steps
        self._most: int = getattr(policy.config, "num_train_timesteps", _MAX_NUM_STEPS)

    def of(self, observation: Observation) -> int:
        return options.count(observation.options, "num_steps", self._most) or self._default

    def apply(self, num_steps: int) -> None:
        setattr(self._owner, self._name, num_steps)


def noise_shape(policy: Any) -> tuple[int, ...] | None:
    return family_of(policy.config.type).noise_shape(policy)


def draw_noise(shape: tuple[int, ...], seeds: Sequence[int], device: torch.device) -> torch.Tensor:
    """For each seed, what the policy would have drawn in a call of its own."""
    generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
    return torch.stack([torch.randn(shape, generator=generator, device=device) for generator in generators])
