"""Samples, each stream at its own rate, put on one grid of frames. It holds a few seconds of them at a time."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from nori_bus.recording.export.samples import ACTION, STATE, Key, Sample

SAME_TICK_S = 0.002  # `record` stamps the messages of one tick a little apart
_TIME = attrgetter("time_s")


class Frame(NamedTuple):
    time_s: float
    stretch: int  # changes at each gap
    samples: list[Sample]  # one of each stream


class Grid:
    """Frames start at a sample of the first stream. None is made up where a stream pauses for over `max_gap_s`.

    A frame takes the state that is nearest to its time, and of the other streams what is nearest to that state. But if
    the robot `has_ticks`, it takes the action that followed the state, however late. With `is_per_tick` there is no
    grid: each state makes one frame.
    """

    def __init__(
        self,
        keys: Sequence[Key],
        fps: int,
        max_gap_s: float,
        lateness_s: float,
        *,
        has_ticks: bool = False,
        is_per_tick: bool = False,
    ) -> None:
        self._held: dict[Key, deque[Sample]] = {key: deque() for key in keys}
        self._states = self._held.get(Key(STATE))
        self._lead = self._states if is_per_tick and self._states is not None else self._held[keys[0]]
        self._follower = Key(ACTION) if has_ticks and self._states is not None else None
        self._period_s, self._max_gap_s, self._lateness_s = 1 / fps, max_gap_s, lateness_s
        self._is_per_tick = is_per_tick
        self._due_s: float | None = None
        self._done_s = -math.inf
        self._stretch = 0

    def frames(self, batches: Iterable[tuple[float, Iterable[Sample]]]) -> Iterator[Frame]:
        """Each batch comes with the time at which it was known, at most `lateness_s` after its samples'."""
        for known_s, samples in batches:
            yield from self._until(known_s - self._lateness_s - 2 * self._max_gap_s)
            for sample in samples:
                if (held := self._held.get(sample.key)) is not None:
                    while held and held[-1].time_s >= sample.time_s:  # a new chunk replaces the old one's last rows
                        held.pop()
                    held.append(sample)
        yield from self._until(math.inf)

    def _until(self, end_s: float) -> Iterator[Frame]:
        while (due_s := self._next_s()) < end_s:
            self._forget_before(due_s - self._max_gap_s)
            samples = self._samples_at(due_s)
            self._stretch += len(samples) < len(self._held) or due_s - self._done_s > self._max_gap_s + self._period_s
            self._due_s, self._done_s = None, due_s
            if len(samples) == len(self._held):
                self._due_s = None if self._is_per_tick else due_s + self._period_s
                yield Frame(due_s, self._stretch, samples)
        self._forget_before(end_s - self._max_gap_s)

    def _next_s(self) -> float:
        if self._due_s is not None:
            return self._due_s
        return next((sample.time_s for sample in self._lead if sample.time_s > self._done_s), math.inf)

    def _forget_before(self, time_s: float) -> None:
        """Each stream keeps its last sample before this time."""
        for held in self._held.values():
            while len(held) > 1 and held[1].time_s <= time_s:
                held.popleft()

    def _samples_at(self, due_s: float) -> list[Sample]:
        state = self._nearest(self._states, due_s) if self._states else None
        is_near = state and (self._follower or abs(state.time_s - due_s) <= self._period_s / 2)
        time_s = state.time_s if state and is_near else due_s
        picked = (
            (self._next if key == self._follower else self._nearest)(held, time_s) for key, held in self._held.items()
        )
        return [sample for sample in picked if sample] if state or self._states is None else []

    def _next(self, held: deque[Sample], time_s: float) -> Sample | None:
        """The action that followed the state of this time. The first of a run belongs to its own tick alone."""
        at = bisect_left(held, time_s - SAME_TICK_S, key=_TIME)
        if at == len(held) or (action_s := held[at].time_s) - time_s > self._max_gap_s:
            return None
        is_first = not at or action_s - held[at - 1].time_s > self._max_gap_s
        is_anothers = is_first and any(time_s < state.time_s <= action_s + SAME_TICK_S for state in self._states or ())
        return None if is_anothers else held[at]

    def _nearest(self, held: deque[Sample], time_s: float) -> Sample | None:
        after = bisect_left(held, time_s, key=_TIME)
        around = [held[at] for at in (after - 1, after) if 0 <= at < len(held)]
        nearest = min(around, key=lambda sample: abs(sample.time_s - time_s), default=None)
        if nearest is None or abs(nearest.time_s - time_s) <= self._period_s / 2:
            return nearest
        before_s, after_s = around[0].time_s, around[-1].time_s
        return nearest if before_s <= time_s <= after_s <= before_s + self._max_gap_s else None
