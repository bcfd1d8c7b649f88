"""From what an RL graph puts out to an action with its probability, the likeliest action, and the distribution."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nori_adapters._common.options import count, switch
from nori_adapters._rl.space import Continuous, Discrete, Doubles, Part, Space
from nori_bus import BusError, Observation, Prediction
from nori_bus.sdk import listing

log = logging.getLogger(__name__)

TRIALS = 32  # observations that show, at the start, how a graph behaves
_USUAL_SAMPLES = 1024
_MAX_SAMPLES = 16_384
_SAMPLES_AT_ONCE = 64


@dataclass(frozen=True)
class Step:
    """One item's outputs, flat. A graph may lack any of them, but not both actions and logits."""

    outputs: list[NDArray[Any]]  # one for each part of a tuple
    probability: float | None
    logits: Doubles | None

    @classmethod
    def of(
        cls, tensors: Mapping[str, NDArray[Any]], actions: Sequence[str], probability: str | None, logits: str | None
    ) -> "Step":
        if probability and tensors[probability].size != 1:
            raise BusError("load_failed", f"output {probability} has shape {tensors[probability].shape}, not one value")
        return cls(
            [tensors[name].ravel() for name in actions],
            float(tensors[probability].item()) if probability else None,
            tensors[logits].ravel().astype(float) if logits else None,
        )

    @property
    def action(self) -> Doubles:
        return np.concatenate(self.outputs, dtype=float)

    @property
    def is_discrete(self) -> list[bool]:
        return [output.dtype.kind != "f" for output in self.outputs for _ in output]


Forward = Callable[[Sequence[Observation]], list[Step]]


class RlPolicy:
    """`choices` and `continuous` are the operator's word on how to read the logits."""

    def __init__(
        self, forward: Forward, trials: list[Observation], choices: Sequence[int], continuous: int, deterministic: bool
    ) -> None:
        self._forward, self._deterministic = forward, deterministic
        self._trial = trials[0]
        steps = forward(trials)
        first = steps[0]
        self._space = _read_layout(first, choices, continuous)
        self.dof = self._space.dof if self._space else len(first.action)
        self._graph_draws, self._draws_here = False, True
        if not first.outputs:
            return
        again = forward([replace(trial, seed=trial.seed + TRIALS) for trial in trials])
        self._graph_draws = any((one.action != two.action).any() for one, two in zip(steps, again, strict=True))
        agrees = all(self._explains(step) for step in steps)
        if len(choices) > 1 and self._graph_draws and not agrees:
            raise BusError("bad_setting", f"choices {list(choices)} do not give the graph's own probability")
        is_certain = bool(choices or continuous) or first.is_discrete == [True]
        if not is_certain and (first.probability is None or not agrees):
            self._space = None
        # A graph's own draws heed no seed. Ours stand in for them only if they follow the same law.
        self._draws_here = self._space is not None and agrees and self._graph_draws
        if first.logits is not None and self._space is None:
            log.warning(
                "the layout of the %d logits cannot be confirmed, so distributions are sampled; "
                "for a discrete tuple, give each action's number of choices",
                len(first.logits),
            )

    def act(self, observation: Observation, step: Step) -> Prediction:
        wants_likeliest = switch(observation.options, "deterministic", self._deterministic)
        if self._space and step.logits is not None and (wants_likeliest or self._draws_here):
            action = self._space.pick(step.logits, None if wants_likeliest else np.random.default_rng(observation.seed))
            return _prediction(action, self._space.probability(step.logits, action))
        if wants_likeliest:
            sample = self._sample(observation)
            return _prediction(*sample.likeliest(), samples=sample.count)
        if step.probability is None and self._space and step.logits is not None:
            return _prediction(step.action, self._space.probability(step.logits, step.action))
        return _prediction(step.action, 1.0 if step.probability is None and not self._graph_draws else step.probability)

    def distribution(self, observation: Observation) -> dict[str, Any]:
        wanted = self._trial  # the node fills in topics and checks for absent inputs only for `act`
        if len(observation.state) != len(wanted.state) or wanted.images.keys() - observation.images.keys():
            cameras = f" and images named {listing(wanted.images)}" if wanted.images else ""
            raise BusError("bad_input", f"distribution needs a state of {len(wanted.state)} values{cameras}")
        if absent := wanted.depths.keys() - observation.depths.keys():
            raise BusError("bad_input", f"distribution needs the depth of {listing(sorted(absent))}")
        if self._space is None:
            sample = self._sample(observation)
            return {"actions": sample.describe(), "samples": sample.count}
        logits = self._forward([observation])[0].logits
        assert logits is not None
        _check_finite(self._space.probability(logits, self._space.pick(logits, None)))
        return {"actions": self._space.describe(logits), "samples": 0}

    def _explains(self, step: Step) -> bool:
        if self._space is None or step.logits is None or step.probability is None:
            return self._space is not None
        return math.isclose(self._space.probability(step.logits, step.action), step.probability, rel_tol=1e-3)

    def _sample(self, observation: Observation) -> "_Sample":
        most = count(observation.options, "samples", _MAX_SAMPLES) or _USUAL_SAMPLES
        end_s = time.monotonic() + observation.timeout_s / 2
        sample = _Sample()
        while not sample.count or (sample.count < most and not sample.is_complete and time.monotonic() < end_s):
            numbers = range(sample.count, min(sample.count + _SAMPLES_AT_ONCE, most))
            sample.add(self._forward([replace(observation, seed=observation.seed + number) for number in numbers]))
        return sample


