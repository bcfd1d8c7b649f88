"""When a message was captured, on our clock, from a stamp that may be on another.

| The stamp                                    | Its age is                                             |
|----------------------------------------------|--------------------------------------------------------|
| Zero, or `stamps: ignore`                    | nothing: it counts from its arrival                    |
| The same as the stream's last                | that message's: a repeat is no newer                   |
| Nearer to /clock than to the wall clock      | the time since /clock passed it                        |
| At first under 2 s behind the wall clock     | the difference, from then on                           |
| Any other, or `stamps: foreign`              | how much later it came than the quickest of its stream |
"""

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from operator import itemgetter

from nori_bridges.serving.foreign_clock import ForeignClock

CLOCK_TOPIC = "/clock"
MAX_BELIEVED_AGE_S = 2.0
_MAX_LEAD_S = 0.02  # synchronised clocks differ by less
_SET_BACK_AFTER_S = 60.0  # an old message must not pass for a clock that was set
_MAX_CLOCK_READINGS = 4096
_MAX_STREAMS = 1024
_PACE_OVER_S = 2.0


class SimulatedClock:
    """What was heard on /clock, and when. Any thread may call it."""

    def __init__(self) -> None:
        self._heard: deque[tuple[float, float]] = deque(maxlen=_MAX_CLOCK_READINGS)  # its time, and ours
        self._lock = threading.Lock()

    @property
    def now_s(self) -> float | None:
        with self._lock:
            return self._heard[-1][0] if self._heard else None

    @property
    def pace(self) -> float | None:
        """Its seconds to one of ours, lately."""
        with self._lock:
            if not self._heard:
                return None
            last_s, last_heard_s = self._heard[-1]
            at = bisect_left(self._heard, last_heard_s - _PACE_OVER_S, key=itemgetter(1))
            first_s, first_heard_s = self._heard[at]
        is_long_enough = last_heard_s - first_heard_s > _PACE_OVER_S / 2
        return (last_s - first_s) / (last_heard_s - first_heard_s) if is_long_enough else None

    def hear(self, time_s: float, arrived_s: float) -> None:
        with self._lock:
            if self._heard and time_s < self._heard[-1][0]:  # the simulation was reset
                self._heard.clear()
            if not self._heard or time_s > self._heard[-1][0]:
                self._heard.append((time_s, arrived_s))

    def captured_s(self, stamp_s: float, arrived_s: float, wall_s: float) -> float | None:
        """None for a stamp that is not of this clock."""
        with self._lock:
            if not self._heard or abs(self._heard[-1][0] - stamp_s) >= abs(wall_s - stamp_s):
                return None
            if (at := bisect_left(self._heard, stamp_s, key=itemgetter(0))) == len(self._heard):
                return arrived_s  # it overtook the clock's own message
            time_s, heard_s = self._heard[at]
        return min(arrived_s, heard_s - (0.0 if at else time_s - stamp_s))


@dataclass
class _Stream:
    stamp_s: float = 0.0
    captured_s: float = 0.0
    is_on_our_clock: bool = False
    foreign: ForeignClock | None = None


class Stamps:
    """For live topics. Each stream is for one thread."""

    def __init__(self, mode: str) -> None:
        self.simulated = SimulatedClock()
        self.offsets_s: dict[str, float] = {}  # how far behind ours the clock is, by topic that has a foreign one
        self._mode = mode
        self._streams: dict[Hashable, _Stream] = {}

    def captured_s(self, topic: str, sender: Hashable, stamp_s: float, arrived_s: float, wall_s: float) -> float:
        """`sender` tells a topic's publishers apart, since each may have a clock of its own."""
        if not stamp_s or self._mode == "ignore":
            return arrived_s
        if len(self._streams) >= _MAX_STREAMS:
            self._streams.clear()
        stream = self._streams.setdefault((topic, sender), _Stream())
        if stamp_s != stream.stamp_s:
            simulated_s = self.simulated.captured_s(stamp_s, arrived_s, wall_s)
            if simulated_s is None:
                stream.captured_s = self._of_a_host(topic, stream, stamp_s, arrived_s, wall_s - stamp_s)
            else:
                stream.captured_s = simulated_s
                self.offsets_s.pop(topic, None)
            stream.stamp_s = stamp_s
        return stream.captured_s

    def _of_a_host(self, topic: str, stream: _Stream, stamp_s: float, arrived_s: float, age_s: float) -> float:
        is_believable = age_s >= -_MAX_LEAD_S and (stream.is_on_our_clock or age_s <= MAX_BELIEVED_AGE_S)
        stream.is_on_our_clock = is_believable and self._mode == "auto" and stream.foreign is None
        if stream.is_on_our_clock:
            return arrived_s - max(age_s, 0.0)
        if stream.foreign is None:
            stream.foreign, self.offsets_s[topic] = ForeignClock(_SET_BACK_AFTER_S), age_s
        return stream.foreign.captured_s(stamp_s, arrived_s)


def recorded_capture_s(stamp_s: float, logged_s: float, simulated: SimulatedClock) -> float:
    """In a bag, commands have only the time of their arrival. So a stamp on a foreign clock gives way to that too."""
    captured_s = simulated.captured_s(stamp_s, logged_s, logged_s)
    captured_s = stamp_s if captured_s is None else captured_s
    return min(captured_s, logged_s) if stamp_s and logged_s - captured_s <= MAX_BELIEVED_AGE_S else logged_s
