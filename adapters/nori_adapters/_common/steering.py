"""Guidance as tensors of one shape: one graph serves every delay and prefix length, and a batch may mix them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lerobot.policies.rtc import RTCProcessor
from torch import Tensor


class Pull(NamedTuple):
    """One request's guidance, on the host."""

    rows: Tensor  # (any number, up to the model's width), in the model's own space
    weights: Tensor  # one for each row of the chunk
    held: int = 0  # leading rows that are put in place of the noise


def soft_pull(rows: Tensor, delay: int, length: int, rtc_config: Any) -> Pull:
    return Pull(rows, RTCProcessor(rtc_config).get_prefix_weights(delay, len(rows), length))


def packed(pulls: Sequence[Pull], shape: tuple[int, ...]) -> Tensor:
    """One upload: each row's values, then its weight, then whether it is held."""
    table = torch.zeros(len(pulls), shape[0], shape[1] + 2)
    for own, (rows, weights, held) in zip(table, pulls, strict=True):
        own[: len(rows), : rows.shape[1]], own[:, -2], own[:held, -1] = rows, weights, 1
    return table


@dataclass(frozen=True)
class Steering:
    """Stands in for LeRobot's `RTCProcessor`. That takes no gradient through the network, so this needs no autograd."""

    rows: Tensor  # (batch, chunk, width)
    weights: Tensor  # (batch, chunk, 1)
    held: Tensor  # (batch, chunk, 1), true or false
    rtc_config: Any
    is_hard: bool = False  # the model was trained to continue from held rows

    @classmethod
    def unpacked(cls, table: Tensor, rtc_config: Any, is_hard: bool = False) -> "Steering":
        return cls(table[..., :-2], table[..., -2:-1], table[..., -1:] > 0.5, rtc_config, is_hard)

    def denoise_step(
        self, x_t: Tensor, time: float, original_denoise_step_partial: Callable[..., Tensor], **_: object
    ) -> Tensor:
        """The velocity at `time`, which runs from 1, noise, to 0."""
        if self.is_hard:
            return original_denoise_step_partial(self.hold(x_t), torch.where(self.held[..., 0], 0.0, time))
        velocity = original_denoise_step_partial(x_t)
        error = (self.rows - (x_t - time * velocity)) * self.weights
        return velocity - _gain(time, self.rtc_config.max_guidance_weight) * error

    def hold(self, rows: Tensor) -> Tensor:
        _, length, width = rows.shape
        return torch.where(self.held[:, :length], self.rows[:, :length, :width].to(rows.dtype), rows)

    def is_debug_enabled(self) -> bool:
        return False


def _gain(time: float, most: float) -> float:
    """In float32, and in LeRobot's order, so that it rounds the same."""
    done = np.float32(1 - time)
    left = np.float32(1) - done
    return min(most, float(left / done * ((left * left + done * done) / (left * left)))) if done else most
