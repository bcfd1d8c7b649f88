"""Capture times from another machine's clock, put on ours with no way to ask that machine the time."""

import math

_MAX_DRIFT = 5e-4  # seconds a second: the most that NTP slews a clock


class ForeignClock:
    """The quickest frame so far counts as instant. So a backlog shows as age, and a constant delay does not."""

    def __init__(self, set_back_after_s: float = 0.0) -> None:
        """A stamp that goes back by more than this means that the clock was set. One that goes back by less is late."""
        self._set_back_after_s = set_back_after_s
        self._offset_s = math.inf
        self._stamp_s = -math.inf
        self._arrived_s = 0.0

    def captured_s(self, stamp_s: float, arrived_s: float) -> float:
        was_set_back = stamp_s < self._stamp_s - self._set_back_after_s
        ceiling_s = math.inf if was_set_back else self._offset_s + _MAX_DRIFT * (arrived_s - self._arrived_s)
        self._offset_s = min(ceiling_s, arrived_s - stamp_s)
        self._stamp_s, self._arrived_s = stamp_s, arrived_s
        return min(arrived_s, stamp_s + self._offset_s)
