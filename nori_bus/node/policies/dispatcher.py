"""The life of a call: admitted, waiting for its frames, waiting for the model, running, answered once."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from nori_bus.errors import BusError, listing
from nori_bus.node.policies.model import Model, OnLoop
from nori_bus.node.policies.observer import Observer, Wanted
from nori_bus.node.policies.scheduler import Scheduler
from nori_bus.node.policies.sessions import SessionId, Sessions
from nori_bus.node.telemetry.meter import Meter
from nori_bus.node.topics.exchange import Exchange
from nori_bus.node.transport.sockets import Peer, Transport
from nori_bus.policy.runner import Work
from nori_bus.wire.matching import check_ability
from nori_bus.wire.messages import Call, CallRecord, Chunk, Failure, Part, Result, Source

MAX_CALLS_PER_KEY = 128
MAX_CALLS = 2048
MAX_BYTES_PER_KEY = 2**29

REVOKED = BusError("unauthorized", "this key is not on the node's list; it may have been revoked")


@dataclass(eq=False)
class Job:
    peer: Peer
    session: SessionId
    call: Call  # as it came; from the model's start, as the model sees it
    size_bytes: int
    arrived_s: float
    deadline_s: float
    wanted: Wanted
    arranged: Call | None = None  # an inline call's, which waiting cannot change
    started_s: float | None = None
    sources: list[Source] = field(default_factory=list)


Objection = Callable[[Job], BusError | None]


class Dispatcher:
    def __init__(
        self, transport: Transport, exchange: Exchange, model: Model, observer: Observer, on_loop: OnLoop
    ) -> None:
        self.sessions = Sessions()
        self.meter = Meter()
        self.next_due_s = math.inf
        self._transport = transport
        self._exchange = exchange
        self._model = model
        self._observer = observer
        self._on_loop = on_loop
        self._open: dict[Job, None] = {}  # not answered yet, oldest first
        self._awaiting_frames: dict[Job, float] = {}  # -> when to give up
        self._scheduler: Scheduler[Job] = Scheduler()
        self._calls_by_key: Counter[str] = Counter()
        self._bytes_by_key: Counter[str] = Counter()

    @property
    def open_jobs(self) -> list[Job]:
        return list(self._open)

    def admit(
        self, peer: Peer, session: SessionId, call: Call, size_bytes: int, now_s: float, objection: Objection
    ) -> None:
        self._check_room(session.key, size_bytes)
        call, sent_s = _on_node_clock(call, now_s)
        job = Job(peer, session, call, size_bytes, now_s, sent_s + call.timeout_s, Wanted({}, None))
        self._open[job] = None
        self._calls_by_key[session.key] += 1
        self._bytes_by_key[session.key] += size_bytes
        self.next_due_s = min(self.next_due_s, job.deadline_s)
        if refusal := objection(job):
            return self._answer(job, refusal)
        try:
            check_ability(self._model.require_runner().meta, call.ability)
            job.wanted = self._observer.wanted(call, session.robot)
        except BusError as error:
            return self._answer(job, error)
        self._observer.note_call(job.wanted, now_s)
        if self._unarrived(job):
            # Any later, and the frames would be stale on arrival.
            self._awaiting_frames[job] = now_s + min(self._observer.max_age_s, call.timeout_s * 0.9)
            self.next_due_s = min(self.next_due_s, self._awaiting_frames[job])
        else:
            self._enqueue(job, now_s)

    def on_published(self, robot: str, now_s: float) -> None:
        for job in [job for job in self._awaiting_frames if job.session.robot == robot]:
            if not self._unarrived(job):
                del self._awaiting_frames[job]
                self._enqueue(job, now_s)

    def refuse(self, objection: Objection) -> None:
        """Answer open calls now. One that is running is left to finish, and its result is thrown away."""
        for job in list(self._open):
            if error := objection(job):
                self._answer(job, error)

    def expire(self, now_s: float) -> None:
        if now_s < self.next_due_s:
            return
        for job in list(self._open):
            if now_s >= self._awaiting_frames.get(job, math.inf):
                self._answer(job, self._frames_are_late(job, now_s))
            elif now_s >= job.deadline_s:
                self._answer(job, _too_late(job))
        times_s = (*self._awaiting_frames.values(), *(job.deadline_s for job in self._open))
        self.next_due_s = min(times_s, default=math.inf)

    def _check_room(self, key: str, size_bytes: int) -> None:
        if self._calls_by_key[key] >= MAX_CALLS_PER_KEY or self._bytes_by_key[key] + size_bytes > MAX_BYTES_PER_KEY:
            raise BusError(
                "busy",
                f"key {key} is at its limit of {MAX_CALLS_PER_KEY} open calls or {MAX_BYTES_PER_KEY} bytes",
            )
        if len(self._open) >= MAX_CALLS:
            raise BusError("busy", f"the node is at its limit of {MAX_CALLS} open calls")

    def _unarrived(self, job: Job) -> list[str]:
        return self._observer.unarrived(job.call, job.session.robot, job.wanted)

    def _frames_are_late(self, job: Job, now_s: float) -> BusError:
        try:
            self._observe(job, now_s)
        except BusError as error:
            return error  # it says more: which topic, and how old
        return BusError(
            "missing_input",
            f"what was last published on {listing(self._unarrived(job))} has not reached the node in "
            f"{now_s - job.arrived_s:.3f} s; the link may be too slow for these frames",
        )

    def _enqueue(self, job: Job, now_s: float) -> None:
        if self._model.idle_workers:  # so nobody is waiting
            return self._start([job] if self._take_inputs(job) else [])
        try:  # a call that cannot be served should not wait its turn to hear so
            arranged, sources = self._observe(job, now_s)
            job.arranged = None if sources else arranged
            self._check_backlog(job, now_s)
        except BusError as error:
            return self._answer(job, error)
        self._scheduler.add(job.session.key, job.session, job.deadline_s, job)

    def _check_backlog(self, job: Job, now_s: float) -> None:
        pace_s, left_s = self._model.least_s_per_call, job.deadline_s - now_s
        if self._scheduler.waiting * pace_s > left_s > 0:
            ahead = self._scheduler.ahead_of(job.session.key, job.deadline_s)
            if ahead * pace_s > left_s:
                raise BusError(
                    "busy",
                    f"the node is overloaded: the {ahead} calls ahead take at least {ahead * pace_s:.3f} s, and this "
                    f"one has {left_s:.3f} s",
                )

    def _next_batch(self) -> list[Job]:
        """Whoever is waiting now, and nobody who is not: a batch is never held back to fill."""
        batch: list[Job] = []
        while len(batch) < self._model.max_batch and (job := self._scheduler.pop(_is_act if batch else None)):
            if self._take_inputs(job):
                batch.append(job)
                if not _is_act(job):
                    break
        return batch

    def _take_inputs(self, job: Job) -> bool:
        """They are looked up only now, so that a call that waited acts on the newest frames."""
        now_s = time.monotonic()
        try:
            if now_s >= job.deadline_s:
                raise _too_late(job)
            job.call, job.sources = (job.arranged, []) if job.arranged else self._observe(job, now_s)
        except BusError as error:
            self._answer(job, error)
            return False
        job.started_s = now_s
        return True

    def _start(self, batch: Sequence[Job]) -> None:
        if batch:
            work = [self._work(job) for job in batch]
            self._model.run(work, partial(self._pass_part_on, batch[0]), partial(self._finish, batch))

    def _work(self, job: Job) -> Work:
        left_s = job.deadline_s - (job.started_s or job.arrived_s)
        return Work(replace(job.call, timeout_s=left_s), self.sessions.get(job.session).memory)

    def _observe(self, job: Job, now_s: float) -> tuple[Call, list[Source]]:
        reset_s = self.sessions.get(job.session).reset_s
        call, sources = self._observer.observe(job.call, job.session.robot, job.wanted, reset_s, now_s)
        camera_map = {} if job.wanted.cameras else self._observer.cameras_of(call)  # applied once only
        return self._model.require_runner().arrange(call, camera_map), sources

    def _pass_part_on(self, job: Job, data: Any) -> None:
        """Runs on a model's thread. Raising ends a generator that nobody is waiting for."""
        if job not in self._open:
            raise BusError("cancelled", "the call has been answered")
        if job.call.stream:
            self._on_loop(partial(self._send_part, job, data))

    def _send_part(self, job: Job, data: Any) -> None:
        try:
            if job in self._open and not self._transport.send(job.peer, Part(id=job.call.id, data=data)):
                self._answer(job, BusError("cancelled", "the caller has gone, or does not read the parts"))
        except BusError as error:
            self._answer(job, BusError("bad_output", error.message))

    def _finish(self, batch: Sequence[Job], outcomes: Sequence[Chunk | Result | BusError]) -> None:
        try:
            for job, outcome in zip(batch, outcomes, strict=True):
                if not isinstance(outcome, BusError):
                    outcome.sources = job.sources
                    outcome.timing.queue_ms = ((job.started_s or job.arrived_s) - job.arrived_s) * 1e3
                self._answer(job, outcome)
        finally:
            self._start(self._next_batch())

    def _answer(self, job: Job, outcome: Chunk | Result | BusError) -> None:
        if job not in self._open:
            return
        del self._open[job]
        self._awaiting_frames.pop(job, None)
        self._scheduler.discard(job.session.key, job)
        self._calls_by_key[job.session.key] -= 1
        self._bytes_by_key[job.session.key] -= job.size_bytes
        if self._transport.identity(job.peer) is None:
            outcome = REVOKED
        answer = Failure.of(outcome, job.call.id) if isinstance(outcome, BusError) else outcome
        try:
            self._transport.send(job.peer, answer)
        except BusError as error:  # the adapter's data cannot be encoded
            outcome = BusError("bad_output", error.message)
            self._transport.send(job.peer, answer := Failure.of(outcome, job.call.id))
        now_s = time.monotonic()
        self.meter.count_call(
            job.session.robot, outcome if isinstance(outcome, BusError) else None, job.arrived_s, now_s
        )
        if self._exchange.is_read(topic := f"{job.session.robot}/calls"):
            self._exchange.publish_call(topic, self._record(job, answer), now_s)

    def _record(self, job: Job, answer: Chunk | Result | Failure) -> CallRecord:
        request = replace(job.call, robot=job.session.robot)
        if job.started_s is not None:  # its inputs are inline by now, under the policy's own names
            unmapped = {name: name for name in self._observer.camera_map}  # overrules a node's map
            request = replace(request, cameras=unmapped, marks={}, state_topic="state")
        reset_s = self.sessions.get(job.session).reset_s
        return CallRecord(
            key=job.session.key,
            request=request,
            checkpoint=self._observer.meta.checkpoint,
            reset_s=reset_s if math.isfinite(reset_s) else None,
            chunk=answer if isinstance(answer, Chunk) else None,
            result=answer if isinstance(answer, Result) else None,
            error=answer if isinstance(answer, Failure) else None,
        )


def _is_act(job: Job) -> bool:
    return job.call.ability == "act"


def _on_node_clock(call: Call, now_s: float) -> tuple[Call, float]:
    """The call with its clock's offset settled, and when it was sent. Its time on the way counts against it."""
    if call.now_s is None:
        return call, now_s
    offset_s = min(now_s - call.now_s, math.inf if call.offset_s is None else call.offset_s)
    return replace(call, offset_s=offset_s), call.now_s + offset_s


def _too_late(job: Job) -> BusError:
    stage = "before the model was free; it was not computed" if job.started_s is None else "while the model ran"
    return BusError("timeout", f"the call's {job.call.timeout_s:g} s ran out {stage}")
