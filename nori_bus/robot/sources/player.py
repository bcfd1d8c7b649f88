"""Chunks in, one action a tick out. It takes values and `now_s`, and never waits. docs/robot.md has the rules.

Two clocks are at work. Actions expire on the wall's. Chunks are joined on `_played_s`, which runs only while
actions are really executed, so that no row is skipped for time in which the robot stood still.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from nori_bus.robot.control.limits import Mask, Values
from nori_bus.wire.messages import Chunk, Continuation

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


@dataclass(frozen=True, eq=False)
class Request:
    asked_s: float
    played_s: float  # when the continuation's first row is due
    continuation: Continuation | None


@dataclass
class Plan:
    chunk: Chunk
    rows: Values  # calibrated and checked
    start_s: float  # when row 0 is due, on the played clock
    observed_s: float
    is_behind: bool  # begun from standstill, so it is late for a world that did not wait
    seam: Values | None = None  # the last plan's action minus this one's, where they met
    blend_from_s: float = -math.inf

    @property
    def rate_hz(self) -> float:
        return self.chunk.meta.chunk_hz or math.nan

    @property
    def length_s(self) -> float:
        return len(self.rows) / self.rate_hz


class Player:
    """Each tick: `advance`, `join` if a chunk came, `action`, then `request`."""

    def __init__(self, playback: Playback) -> None:
        self.plan: Plan | None = None
        self.pending: Request | None = None
        self._playback = playback
        self._played_s = 0.0
        self._ticks: deque[tuple[float, float]] = deque()  # those that a reply may be from, on both clocks
        self._latencies_s: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    def clear(self) -> None:
        """Drop the queue. The reply in flight is no longer `pending`, so it will be dropped too."""
        self.plan = self.pending = None

    def advance(self, now_s: float, executed_s: float) -> None:
        """`executed_s` is for how long the robot has followed the plan since the last tick."""
        plan = self.plan
        # A robot that is slower than the chunk may step over the last row, and then gets one more tick for it.
        has_given_last_row = plan is not None and self.cursor(plan) >= len(plan.rows) - 1 - _EPSILON
        self._played_s += executed_s * self._playback.speed
        self._ticks.append((now_s, self._played_s))
        while self._ticks[0][0] < now_s - self._playback.max_age_s:
            self._ticks.popleft()
        if plan and (self._left_s(plan, now_s) if has_given_last_row else self._fresh_s(plan, now_s)) <= _EPSILON:
            self.plan = None

    def request(self, now_s: float) -> Request | None:
        """A request to send now, if it is time for one."""
        if self.pending or not self._is_due(now_s):
            return None
        self.pending = Request(now_s, self._played_s, None)
        if (plan := self.plan) and plan.chunk.meta.supports_rtc:
            played = min(round(self.cursor(plan)), len(plan.rows))
            delay = math.ceil(max(self._latencies_s) * self._playback.speed * plan.rate_hz - _EPSILON)
            continuation = plan.chunk.continuation(played, min(delay, len(plan.rows) - played))
            self.pending = Request(now_s, plan.start_s + played / plan.rate_hz, continuation)
        return self.pending

    def join(self, request: Request, chunk: Chunk, rows: Values, blends: Mask, now_s: float) -> Plan | None:
        """Go over to a new chunk, unless nothing is left of it. Only the joints in `blends` fade across the seam."""
        self._latencies_s.append(now_s - request.asked_s)
        sensed_s, observed_s = capture_times_s(chunk, request.asked_s)
        is_guided = bool(chunk.guidance and chunk.guidance.applied)
        start_s = request.played_s if is_guided else self._played_by(sensed_s)
        plan = Plan(chunk, rows, start_s, observed_s, is_behind=self.plan is None)
        if self._left_s(plan, now_s) <= _EPSILON:
            return None
        if (old := self.action()) is not None:
            plan.seam = np.where(blends, old - self.sample(plan, rows), 0.0)
            plan.blend_from_s = -math.inf if is_guided else self._played_s
        self.plan = plan
        return plan

    def action(self) -> Values | None:
        """The action for this tick, or None if there is nothing fresh to play."""
        if (plan := self.plan) is None:
            return None
        action, blend_s = self.sample(plan, plan.rows), self._playback.blend_s
        if plan.seam is not None and (since_s := self._played_s - plan.blend_from_s) < blend_s:
            return action + plan.seam * (1 + math.cos(math.pi * since_s / blend_s)) / 2
        return action

    def cursor(self, plan: Plan) -> float:
        """How many of its rows are behind us."""
        return max(0.0, (self._played_s - plan.start_s) * plan.rate_hz)

    def sample(self, plan: Plan, rows: Values) -> Values:
        whole, part = divmod(min(self.cursor(plan), len(rows) - 1), 1)
        before, after = rows[int(whole)], rows[min(int(whole) + 1, len(rows) - 1)]
        between: Values = before + part * (after - before)
        return between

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
                    f"overlap cannot work: a reply takes {latency_s * 1e3:.0f} ms, and a chunk, which must last "
                    f"twice that, {ending} {lasts_s * 1e3:.0f} ms; {remedy}"
                )
        return None

    def _is_due(self, now_s: float) -> bool:
        plan, playback = self.plan, self._playback
        if plan is None or playback.stop_then_move:
            return plan is None
        lead_s = _LATENCY_MARGIN * max(self._latencies_s) + _SPARE_TICKS / playback.rate_hz
        replan_s = playback.replan_s or (1 / plan.rate_hz if plan.is_behind else plan.length_s / 2)
        return self._left_s(plan, now_s) <= lead_s or self._played_s - plan.start_s >= replan_s - _EPSILON

    def _left_s(self, plan: Plan, now_s: float) -> float:
        """On the wall's clock, until the plan runs out or expires."""
        unplayed_s = (plan.start_s + plan.length_s - self._played_s) / self._playback.speed
        return min(unplayed_s, self._fresh_s(plan, now_s))

    def _fresh_s(self, plan: Plan, now_s: float) -> float:
        return plan.observed_s + self._playback.max_age_s - _HANDOVER_S - now_s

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
