"""How well playback is going: totals since the start, the spread of recent measurements, and the log."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from nori_bus.process.throttle import Throttle
from nori_bus.robot.control.tick import Tick

log = logging.getLogger(__name__)

_MEASUREMENTS_KEPT = 1000
_REPEAT_LOG_AFTER_S = 10.0
_ALWAYS_LOGGED = ("fault", "stop", "resume", "task", "pause", "takeover", "handback")
_ROUTINE = ("resume", "task", "approach", "pause", "takeover", "handback")
_GIST_CHARS = 16  # events that begin alike are repeats, whatever numbers follow


def _recent() -> deque[float]:
    return deque(maxlen=_MEASUREMENTS_KEPT)


@dataclass
class Report:
    ticks: int = 0
    late_ticks: int = 0
    starved_ticks: int = 0
    chunks: int = 0
    rejected_chunks: int = 0
    clamps: int = 0
    glitches: int = 0
    faults: int = 0
    latency_ms: deque[float] = field(default_factory=_recent)
    observation_age_ms: deque[float] = field(default_factory=_recent)
    seam: deque[float] = field(default_factory=_recent)

    def as_data(self) -> dict[str, Any]:
        return {name: spread(list(value)) if isinstance(value, deque) else value for name, value in vars(self).items()}


class EventLog:
    """A listener that logs each event, and the repeats of one only now and then."""

    def __init__(self, how_to_resume: str = "") -> None:
        self._hint = f"; holding until {how_to_resume}" if how_to_resume else ""
        self._repeats = Throttle(_REPEAT_LOG_AFTER_S)

    def __call__(self, tick: Tick) -> None:
        for event in tick.events:
            gist = event.session, event.text[:_GIST_CHARS]
            if event.kind in _ALWAYS_LOGGED or self._repeats.allows(tick.now_s, gist):
                hint = self._hint if event.kind in ("fault", "stop") and tick.stop else ""
                level = logging.INFO if event.kind in _ROUTINE else logging.WARNING
                log.log(level, "%s%s%s", f"{event.session}: " if event.session else "", event.text, hint)


def spread(values: Collection[float]) -> dict[str, float] | None:
    if not values:
        return None
    p99 = sorted(values)[math.ceil(0.99 * len(values)) - 1]
    return {"median": round(statistics.median(values), 3), "p99": round(p99, 3)}
