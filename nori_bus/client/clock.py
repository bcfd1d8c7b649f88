"""How far the node's monotonic clock is ahead of ours, from pings."""

from collections import deque
from typing import NamedTuple

_SAMPLES = 32
_DRIFT_ALLOWANCE_S = 0.002


class _Sample(NamedTuple):
    round_trip_s: float
    offset_s: float


class ClockOffset:
    """The quickest recent ping is believed, as it can be wrong by at most half its round trip."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLES)
        self.offset_s: float | None = None
        self.round_trip_s: float | None = None
        self.last_round_trip_s: float | None = None

    def add(self, sent_s: float, node_s: float, received_s: float) -> None:
        new = _Sample(received_s - sent_s, node_s - (sent_s + received_s) / 2)
        if any(_contradict(new, old) for old in self._samples):
            self._samples.clear()  # a clock jumped, as it does when a laptop sleeps
        self._samples.append(new)
        self.round_trip_s, self.offset_s = min(self._samples)
        self.last_round_trip_s = new.round_trip_s


def _contradict(one: _Sample, other: _Sample) -> bool:
    return abs(one.offset_s - other.offset_s) > (one.round_trip_s + other.round_trip_s) / 2 + _DRIFT_ALLOWANCE_S
