"""What every family's lean form has."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from nori_adapters._common.steering import Steering
from nori_adapters._speed.lean.layers import Layers
from nori_adapters.lerobot.speed.forms import Form, Inputs

Change = tuple[object, str, object]  # an object, one of its attributes, and a value for that

KEPT_SCHEDULES = 8  # numbers of steps whose time conditioning is kept


class LeanForm(Form, ABC):
    """Making one changes nothing in the policy. It raises `NotCovered` for a checkpoint that it cannot run."""

    def __init__(self, policy: Any, layers: Layers) -> None:
        super().__init__(policy)
        self.layers = layers

    def sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        with torch.autocast(torch.device(self.policy.config.device).type, enabled=False):
            return self._sample(inputs, noise, num_steps, steering)

    def freeze(self) -> None:
        self.layers.compiler.freeze()

    @abstractmethod
    def _sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor: ...

    @staticmethod
    @abstractmethod
    def loaded_in_bfloat16(policy: Any) -> bool: ...

    def changes_for_bfloat16(self) -> list[Change]:
        """What LeRobot needs, beside autocast, to run a float32 policy in bfloat16."""
        return []

    def changes_for_float32(self) -> list[Change]:
        return []
