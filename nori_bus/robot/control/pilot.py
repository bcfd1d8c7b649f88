"""Every decision of one tick: orders, replies, each session's target, then the guard. No socket, no clock."""

from collections.abc import Iterable, Sequence

import numpy as np

from nori_bus.client.latch import Latch
from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.binding import Arm, Binding, Body
from nori_bus.robot.control.guard import Guard
from nori_bus.robot.control.limits import Limits, Mask, Values
from nori_bus.robot.control.report import Report
from nori_bus.robot.control.tick import Ask, Event, Tick
from nori_bus.robot.driver import Reading
from nori_bus.robot.sources.player import Playback
from nori_bus.robot.sources.session import Fault, Session, named
from nori_bus.wire.messages import Chunk
from nori_bus.wire.meta import Meta

Reply = tuple[Ask, Chunk | BusError]

_LONGEST_STEP_S = 0.1  # after a stall, motion goes on from where it was and does not catch up


class Pilot:
    def __init__(self, body: Body, limits: Limits, arms: Sequence[Arm], playback: Playback, latch: Latch) -> None:
        self.limits, self.latch, self.playback = limits, latch, playback
        self.report = Report()
        self.sessions = {arm.name: Session(arm, playback, self.report) for arm in arms}
        self.is_stopped = False
        self._body = body
        self._guard: Guard | None = None
        self._task = latch.task  # one from before this run does not overrule the task that it was started with
        self._may_rebind = self._was_moving = False
        self._last_s: float | None = None
        for session in self.sessions.values():
            session.task = session.task or (latch.task.text if latch.task else "")

    @property
    def is_cut_off(self) -> bool:
        return any(session.outage for session in self.sessions.values())

    def bind(self, meta: Meta) -> None:
        """Take on a policy, or refuse it whole."""
        bindings = [Binding(meta, self._body, session.arm) for session in self.sessions.values()]
        columns = [column for binding in bindings for column in binding.columns]
        if shared := sorted({self.limits.joints[column] for column in columns if columns.count(column) > 1}):
            raise BusError("bad_setting", f"two arms cannot both drive {listing(shared)}")
        for session, binding in zip(self.sessions.values(), bindings, strict=True):
            session.bind(binding, self.limits)

    def set_task(self, text: str) -> None:
        """`left: fold it` is for the arm named left, if there is one. Anything else is for all."""
        name, colon, rest = text.partition(":")
        is_for_one = bool(colon and name) and name in self.sessions
        for session in [self.sessions[name]] if is_for_one else self.sessions.values():
            session.task = rest.strip() if is_for_one else text
            session.restart()

    def restart(self, *, has_moved: bool = False) -> None:
        """`has_moved`: the robot was put somewhere new, as a simulator is by a reset."""
        for session in self.sessions.values():
            session.restart()
        if has_moved:
            self._guard = None

    def measure(self, reading: Reading) -> Values:
        return np.array([reading.state.get(joint, np.nan) for joint in self.limits.joints], np.float64)

    def watch(self, tick: Tick) -> None:
        """A tick in which nothing is sent."""
        stop, task = self.latch.stop, self.latch.task
        if task and task != self._task:
            self._task = task
            self.set_task(task.text)
            tick.events.append(Event("task", f"new task: {printable(task.text)}"))
        if stop and not self.is_stopped:
            self.restart()
            text = f"stopped by {printable(stop.by)}" + (f": {printable(stop.reason)}" if stop.reason else "")
            tick.events.append(Event("stop", text))
            tick.save = tick.save or text
        elif self.is_stopped and not stop:
            self._may_rebind = True
            tick.events.append(Event("resume", "resumed"))
        self.is_stopped = stop is not None

    def play(self, tick: Tick, replies: Iterable[Reply], meta: Meta | None) -> None:
        """Follow the policy. `meta` is that of the node in use, or None while there is none."""
        guard, elapsed_s = self._begin(tick)
        targets, is_slow = np.full(len(guard.command), np.nan), np.zeros(len(guard.command), bool)
        if not self.is_stopped:
            try:
                self._listen(tick, replies, meta, guard.command, elapsed_s)
            except Fault as fault:
                self._fault(str(fault), tick)
        for session in () if self.is_stopped else self.sessions.values():
            if (target := session.target(guard.command, tick)) is not None:
                targets[session.binding.columns] = target
                is_slow[session.binding.columns] = session.is_approaching
            if ask := session.ask(tick.now_s):
                tick.asks.append(ask)
        self.report.starved_ticks += any(session.is_starved for session in self.sessions.values())
        tick.motion = "playing" if tick.played else "holding"
        self._send(tick, guard, targets, is_slow, elapsed_s)

    def move(self, tick: Tick, pose: Values | None) -> None:
        """Head slowly for a pose, in which NaN holds a joint. With no pose, hold them all."""
        guard, elapsed_s = self._begin(tick)
        is_held = pose is None or self.is_stopped
        targets = np.full(len(guard.command), np.nan) if pose is None or is_held else pose
        tick.motion = "holding" if is_held else "returning"
        self._send(tick, guard, targets, np.ones(len(targets), bool), elapsed_s)

    def halt(self, tick: Tick) -> None:
        """Stop for good. It is not latched, which would also hold the next run."""
        self.is_stopped = True
        guard = self._guard or Guard(self.limits, self.measure(tick.reading))
        self._send(tick, guard, np.full(len(guard.command), np.nan), np.zeros(len(guard.command), bool), 1e-6)

    def _begin(self, tick: Tick) -> tuple[Guard, float]:
        period_s = 1 / self.playback.rate_hz
        elapsed_s = period_s if self._last_s is None else tick.now_s - self._last_s
        self.report.ticks += 1
        self.report.late_ticks += elapsed_s > 1.5 * period_s
        self._last_s, elapsed_s = tick.now_s, min(max(elapsed_s, 1e-6), max(_LONGEST_STEP_S, 2 * period_s))
        self.watch(tick)
        measured = self.measure(tick.reading)
        guard = self._guard = self._guard or Guard(self.limits, measured)
        if not self.is_stopped and (problem := guard.fault(measured, elapsed_s)):
            guard.freeze(measured)
            self._fault(problem, tick)
        return guard, elapsed_s

    def _listen(
        self, tick: Tick, replies: Iterable[Reply], meta: Meta | None, command: Values, elapsed_s: float
    ) -> None:
        if self._may_rebind and meta:  # a resume accepts whichever policy is there now, if it fits the robot
            try:
                self.bind(meta)
            except BusError as error:
                raise Fault(error.message) from None
            self.restart()
        self._may_rebind = False
        for session in self.sessions.values():
            session.advance(tick.now_s, elapsed_s)
        for ask, reply in replies:
            self.sessions[ask.session].receive(ask.request, reply, command, tick)
        for session in () if meta else self.sessions.values():
            session.miss_node(tick)

    def _fault(self, problem: str, tick: Tick) -> None:
        self.report.faults += 1
        self.latch.stop_here(problem[:1000])
        self.restart()
        self.is_stopped, tick.save = True, problem
        tick.events.append(Event("fault", problem))

    def _send(self, tick: Tick, guard: Guard, targets: Values, is_slow: Mask, elapsed_s: float) -> None:
        if self.is_stopped:
            tick.motion = "stopped"
            if self._was_moving:
                guard.freeze(self.measure(tick.reading))
        self._was_moving = tick.motion in ("playing", "returning")
        command, clamps = guard.step(targets, is_slow, elapsed_s)
        self.report.clamps += clamps
        tick.sent = named(self.limits.joints, command)
