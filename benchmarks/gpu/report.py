"""The table of one model's results, and its aims."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from benchmarks.gpu.work import ROBOTS, Result
from benchmarks.support import Spread

DEFAULT, FAST = "nori-bus", "nori-bus, fast=true"
PLAIN, COMPILED, OWN_GRAPH = "lerobot-policy-server", "lerobot-policy-server, compile_model", "Ai2's own graph mode"

_FAST_AIMS_MS = {"pi05": 25, "groot": 23, "smolvla": 15}
_ROW = "{:38}{:>22}{:>22}{:>12}{:>10}{:>14}{:>12}"


class Aim(NamedTuple):
    text: str
    value: float | None  # None if something that it needs did not run
    limit: float
    at_least: bool = False

    def __str__(self) -> str:
        wanted = f"{self.text}, at {'least' if self.at_least else 'most'} {self.limit:g}"
        if self.value is None:
            return f"not measured  {wanted}"
        met = self.value >= self.limit if self.at_least else self.value <= self.limit
        return f"{'met' if met else 'NOT MET':14}{wanted}: {self.value:.3g}"


def table(results: Mapping[str, Result]) -> Iterator[str]:
    headings = "not guided, p50 / p99", "guided, p50 / p99", "slowest", "memory", "ready, again", f"{ROBOTS} robots"
    yield _ROW.format("", *headings)
    for name, result in results.items():
        calls = [*result.unguided, *result.guided]
        yield _ROW.format(
            name,
            *(str(Spread.of(times)) if times else "-" for times in (result.unguided, result.guided)),
            f"{max(calls) * 1e3:.1f} ms" if calls else "-",
            f"{result.memory_bytes / 1e9:.1f} GB" if result.memory_bytes else "-",
            ", ".join(f"{time_s:.0f}" for time_s in result.ready_s) + " s" if result.ready_s else "-",
            f"{result.together_hz:.1f} a s" if result.together else "-",
        )
    for name, result in results.items():
        if result.runtime:
            yield f"{name} ran with " + ", ".join(f"{key}={value}" for key, value in result.runtime.items())
        if result.failure:
            yield f"{name} FAILED: {result.failure}"


def aims(model: str, results: Mapping[str, Result]) -> Iterator[Aim]:
    default, fast, plain, own_graph = (results.get(name, Result()) for name in (DEFAULT, FAST, PLAIN, OWN_GRAPH))
    yield Aim("by default, to LeRobot's plain server", _ratio(default.unguided, plain.unguided), 0.4)
    yield Aim("the same, guided", _ratio(default.guided, plain.guided), 0.4)
    if model in _FAST_AIMS_MS:
        p50_ms = Spread.of(fast.guided).p50_ms if fast.guided else None
        yield Aim("with fast=true, a guided call in ms", p50_ms, _FAST_AIMS_MS[model])
    if model == "molmoact2":
        yield Aim("to its own graph mode", _ratio(default.unguided, own_graph.unguided), 0.5)
    for name in (DEFAULT, FAST):
        if ours := results.get(name):
            yield Aim(f"{name}: a guided call to one that is not", _ratio(ours.guided, ours.unguided), 1.1)
            gain = ours.together_hz * float(np.mean(ours.guided)) if ours.together else None
            yield Aim(f"{name}: {ROBOTS} robots' acts a second to one's", gain, 2.5, at_least=True)
            phases = [ours.unguided, ours.guided, ours.together]
            worst = max(max(times) / float(np.median(times)) for times in phases) if all(phases) else None
            yield Aim(f"{name}: the slowest call after ready to the median of its kind", worst, 3)


def _ratio(ours: list[float], theirs: list[float]) -> float | None:
    return float(np.median(ours) / np.median(theirs)) if ours and theirs else None
