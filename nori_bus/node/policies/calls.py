"""The life of a call: admitted, waiting for its frames, waiting for the model, running, answered once.

There is no socket, clock or thread here. Each event comes with `now_s`, and returns what to do, in order: answers to
send, and batches for the worker to run.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nori_bus.errors import BusError, listing
from nori_bus.node.policies.inputs import InputPicker
from nori_bus.node.policies.open_call import OpenCall, Quota
from nori_bus.node.policies.scheduler import Scheduler
from nori_bus.node.policies.sessions import Sessions
from nori_bus.wire.messages import Call, Chunk, Part, Result, Source

_DURATIONS_KEPT = 8


class Answered(NamedTuple):
    call: OpenCall
    outcome: Chunk | Result | Part | BusError


class Batch(NamedTuple):
    calls: list[OpenCall]


Effects = list[Answered | Batch]
Objection = Callable[[OpenCall], BusError | None]


class Calls:
    """Those to one policy."""

    def __init__(self, picker: InputPicker, sessions: Sessions, quota: Quota) -> None:
        self.open: dict[OpenCall, None] = {}  # oldest first
        self.next_due_s = math.inf
        self._picker, self._sessions, self._quota = picker, sessions, quota
        self._awaiting_frames: dict[OpenCall, float] = {}  # -> when to give up
        self._scheduler: Scheduler[OpenCall] = Scheduler()
        self._durations_s: deque[float] = deque(maxlen=_DURATIONS_KEPT)
        self.set_capacity(0, 1)

    @property
    def is_idle(self) -> bool:
        return not self.open and self.free_slots * self._max_batch == self._calls_at_once

    def set_capacity(self, batches: int, max_batch: int) -> None:
        self.free_slots, self._max_batch, self._calls_at_once = batches, max_batch, batches * max_batch

    def admit(self, call: OpenCall, refusal: BusError | None, now_s: float) -> Effects:
        """A call with a `refusal` is answered here too, so that it is counted and recorded."""
        self._quota.take(call.session.key, call.size_bytes)
        self.open[call] = None
        call.sent_s = _settle_clock(call.request, now_s)
        call.deadline_s = call.sent_s + call.request.timeout_s
        self.next_due_s = min(self.next_due_s, call.deadline_s)
        if refusal:
            return self.answer(call, refusal)
        try:
            call.wanted = self._picker.wanted(call.request, call.session.robot)
        except BusError as error:
            return self.answer(call, error)
        if not self._unarrived(call):
            return self._enqueue(call, now_s)
        # Any later, and the frames would be stale on arrival.
        self._awaiting_frames[call] = now_s + min(self._picker.max_age_s, call.request.timeout_s * 0.9)
        self.next_due_s = min(self.next_due_s, self._awaiting_frames[call])
        return []

    def on_published(self, robot: str, now_s: float) -> Effects:
        effects: Effects = []
        for call in list(self._awaiting_frames):
            if call.session.robot == robot and not self._unarrived(call):
                del self._awaiting_frames[call]
                call.upload_s = now_s - call.arrived_s
                effects += self._enqueue(call, now_s)
        return effects

    def finish(
        self, batch: Batch, outcomes: Sequence[Chunk | Result | BusError], started_s: float, now_s: float
    ) -> Effects:
        """The worker began the batch at `started_s`, and is free again."""
        self.free_slots += 1
        self._durations_s.append(now_s - started_s)
        effects: Effects = []
        for call, outcome in zip(batch.calls, outcomes, strict=True):
            if not isinstance(outcome, BusError):
                outcome.sources = call.sources
                outcome.warnings += [call.wanted.warning] if call.wanted.warning else []
                outcome.timing.upload_ms = call.upload_s * 1e3
                outcome.timing.queue_ms = (started_s - call.arrived_s - call.upload_s) * 1e3
            effects += self.answer(call, outcome)
        return effects + self._start(self._next_in_turn, now_s) if self._scheduler.waiting else effects

    def refuse(self, objection: Objection) -> Effects:
        return [each for call in list(self.open) if (error := objection(call)) for each in self.answer(call, error)]

    def expire(self, now_s: float) -> Effects:
        effects = self.refuse(lambda call: self._overdue(call, now_s))
        times_s = (*self._awaiting_frames.values(), *(call.deadline_s for call in self.open))
        self.next_due_s = min(times_s, default=math.inf)
        return effects

    def answer(self, call: OpenCall, outcome: Chunk | Result | BusError) -> Effects:
        """A call that is running is left to finish, and its result is thrown away."""
        if call.is_answered:
            return []
        call.is_answered = True
        del self.open[call]
        self._awaiting_frames.pop(call, None)
        if call.started_s is None:
            self._scheduler.discard(call.session.key, call)
        self._quota.give_back(call.session.key, call.size_bytes)
        return [Answered(call, outcome)]

    def _unarrived(self, call: OpenCall) -> list[str]:
        return self._picker.unarrived(call.request, call.wanted)

    def _overdue(self, call: OpenCall, now_s: float) -> BusError | None:
        if now_s < self._awaiting_frames.get(call, math.inf):
            return _too_late(call) if now_s >= call.deadline_s else None
        self._picker.give_up_on(call.request, unarrived := self._unarrived(call))
        try:
            self._pick_inputs(call, now_s)
        except BusError as error:
            return error  # it says more: which topic, and how old
        return BusError(
            "missing_input",
            f"what was last published on {listing(unarrived)} has not reached the node in "
            f"{now_s - call.arrived_s:.3f} s; the link may be too slow for these frames",
        )

    def _enqueue(self, call: OpenCall, now_s: float) -> Effects:
        if self.free_slots:  # so nobody is waiting
            return self._start(lambda batch: None if batch or call.is_answered else call, now_s)
        try:  # a call that cannot be served should not wait its turn to hear so
            arranged, sources = self._pick_inputs(call, now_s)
            call.arranged = None if sources else arranged
            self._check_backlog(call, now_s)
        except BusError as error:
            return self.answer(call, error)
        self._scheduler.add(call.session.key, call.session, call.deadline_s, call)
        return []

    def _check_backlog(self, call: OpenCall, now_s: float) -> None:
        """The pace is the quickest at which the model could work off a queue, going by its last runs."""
        pace_s, left_s = min(self._durations_s, default=0.0) / self._calls_at_once, call.deadline_s - now_s
        if self._scheduler.waiting * pace_s > left_s > 0:
            ahead = self._scheduler.ahead_of(call.session.key, call.deadline_s)
            if ahead * pace_s > left_s:
                raise BusError(
                    "busy",
                    f"the node is overloaded: the {ahead} calls ahead take at least {ahead * pace_s:.3f} s, and this "
                    f"one has {left_s:.3f} s",
                )

    def _next_in_turn(self, batch: list[OpenCall]) -> OpenCall | None:
        """Whoever is waiting now, and nobody who is not: a batch is never held back to fill."""
        if not batch:
            return self._scheduler.pop()
        return self._scheduler.pop(_is_act) if len(batch) < self._max_batch and _is_act(batch[0]) else None

    def _start(self, next_call: Callable[[list[OpenCall]], OpenCall | None], now_s: float) -> Effects:
        """Inputs are looked up only now, so that a call that waited acts on the newest frames."""
        effects: Effects = []
        batch: list[OpenCall] = []
        while call := next_call(batch):
            try:
                if now_s >= call.deadline_s:
                    raise _too_late(call)
                call.request, call.sources = (call.arranged, []) if call.arranged else self._pick_inputs(call, now_s)
            except BusError as error:
                effects += self.answer(call, error)
            else:
                call.started_s, call.memory = now_s, self._sessions.get(call.session).memory
                batch.append(call)
        self.free_slots -= bool(batch)
        return [*effects, Batch(batch)] if batch else effects

    def _pick_inputs(self, call: OpenCall, now_s: float) -> tuple[Call, list[Source]]:
        reset_s, transit_s = self._sessions.get(call.session).reset_s, call.arrived_s - call.sent_s
        request, sources = self._picker.pick(call.request, call.session.robot, call.wanted, reset_s, now_s, transit_s)
        return self._picker.arrange(request, call.wanted), sources


def _is_act(call: OpenCall) -> bool:
    return call.request.ability == "act"


def _settle_clock(request: Call, now_s: float) -> float:
    """Settles the offset of the caller's clock, and returns when it sent this. Time on the way counts against it."""
    if request.now_s is None:
        return now_s
    request.offset_s = min(now_s - request.now_s, math.inf if request.offset_s is None else request.offset_s)
    return request.now_s + request.offset_s


def _too_late(call: OpenCall) -> BusError:
    stage = "before the model was free; it was not computed" if call.started_s is None else "while the model ran"
    return BusError("timeout", f"the call's {call.request.timeout_s:g} s ran out {stage}")