class _Sample:
    """A graph's draws for one observation."""

    def __init__(self) -> None:
        self.count = 0
        self._times: dict[tuple[float, ...], int] = {}
        self._stated: dict[tuple[float, ...], float] = {}  # the graph's own probability of each
        self._is_discrete: list[bool] = []

    def add(self, steps: Sequence[Step]) -> None:
        self.count += len(steps)
        self._is_discrete = steps[0].is_discrete
        for step in steps:
            action = tuple(step.action.tolist())
            _check_finite(sum(action) + (step.probability or 0))
            self._times[action] = self._times.get(action, 0) + 1
            if step.probability is not None:
                self._stated[action] = step.probability

    @property
    def is_complete(self) -> bool:
        return all(self._is_discrete) and math.isclose(sum(self._stated.values()), 1, abs_tol=1e-5)

    def likeliest(self) -> tuple[Doubles, float | None]:
        weights = self._weights() if all(self._is_discrete) else self._stated
        if not weights:
            raise BusError("unsupported", "the graph gives no logits and no probability, so no action is the likeliest")
        action = max(weights, key=weights.__getitem__)
        return np.array(action), weights[action]

    def describe(self) -> list[dict[str, Any]]:
        weights = self._weights()
        shares = np.array(list(weights.values()))
        described: list[dict[str, Any]] = []
        for values, is_discrete in zip(np.array(list(weights)).T, self._is_discrete, strict=True):
            if is_discrete:
                choices, which = np.unique(values.astype(int), return_inverse=True)
                described.append({"choices": choices.tolist(), "probabilities": np.bincount(which, shares).tolist()})
            else:
                mean = float(shares @ values)
                described.append({"mean": mean, "std": math.sqrt(shares @ (values - mean) ** 2)})
        return described

    def _weights(self) -> Mapping[tuple[float, ...], float]:
        """The graph's own probabilities once they account for nearly all, or else how often each was drawn."""
        if all(self._is_discrete) and 0.99 <= sum(self._stated.values()) <= 1.001:
            return self._stated
        return {action: times / self.count for action, times in self._times.items()}


def _read_layout(step: Step, choices: Sequence[int], continuous: int) -> Space | None:
    """With no word from the operator, the plainest layout that fits, for the caller to confirm."""
    if step.logits is None:
        return None
    stated = f"choices {list(choices)} and {continuous} continuous values"
    parts: list[Part] = []
    if not step.outputs:
        parts = [*map(Discrete, choices), *([Continuous(continuous)] if continuous else [])]
    else:
        discrete, floats = step.is_discrete.count(True), step.is_discrete.count(False)
        if (choices and len(choices) != discrete) or continuous not in (0, floats):
            raise BusError("bad_setting", f"{stated} do not fit {discrete} discrete and {floats} continuous actions")
        sizes = iter(choices or [max(1, (len(step.logits) - 2 * floats) // max(1, discrete))] * discrete)
        for output in step.outputs:
            parts += [Continuous(len(output))] if output.dtype.kind == "f" else [Discrete(next(sizes)) for _ in output]
    space = Space(parts)
    if space.logit_count == len(step.logits):
        return space
    if step.outputs and not choices and not continuous:
        return None
    raise BusError("bad_setting", f"{stated} take {space.logit_count} logits, and the graph gives {len(step.logits)}")


def _prediction(action: Doubles, probability: float | None, samples: int = 0) -> Prediction:
    _check_finite(probability or 0)
    warnings = (
        [f"this is the likeliest of {samples} samples, since the graph gives no usable logits"] if samples else []
    )
    return Prediction(action[None], warnings=warnings, info={"probability": probability, "samples": samples})


def _check_finite(number: float) -> None:
    if not math.isfinite(number):
        raise BusError("bad_output", "the model's probabilities are not finite: is every choice masked?")
