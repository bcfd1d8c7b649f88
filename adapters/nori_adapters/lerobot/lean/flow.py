"""What pi0, pi0.5 and SmolVLA share: a prompt that is read once, and an expert that attends to it at every step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from lerobot.policies.common.flow_matching import euler_integrate
from lerobot.policies.common.vla_utils import create_sinusoidal_pos_embedding
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from torch import Tensor
from torch.nn import functional

from nori_adapters._common.steering import Steering
from nori_adapters._speed.lean.arithmetic import ALIGNMENT, Context, attention_bias
from nori_adapters._speed.lean.layers import Layer
from nori_adapters.lerobot.speed.forms import Inputs

Velocity = Callable[[Tensor, Tensor, int], Tensor]  # of the rows, their time, and the step's number

_SPARE_TOKENS = 32
_STEP_TOKENS = 64


class Trimming:
    """Takes off most of a prompt's padding. Each length needs a graph of its own, so there are few.

    The shortest leaves room after the first prompt, a warm-up's, for an ordinary instruction and any state.
    """

    def __init__(self, tokens_after: int = 0) -> None:
        self._tokens_after = tokens_after  # which count towards an aligned length
        self._shortest = 0

    def __call__(self, inputs: Inputs) -> Inputs:
        present = inputs[OBS_LANGUAGE_ATTENTION_MASK]
        used = max(present.any(0).cpu().nonzero().flatten().tolist(), default=0) + 1
        self._shortest = self._shortest or used + _SPARE_TOKENS + -(used + self._tokens_after) % ALIGNMENT
        length = max(self._shortest, used + (self._shortest - used) % _STEP_TOKENS)
        names = (OBS_LANGUAGE_TOKENS, OBS_LANGUAGE_ATTENTION_MASK)
        return inputs | {name: functional.pad(inputs[name], (0, length - present.shape[1])) for name in names}


def present_cameras(policy: Any, inputs: Inputs, prepared: list[Tensor]) -> Tensor:
    """As (batch x cameras, 3, height, width). LeRobot adds a blank frame for each absent one, only to mask it."""
    count = sum(name in inputs for name in policy.config.image_features)
    return torch.stack(prepared[:count], 1).flatten(0, 1)


def read_prompt(layers: Sequence[Layer], x: Tensor, context: Context) -> list[list[Tensor]]:
    """Each layer's keys and values."""
    memories = []
    for layer in layers[:-1]:
        x, *memory = layer.with_memory(x, context)
        memories.append(memory)
    return [*memories, layers[-1].only_memory(x, context)]


def positions_after(present: Tensor, count: int) -> Tensor:
    return present.sum(1, keepdim=True) + torch.arange(count, device=present.device)


def expert_bias(present: Tensor, visible: Tensor) -> Tensor:
    """Each of the expert's tokens sees what is `present` of the prompt, and its row of `visible` among its own."""
    prompt = present[:, None].expand(-1, len(visible), -1)
    return attention_bias(torch.cat([prompt, visible.expand(len(present), -1, -1)], 2))


def embedded_times(model: Any, num_steps: int) -> Tensor:
    """A row for each step, and a last one for rows that are already clean."""
    config, inward = model.config, model.action_in_proj
    times = [*(1 + step * (-1 / num_steps) for step in range(num_steps)), 0]
    device = inward.weight.device
    embedded: Tensor = create_sinusoidal_pos_embedding(
        torch.tensor(times, device=device), inward.out_features, config.min_period, config.max_period, device
    )
    return embedded.float()


class TimedActions:
    """pi0's and SmolVLA's action tokens. The time's half of their first product is computed ahead."""

    def __init__(self, model: Any, num_steps: int) -> None:
        self._model = model
        first = model.action_time_mlp_in
        self._for_actions, for_time = first.weight.detach().chunk(2, 1)
        self._by_step = functional.linear(embedded_times(model, num_steps), for_time, first.bias)

    def __call__(self, rows: Tensor, step: int) -> Tensor:
        mixed = functional.linear(self._model.action_in_proj(rows), self._for_actions, self._by_step[step])
        tokens: Tensor = self._model.action_time_mlp_out(functional.silu(mixed))
        return tokens


def integrate(
    policy: Any, velocity: Velocity, count: int, noise: Tensor | None, num_steps: int, steering: Steering | None
) -> Tensor:
    config = policy.config
    if noise is None:
        noise = policy.model.sample_noise((count, config.chunk_size, config.max_action_dim), config.device)
    rows: Tensor = euler_integrate(
        velocity, noise, num_steps, step_aware=True, rtc_processor=steering, rtc_enabled=steering is not None
    )
    return rows[..., : config.action_feature.shape[0]]
