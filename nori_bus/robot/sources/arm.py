"""One arm's share of a policy, which is a session on the node: its answers are calibrated, checked, then played."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from nori_bus.errors import BusError, printable
from nori_bus.robot.config.binding import Arm, Binding
from nori_bus.robot.control.guard import APPROACH_SPEED
from nori_bus.robot.control.limits import Limits, Values, named
from nori_bus.robot.control.report import Report
from nori_bus.robot.control.source import Fault
from nori_bus.robot.control.tick import Arrival, Event, EventKind, PlannedCall, Played, Tick
from nori_bus.robot.sources.history import History
from nori_bus.robot.sources.player import Playback, Player, QueuedChunk, capture_times_s
from nori_bus.robot.sources.translation import Translation, is_heavy, translate
from nori_bus.robot.sources.versions import Pin, describe_change
from nori_bus.wire.messages import Chunk

MAX_REJECTIONS = 3  # in a row
_RETRY_AFTER_S = 0.1
_PASSING_CODES = ("cancelled", "stopped")  # the latch, not a refusal, says whether we are stopped


class _Received(NamedTuple):
    """A chunk that is not yet queued. Its call is still the pending one."""

    call: PlannedCall
    chunk: Chunk
    state: Mapping[str, float]  # that the model saw
    translation: Future[Translation]


class ArmSource:
    def __init__(
        self, arm: Arm, playback: Playback, report: Report, pin: Pin, aside: Callable[[Callable[[], None]], None]
    ) -> None:
        """`aside` does work on another thread."""
        self.settings, self.name, self.task = arm, arm.name, arm.task
        self.player = Player(playback)
        self._playback, self._report, self._pin, self._aside = playback, report, pin, aside
        self._history = History(playback.max_age_s)
        self.forget_outage()
        self.restart()

    def bind(self, binding: Binding, limits: Limits) -> None:
        self.binding, self._limits = binding, limits.select(binding.columns)
        self._is_first_chunk = True

    @property
    def is_starved(self) -> bool:
        """The wait for the first chunk does not count."""
        return self._has_played and self.player.queued is None

    def restart(self) -> None:
        """Forget the queue, the answer in flight and, with the next call, the node's memory of us."""
        self.player.clear()
        self._history.clear()
        self._received: _Received | None = None
        self.is_approaching = self._is_executing = self._has_played = False
        self._needs_reset = True
        self._rejections = 0
        self._retry_s = -math.inf

    def forget_outage(self) -> None:
        """Only a usable chunk or an operator's word does this: a restart goes on counting."""
        self.outage: str | None = None  # why
        self._waiting_since_s = math.inf  # the first call after the last usable chunk

    def note_answer(self) -> None:
        """The model has answered, though with nothing to play."""
        if not self.outage:
            self._waiting_since_s = self.player.pending.asked_s if self.player.pending else math.inf

    def advance(self, tick: Tick, command: Values, elapsed_s: float) -> None:
        now_s = tick.now_s
        self._history.add(tick, command)
        self.player.advance(now_s, elapsed_s if self._is_executing else 0.0)
        if self.outage:
            self._check_wait(now_s, self._playback.resume_within_s, self.outage)

    def miss_node(self, tick: Tick) -> None:
        """A call goes on dialling a dead node without failing, and that time is an outage too."""
        if self.player.pending and not self.outage:
            self.outage = "the node is away or not ready"
            self._note(tick, "outage", self.outage)

    def ask(self, now_s: float) -> PlannedCall | None:
        timeout_s = self._playback.max_age_s  # any later, it has expired
        if now_s < self._retry_s or not (call := self.player.ask(self.plan_call(now_s, timeout_s))):
            return None
        # Asks that are dropped before they can time out must not hide a model that hangs.
        self._check_wait(now_s, max(self._playback.resume_within_s, timeout_s), "no call has been answered")
        self._waiting_since_s = min(self._waiting_since_s, now_s)
        return call

    def plan_call(self, now_s: float, timeout_s: float) -> PlannedCall:
        binding = self.binding
        return PlannedCall(
            now_s,
            self.name,
            self.task,
            binding.cameras,
            binding.state_topic,
            timeout_s,
            self._needs_reset,
            binding,
            self._pin.version,
        )

    def receive(self, call: PlannedCall, answer: Chunk | BusError, tick: Tick) -> None:
        if call is not self.player.pending:
            return self.note_answer() if isinstance(answer, Chunk) else None
        if isinstance(answer, BusError):
            self.player.pending = None
            return self._fail(answer, tick)
        if not self.binding.fits(answer.meta):
            raise Fault(describe_change(self.binding.meta, answer.meta), needs_resume=True)
        self._needs_reset, self._pin.version = False, answer.version
        self._report.chunks += 1
        self._report.latency_ms.append((tick.now_s - call.asked_s) * 1e3)
        state = self._history.state_at(capture_times_s(answer, call.asked_s)[0])
        self._received = _Received(call, answer, state, self._translating(answer, state))

    def take_translated(self, command: Values, tick: Tick) -> None:
        """Queue the chunk that was received, once it is translated. Most are in the same tick."""
        if (received := self._received) is None:
            return
        is_done = received.translation.done()
        if not is_done and tick.now_s - received.call.asked_s < received.call.timeout_s:
            return
        self._received = self.player.pending = None
        try:
            if not is_done:
                raise BusError("timeout", "a chunk expired while it was turned into joint targets")
            self._take(received, command[self.binding.columns], tick)
        except BusError as error:
            self._fail(error, tick)

    def check(self, chunk: Chunk, state: Mapping[str, float]) -> Translation:
        """Have the guard judge a chunk that was made from this state, at the speed at which it would be played."""
        return translate(chunk.actions, state, self.binding, self._limits, self._playback.speed)

    def doubt(self, chunk: Chunk, state: Mapping[str, float]) -> str | None:
        """A warning if a policy's first chunk looks like deltas that nobody declared."""
        is_first, self._is_first_chunk = self._is_first_chunk, False
        return self.binding.why_like_deltas(chunk.actions, state) if is_first else None

    def target(self, command: Values, tick: Tick) -> Values | None:
        """For this session's joints. Playback waits while they approach a distant first target."""
        action, queued = self.player.action(), self.player.queued
        if action is None or queued is None:
            if self._is_executing and not self._playback.stop_then_move:
                self._note(tick, "starved", "no fresh action is left: holding")
            self.is_approaching = self._is_executing = False
            return None
        if self.is_approaching:
            slow_step = APPROACH_SPEED * self._limits.max_speed / self._playback.rate_hz
            self.is_approaching = bool((self._gap(action, command[self.binding.columns]) > slow_step).any())
        self._is_executing, self._has_played = not self.is_approaching, True
        self._report.observation_age_ms.append((tick.now_s - queued.observed_s) * 1e3)
        tick.played[self.name] = self._played(queued)
        return action

    def is_distant(self, target: Values, command: Values, tolerances: float = 1.0) -> bool:
        return bool((self._gap(target, command) > tolerances * self._limits.tolerance).any())

    def _gap(self, target: Values, command: Values) -> Values:
        return np.where(self._limits.is_arm, self._limits.space.distance(target, command), 0.0)

    def _translating(self, chunk: Chunk, state: Mapping[str, float]) -> Future[Translation]:
        future: Future[Translation] = Future()
        binding, limits = self.binding, self._limits

        def work() -> None:
            try:
                future.set_result(translate(chunk.actions, state, binding, limits, self._playback.speed))
            except Exception as error:
                future.set_exception(error)

        if is_heavy(binding, limits):
            self._aside(work)
        else:
            work()
        return future

    def _take(self, received: _Received, command: Values, tick: Tick) -> None:
        call, chunk, state, translation = received
        sensed_s, observed_s = capture_times_s(chunk, call.asked_s)
        calibrated, verdict, start = translation.result()
        tick.arrivals.append(Arrival(self.name, chunk, self._limits.joints, calibrated, verdict))
        if doubt := self.doubt(chunk, state):
            self._note(tick, "warning", doubt)
        if verdict.actions is None:
            return self._reject(f"a chunk was {verdict}", tick)
        if leapt := self._history.leapt_at(sensed_s, self._limits, ~np.isnan(start) & ~self._limits.is_delta):
            return self._reject(f"a chunk was rejected: its deltas start from a reading of {leapt} that leapt", tick)
        if (age_s := tick.now_s - observed_s) >= self._playback.max_age_s:
            raise BusError("timeout", f"a chunk came {age_s:.2f} s after its observation")
        if verdict.violations:
            self._report.clamps += len(verdict.violations)
            self._note(tick, "clamped", f"a chunk was {verdict}")
        self._rejections = 0
        self.forget_outage()
        rows, origin = self._from_command(verdict.actions, start, sensed_s)
        if queued := self.player.join(call, chunk, rows, origin, self._limits, tick.now_s):
            self._calibrated = calibrated
            self._enter(queued, command, tick)
        for warning in filter(None, (self.player.why_overlap_fails(chunk), *chunk.warnings)):
            self._note(tick, "warning", printable(warning))

    def _from_command(self, rows: Values, start: Values, sensed_s: float) -> tuple[Values, Values]:
        """A joint that takes deltas counts from its command at the observation: what was sent since is not repeated."""
        is_delta, space = self._limits.is_delta, self._limits.space
        if not is_delta.any():
            return rows, start
        command = self._history.command_at(sensed_s)[self.binding.columns]
        shifted = space.moved(command, space.way(start, rows))
        return np.where(is_delta, shifted, rows), np.where(is_delta, command, start)

    def _enter(self, queued: QueuedChunk, command: Values, tick: Tick) -> None:
        """From standstill, any gap is closed slowly. In motion a pause is itself a jolt, so only a wide gap is."""
        first, seam = self.player.sample(queued), queued.seam if self._is_executing else None
        if self._has_played:
            jump = self._gap(first, command) if seam is None else queued.space.size(seam)
            self._report.seam.append(float(jump.max()))
        if is_distant := self.is_distant(first, command, 1.0 if seam is None else 2.0):
            self._note(tick, "approach", "the first target is far away: approaching it slowly")
        if is_distant or seam is None:
            self.is_approaching, queued.seam = True, None

    def _check_wait(self, now_s: float, limit_s: float, why: str) -> None:
        if now_s - self._waiting_since_s > limit_s:
            raise Fault(f"no usable chunk for {limit_s:g} s: {why}", needs_resume=True)

    def _fail(self, error: BusError, tick: Tick) -> None:
        problem = printable(error.message)
        if error.code == "bad_output":
            return self._reject(f"a chunk was rejected: {problem}", tick)
        # When a link slows down, frames pause once, and what is queued has no time to spare.
        is_first_gap = error.code in ("missing_input", "stale_input") and not self.outage
        self._retry_s = tick.now_s + (0.0 if is_first_gap else _RETRY_AFTER_S)
        if error.code == "bad_input":  # such as a torn frame, and the next may be whole
            return self._reject(f"the node refused: {problem}", tick)
        if not error.retryable and error.code not in _PASSING_CODES:
            self.note_answer()
            raise Fault(f"the node refused: {problem}", needs_resume=error.code == "forbidden")
        if error.code == "timeout":
            problem += "; a slow policy needs a higher --max-age-s"
        if not self.outage and error.code not in _PASSING_CODES:
            self._note(tick, "outage", problem)
        self.outage = problem

    def _reject(self, problem: str, tick: Tick) -> None:
        self.note_answer()
        self._report.rejected_chunks += 1
        self._rejections += 1
        self._note(tick, "rejected", problem)
        if self._rejections >= MAX_REJECTIONS:
            raise Fault(f"{MAX_REJECTIONS} times in a row, {problem}")

    def _played(self, queued: QueuedChunk) -> Played:
        row = self.player.cursor(queued)
        model, calibrated = self.binding.space.at(queued.chunk.actions, row), queued.space.at(self._calibrated, row)
        return Played(
            task=self.task,
            row=row,
            observed_s=queued.observed_s,
            model=named(self.binding.meta.joints, model),
            calibrated=named(self._limits.joints, calibrated),
        )

    def _note(self, tick: Tick, kind: EventKind, text: str) -> None:
        tick.events.append(Event(kind, text, self.name))
