"""Chunks in, one action a tick out. It takes values and `now_s`, and never waits. docs/robot.md has the rules.

Two clocks are at work. Actions expire on the wall's. Chunks are joined on `_played_s`, which runs only while
actions are really executed, so that no row is skipped for time in which the robot stood still.

A position is due at its row's time. A delta is spread over its row, and each tick plays as far as the next is due:
so however the two rates compare, the same way is covered in the same time.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from nori_bus.robot.control.limits import Limits, Values
from nori_bus.robot.control.tick import PlannedCall
from nori_bus.wire.actions import ActionSpace
from nori_bus.wire.messages import Chunk

_LATENCIES_KEPT = 8
_LATENCY_MARGIN = 1.25
_SPARE_TICKS = 2
_HANDOVER_S = 0.03  # an action expires this much early, so that it is still in date when the driver has it
_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class Playback:
    rate_hz: float = 30.0  # the robot's
    stop_then_move: bool = False
    speed: float = 1.0
    blend_s: float = 0.2
    replan_s: float | None = None  # default: half a chunk, or one row of a chunk that is behind
    max_age_s: float = 3.0  # of the observation behind an action
    resume_within_s: float = 5.0


@dataclass
class QueuedChunk:
    chunk: Chunk
    space: ActionSpace  # of the robot's joints
    rows: Values  # positions, calibrated and checked
    origin: Values | None  # where deltas were added up from, if there are any; NaN for the other joints
    start_s: float  # when row 0 is due, on the played clock
    observed_s: float
    is_behind: bool  # begun from standstill, so it is late for a world that did not wait
    seam: Values | None = None  # the last chunk's action minus this one's, where they met
    blend_from_s: float = -math.inf

    @property
    def rate_hz(self) -> float:
        return self.chunk.meta.chunk_hz or math.nan

    @property
    def length_s(self) -> float:
        return len(self.rows) / self.rate_hz


class Player:
    """Each tick: `advance`, `join` if a chunk came, `action`, then `ask`."""

    def __init__(self, playback: Playback) -> None:
        self.queued: QueuedChunk | None = None
        self.pending: PlannedCall | None = None
        self._playback = playback
        self._played_s = 0.0
        self._ticks: deque[tuple[float, float]] = deque()  # those that an answer may be from, on both clocks
        self._latencies_s: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    def clear(self) -> None:
        """Drop the queue. The answer in flight is no longer `pending`, so it will be dropped too."""
        self.queued = self.pending = None

    def advance(self, now_s: float, executed_s: float) -> None:
        """`executed_s` is for how long the robot has followed the chunk since the last tick."""
        queued = self.queued
        # A robot that is slower than the chunk may step over the last row, and then gets one more tick for it.
        last_row = min(1.0, self._rows_a_tick(queued)) if queued and queued.origin is not None else 1.0
        has_given_last_row = queued is not None and self.cursor(queued) >= len(queued.rows) - last_row - _EPSILON
        self._played_s += executed_s * self._playback.speed
        self._ticks.append((now_s, self._played_s))
        while self._ticks[0][0] < now_s - self._playback.max_age_s:
            self._ticks.popleft()
        if queued and (self._left_s(queued, now_s) if has_given_last_row else self._fresh_s(queued, now_s)) <= _EPSILON:
            self.queued = None

    def ask(self, call: PlannedCall) -> PlannedCall | None:
        """The call with its continuation, if it is time to send one."""
        if self.pending or not self._is_due(call.asked_s):
            return None
        self.pending = replace(call, played_s=self._played_s)
        if (queued := self.queued) and queued.chunk.meta.supports_rtc:
            played = min(round(self.cursor(queued)), len(queued.rows))
            delay = math.ceil(max(self._latencies_s) * self._playback.speed * queued.rate_hz - _EPSILON)
            continuation = queued.chunk.continuation(played, min(delay, len(queued.rows) - played))
            self.pending = replace(call, played_s=queued.start_s + played / queued.rate_hz, continuation=continuation)
        return self.pending

    def join(
        self, call: PlannedCall, chunk: Chunk, rows: Values, origin: Values, limits: Limits, now_s: float
    ) -> QueuedChunk | None:
        """Go over to a new chunk, unless nothing is left of it. Grippers and velocities do not fade across the seam."""
        sensed_s, observed_s = capture_times_s(chunk, call.asked_s)
        # A reset before the act costs a round trip that the next calls will not pay.
        sent_s = max(call.asked_s, sensed_s - chunk.timing.queue_ms / 1e3) if call.reset_first else call.asked_s
        self._latencies_s.append(now_s - sent_s)
        # Guided deltas match the last chunk's, but start from a new reading, so their sums still have a seam.
        has_deltas = not np.isnan(origin).all()
        is_guided = bool(chunk.guidance and chunk.guidance.applied) and not has_deltas
        start_s = call.played_s if is_guided else self._played_by(sensed_s)
        queued = QueuedChunk(
            chunk,
            limits.space,
            rows,
            origin if has_deltas else None,
            start_s,
            observed_s,
            is_behind=self.queued is None,
        )
        if self._left_s(queued, now_s) <= _EPSILON:
            return None
        if (old := self.action()) is not None:
            queued.seam = np.where(limits.is_smooth, queued.space.way(self.sample(queued), old), 0.0)
            queued.blend_from_s = -math.inf if is_guided else self._played_s
        self.queued = queued
        return queued

    def action(self) -> Values | None:
        """The action for this tick, or None if there is nothing fresh to play."""
        if (queued := self.queued) is None:
            return None
        action, blend_s = self.sample(queued), self._playback.blend_s
        if queued.seam is not None and (since_s := self._played_s - queued.blend_from_s) < blend_s:
            return queued.space.moved(action, queued.seam * (1 + math.cos(math.pi * since_s / blend_s)) / 2)
        return action

    def cursor(self, queued: QueuedChunk) -> float:
        """How many of its rows are behind us."""
        return max(0.0, (self._played_s - queued.start_s) * queued.rate_hz)

    def sample(self, queued: QueuedChunk) -> Values:
        cursor, origin = self.cursor(queued), queued.origin
        position = queued.space.at(queued.rows, cursor)
        if origin is None:
            return position
        added_up = queued.space.at(np.vstack([origin, queued.rows]), cursor + self._rows_a_tick(queued))
        return np.where(np.isnan(origin), position, added_up)

    def why_overlap_fails(self, chunk: Chunk) -> str | None:
        """A chunk must cover the wait for itself and the wait for the next. One slow call proves nothing."""
        if self._playback.stop_then_move or len(self._latencies_s) < 2:
            return None
        latency_s = min(list(self._latencies_s)[-3:])
        length_s = len(chunk.actions) / (chunk.meta.chunk_hz or math.nan) / self._playback.speed
        for lasts_s, ending, remedy in (
            (length_s, "lasts", "use --mode stop-then-move, or a lower --speed"),
            (self._playback.max_age_s, "expires after", "raise --max-age-s"),
        ):
            if 2 * latency_s > lasts_s + _EPSILON:
                return (
                    f"overlap cannot work: a reply takes {latency_s * 1e3:.0f} ms, so a chunk must last "
                    f"twice that, but it {ending} {lasts_s * 1e3:.0f} ms; {remedy}"
                )
        return None

    def _rows_a_tick(self, queued: QueuedChunk) -> float:
        return queued.rate_hz * self._playback.speed / self._playback.rate_hz

    def _is_due(self, now_s: float) -> bool:
        queued, playback = self.queued, self._playback
        if queued is None or playback.stop_then_move:
            return queued is None
        lead_s = _LATENCY_MARGIN * max(self._latencies_s) + _SPARE_TICKS / playback.rate_hz
        replan_s = playback.replan_s or (1 / queued.rate_hz if queued.is_behind else queued.length_s / 2)
        return self._left_s(queued, now_s) <= lead_s or self._played_s - queued.start_s >= replan_s - _EPSILON

    def _left_s(self, queued: QueuedChunk, now_s: float) -> float:
        """On the wall's clock, until the chunk runs out or expires."""
        unplayed_s = (queued.start_s + queued.length_s - self._played_s) / self._playback.speed
        return min(unplayed_s, self._fresh_s(queued, now_s))

    def _fresh_s(self, queued: QueuedChunk, now_s: float) -> float:
        return queued.observed_s + self._playback.max_age_s - _HANDOVER_S - now_s

    def _played_by(self, sensed_s: float) -> float:
        """The played clock at the tick that took this reading."""
        return next((played_s for tick_s, played_s in self._ticks if tick_s >= sensed_s - _EPSILON), self._played_s)


def capture_times_s(chunk: Chunk, asked_s: float) -> tuple[float, float]:
    """Of the state that the model saw, and of its oldest input, on our clock.

    A camera may be on another machine's clock, so it is placed by its age beside the state's.
    """
    oldest_age_s = max((source.age_s for source in chunk.sources), default=0.0)
    for source in chunk.sources:
        if source.topic.split("/")[1] == "state":
            return source.captured_s, source.captured_s + source.age_s - oldest_age_s
    return asked_s, asked_s - max(oldest_age_s, 0.0)
