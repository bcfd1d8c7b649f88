"""Rows of a whole state and a whole action, from topics that each have some of their values."""

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence

from nori_bridges.ros2.values import Numbers, Waypoint

Row = tuple[float, Numbers]  # its time, and its values

_TOGETHER_S = 0.005  # messages that a robot sends at one tick are logged within this
_SPARSE_S = 0.25  # a longer gap between commands is filled
_BASE_TIMEOUT_S = 0.5  # then ros2_control's base controllers stop


class StateRows:
    """One for each message that has the first value. The others are as last heard, unless they have gone silent."""

    def __init__(self, patience_s: Mapping[str, float]) -> None:
        """`patience_s` has every value's name, in order."""
        self.values: Numbers = {}
        self.silent: dict[str, int] = {}  # rows that were left out, by the value that was lacking
        self._patience_s, self._first = patience_s, next(iter(patience_s), None)
        self._heard_s: dict[str, float] = {}
        self._open: tuple[float, float] | None = None  # when the row was captured, and logged

    def take(self, values: Numbers, captured_s: float, logged_s: float) -> Iterator[Row]:
        if self._first in values:
            yield from self.until(math.inf)
            self._open = captured_s, logged_s
        self.values |= values
        self._heard_s |= dict.fromkeys(values, logged_s)

    def until(self, now_s: float) -> Iterator[Row]:
        if self._open is None or now_s < self._open[1] + _TOGETHER_S:
            return
        (captured_s, logged_s), self._open = self._open, None
        ages_s = ((name, logged_s - self._heard_s.get(name, -math.inf)) for name in self._patience_s)
        if (late := next((name for name, age_s in ages_s if age_s > self._patience_s[name]), None)) is None:
            yield captured_s, {name: self.values[name] for name in self._patience_s}
        elif late in self._heard_s:
            self.silent[late] = self.silent.get(late, 0) + 1


class ActionRows:
    """One for each tick's commands. A command stays in force, so a gap or a long trajectory is filled at `rate_hz`.

    Until a joint's first command, its target is where it stands, or zero for a velocity.
    """

    def __init__(
        self, names: Sequence[str], velocities: Collection[str], measured: Mapping[str, float], rate_hz: float
    ) -> None:
        self._names, self._velocities, self._measured, self._period_s = names, velocities, measured, 1 / rate_hz
        self._tracks: dict[str, deque[tuple[float, float]]] = {}  # by joint: times and values, with lines between
        self._open_s: float | None = None
        self._open_names: set[str] = set()
        self._fill_s = math.inf

    def take(self, waypoints: Sequence[Waypoint], now_s: float, *, times_out: bool) -> Iterator[Row]:
        names = waypoints[0].values.keys() if waypoints else ()
        if not self._open_names.isdisjoint(names):
            yield from self._close()
        is_one_target = len(waypoints) == 1 and waypoints[0].after_s <= _SPARSE_S
        for name in names:
            points = [(now_s + point.after_s, point.values[name]) for point in waypoints if name in point.values]
            start = points[0][1] if is_one_target else self._at(name, now_s, points[0][1])
            self._tracks[name] = deque([(now_s, start)] + ([] if is_one_target else points))
            if times_out:
                self._tracks[name] += [(now_s + _BASE_TIMEOUT_S, start), (now_s + _BASE_TIMEOUT_S, 0.0)]
        self._open_s = now_s if self._open_s is None else self._open_s
        self._open_names.update(names)

    def halt(self, names: Collection[str], now_s: float) -> None:
        """As an empty trajectory does."""
        for name in self._tracks.keys() & names:
            self._tracks[name] = deque([(now_s, self._at(name, now_s, math.nan))])

    def until(self, now_s: float) -> Iterator[Row]:
        if self._open_s is not None and now_s >= self._open_s + _TOGETHER_S:
            yield from self._close()
        while self._open_s is None and self._fill_s < now_s - _TOGETHER_S:
            yield from self._row(self._fill_s)
            self._fill_s += self._period_s

    def finish(self, now_s: float) -> Iterator[Row]:
        yield from self._close()
        yield from self.until(now_s)
        self._tracks.clear()
        self._fill_s = math.inf

    def _close(self) -> Iterator[Row]:
        if (time_s := self._open_s) is not None:
            yield from self._row(time_s)
            moving = (name for name, track in self._tracks.items() if len(track) > 1 and name not in self._velocities)
            self._fill_s = time_s + (self._period_s if any(moving) else _SPARSE_S)
        self._open_s, self._open_names = None, set()

    def _row(self, time_s: float) -> Iterator[Row]:
        values = {name: self._at(name, time_s, math.nan) for name in self._names}
        if all(map(math.isfinite, values.values())):
            yield time_s, values

    def _at(self, name: str, time_s: float, unknown: float) -> float:
        if (track := self._tracks.get(name)) is None:
            return 0.0 if name in self._velocities else self._measured.get(name, unknown)
        while len(track) > 1 and track[1][0] <= time_s:
            track.popleft()
        start_s, start = track[0]
        if len(track) == 1 or time_s <= start_s:
            return start
        end_s, end = track[1]
        return start + (end - start) * (time_s - start_s) / (end_s - start_s)
