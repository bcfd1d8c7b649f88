"""Prompts padded to one length, so that a new instruction needs no new graph."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

# transformers' names for what has one value for each token.
PER_TOKEN = ("input_ids", "attention_mask", "position_ids", "token_type_ids", "mm_token_type_ids")
_SPARE_TOKENS = 48
_STEP_TOKENS = 64


class Padding:
    """Lengths are counted from the first prompt, a warm-up's, so that ordinary instructions all get the same one."""

    def __init__(self) -> None:
        self._usual = 0

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Padded with zeros on the right, where it moves no image token and a causal model never looks."""
        ids = inputs["input_ids"]
        inputs = {"attention_mask": torch.ones_like(ids), **inputs}
        self._usual = self._usual or ids.shape[1] + _SPARE_TOKENS
        spare = (self._usual - ids.shape[1]) % _STEP_TOKENS
        present, order = inputs["attention_mask"].long().sort(dim=1, descending=True, stable=True)
        return inputs | {
            name: functional.pad(inputs[name].gather(1, order).masked_fill(present == 0, 0), (0, spare))
            for name in PER_TOKEN
            if name in inputs
        }
