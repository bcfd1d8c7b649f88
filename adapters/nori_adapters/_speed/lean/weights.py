"""A model's own weights, joined into fewer products without being held twice.

On trial, each product is joined and cast afresh for the moment that it is used, and the model is left as it was. Once
settled, it is kept, and the model's own layers become views of it. Both give the same numbers.
"""

import torch
from torch import Tensor, nn

from nori_adapters._speed.lean.arithmetic import Linear


class NotCovered(Exception):
    """The model has something that the lean layers would leave out. Its message names that."""


class Projection:
    """Linear layers that read the same input, as one."""

    def __init__(self, parts: tuple[nn.Module, ...], dtype: torch.dtype) -> None:
        for part in parts:
            if type(part) not in (nn.Linear, nn.Conv3d):  # the second only where its kernel covers its whole input
                raise NotCovered(f"layers of type {type(part).__module__}.{type(part).__name__}")
        self._weights = [part.get_parameter("weight") for part in parts]
        self._biases = [part.get_parameter("bias") for part in parts if part.bias is not None]
        self._dtype = dtype
        self._settled: Linear | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear().apply(x)

    def linear(self) -> Linear:
        if self._settled:
            return self._settled
        return Linear(self._join(self._weights).flatten(1), self._join(self._biases) if self._biases else None)

    def settle(self) -> None:
        self._settled = joined = self.linear()
        for parameters, whole in ((self._weights, joined.weight), (self._biases, joined.bias)):
            if whole is not None:
                for parameter, rows in zip(parameters, torch.split(whole, list(map(len, parameters))), strict=True):
                    parameter.data = rows.view_as(parameter)

    def _join(self, parameters: list[nn.Parameter]) -> Tensor:
        parts = [parameter.detach().to(self._dtype) for parameter in parameters]
        return torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()


def in_own_type(module: nn.Module, x: Tensor, *more: Tensor) -> Tensor:
    """For the small layers around the lean ones, which keep the type that their model gave them."""
    result: Tensor = module(x.to(next(module.parameters()).dtype), *more)
    return result.float()
