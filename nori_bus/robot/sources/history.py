"""The robot at each of the last ticks, so that a chunk can be placed against the one that its model saw."""

from collections import deque
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

from nori_bus.errors import listing
from nori_bus.robot.control.limits import Limits, Mask, Values
from nori_bus.robot.control.tick import Tick

_EPSILON_S = 1e-6


class _Moment(NamedTuple):
    """The robot at a tick, before it was sent anything."""

    now_s: float
    captured_s: float
    state: Mapping[str, float]
    command: Values


class History:
    """`sensed_s` is when the state that the model saw was captured."""

    def __init__(self, kept_s: float) -> None:
        self._kept_s = kept_s
        self._moments: deque[_Moment] = deque()

    def clear(self) -> None:
        self._moments.clear()

    def add(self, tick: Tick, command: Values) -> None:
        self._moments.append(_Moment(tick.now_s, tick.state_captured_s, tick.reading.state, command))
        while self._moments[0].now_s < tick.now_s - self._kept_s:
            self._moments.popleft()

    def state_at(self, sensed_s: float) -> Mapping[str, float]:
        return self._seen(sensed_s).state

    def command_at(self, sensed_s: float) -> Values:
        since = (moment for moment in self._moments if moment.now_s >= sensed_s - _EPSILON_S)
        return next(since, self._moments[-1]).command

    def leapt_at(self, sensed_s: float, limits: Limits, joints: Mask) -> str | None:
        """Which of these joints then read further from their last reading than they can move, if any did."""
        if not joints.any():
            return None
        seen = self._seen(sensed_s)
        before = self._seen(seen.captured_s - 2 * _EPSILON_S)
        moved = limits.space.distance(limits.measure(before.state), limits.measure(seen.state))
        has_leapt = joints & (
            moved - limits.tolerance > limits.max_speed * max(seen.captured_s - before.captured_s, _EPSILON_S)
        )
        return listing(compress(limits.joints, has_leapt)) if has_leapt.any() else None

    def _seen(self, sensed_s: float) -> _Moment:
        until = (moment for moment in reversed(self._moments) if moment.captured_s <= sensed_s + _EPSILON_S)
        return next(until, self._moments[0])
