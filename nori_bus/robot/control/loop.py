"""The one control loop. Each tick reads the driver, asks a source for targets, guards them, and sends them.

A glitch holds the robot for a tick, and glitches that go on are a fault. A stop is confirmed only once the driver
has taken a hold.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nori_bus.client.latch import Latch
from nori_bus.errors import BusError, printable
from nori_bus.robot.control.guard import Guard
from nori_bus.robot.control.hardware import Hardware
from nori_bus.robot.control.limits import Limits, Values, named
from nori_bus.robot.control.report import Report
from nori_bus.robot.control.source import HOLD, ActionSource, Fault, Glitch, Glitches, Targets
from nori_bus.robot.control.thresholds import Thresholds
from nori_bus.robot.control.tick import Event, Listener, Mark, Tick
from nori_bus.robot.driver import Reading, space_of

_LONGEST_STEP_S = 0.1  # after a stall, motion goes on from where it was and does not catch up
_SLOWEST_TICK_S = 2.0
_SHORTEST_SUSPEND_S = 0.1
_RESET_TRIES = 3
_LAST_HOLD_TRIES = 3


class Loop:
    """`watch` and `follow` each wait for the next tick, and run it. `sources` hear of every tick."""

    def __init__(
        self,
        hardware: Hardware,
        limits: Limits,
        latch: Latch,
        sources: Sequence[ActionSource],
        listeners: Sequence[Listener],
        report: Report,
        *,
        rate_hz: float,
        longest_pause_s: float,
    ) -> None:
        self.driver, self.clock = hardware.driver, hardware.clock
        self.limits, self.latch, self.report, self.listeners = limits, latch, report, list(listeners)
        self.episode = 0
        self.save: str | None = None  # goes to the listeners with the next tick
        self.marks: list[Mark] = []  # and so do these
        self.latches_faults = True  # otherwise `reset` ends one, unless it needs a resume
        self.start_pose: Values | None = None  # the first command
        self.is_stopped = self._has_unlatched_fault = self._is_guard_stopped = self._was_moving = False
        self._hardware, self.sources = hardware, list(sources)
        self._period_s, self._longest_pause_s = 1 / rate_hz, max(longest_pause_s, _SLOWEST_TICK_S)
        self._rate_hz, self._units, self._space = rate_hz, self.driver.units or limits.units, space_of(self.driver)
        self._glitches, self._thresholds = Glitches(), Thresholds(limits, hardware.reading.state)
        self._was_driven = False  # the last command was a policy's or a person's, and no return to a pose
        self._guard: Guard | None = None
        self._send_glitch: str | None = None
        self._followed_s: float | None = None
        self._due_s = -math.inf
        hardware.watchdog.on_hang = self._on_hang

    @property
    def command(self) -> Values | None:
        return self._guard.command if self._guard else None

    def watch(self) -> Tick:
        """Sense, and send the robot nothing. It is for before the start."""
        tick = self._begin()
        if tick.glitch:
            tick.events.append(Event("glitch", tick.glitch))
        self.latch.confirm(tick.stop)
        return self._notify(tick)

    def follow(self, source: ActionSource) -> Tick:
        tick, targets = self._begin(), None
        pause, elapsed_s = self._why_paused(tick), self._elapsed_s(tick)
        problem = None if tick.glitch else self._sense(tick, elapsed_s)
        try:
            if not self.is_stopped and (problem := pause or problem):
                raise Fault(problem)
            targets = None if self.is_stopped else self._targets(source, tick, elapsed_s)
        except Fault as fault:
            self._fault(fault, tick)
        tick.by = source.by if targets else "none"
        self._send(tick, targets, elapsed_s)
        return self._notify(tick)

    def stand_still(self) -> None:
        """Until the robot has braked and the driver has taken a hold, or until a stop."""
        while self.follow(HOLD).motion != "stopped" and (self._was_moving or self._send_glitch):
            pass

    def restart(self) -> None:
        for source in self.sources:
            source.restart()

    def reset(self) -> bool | None:
        """Between episodes. Whether the driver put the robot somewhere new; None, with a stop, if it could not."""
        self.restart()
        if self._has_unlatched_fault:
            self.is_stopped = self._has_unlatched_fault = False
        for tries_left in reversed(range(_RESET_TRIES)):
            if self.driver.is_real:  # it may move the robot, and no velocity may stand while it is busy
                self.stand_still()
                if self.is_stopped:
                    return None
            try:
                has_moved = self._hardware.reset()
            except Glitch as glitch:
                self._followed_s = None
                if not tries_left:
                    self._fault_between_ticks(str(glitch))
                elif not self.driver.is_real:
                    self.follow(HOLD)
            else:
                self._guard, self._followed_s = None if has_moved else self._guard, None
                return has_moved
        return None

    def halt(self, reason: str) -> None:
        """A last hold, which zeroes velocities. It is not latched, which would also hold the next run."""
        if self.start_pose is None:
            return
        self.is_stopped, (tick := self._repeat()).save = True, reason
        for _ in range(_LAST_HOLD_TRIES):
            self._send(tick, None, 1e-6)
            if not self._send_glitch:
                break
            self.clock.sleep(self._period_s)
        self._notify(tick)

    def _begin(self) -> Tick:
        self.clock.sleep(max(0.0, self._due_s - self.clock()))
        began_s = self.clock()
        # On a fixed grid, so that the rate does not drift; ticks that were missed are not made up.
        self._due_s = (self._due_s if began_s - self._due_s < self._period_s / 2 else began_s) + self._period_s
        try:
            tick = self._new_tick(self._hardware.observe())
        except Glitch as glitch:
            (tick := self._repeat()).glitch = str(glitch)
        tick.save, self.save = self.save, None
        self._obey(tick)
        for source in self.sources:
            source.listen(tick)
        return tick

    def _repeat(self) -> Tick:
        """A tick with the last reading, which is no newer for it."""
        return self._new_tick(replace(self._hardware.reading, images={}, depths={}, success=None))

    def _new_tick(self, reading: Reading) -> Tick:
        tick = Tick(self.clock(), self._hardware.sensed_s, reading, self.episode, self._units)
        tick.rate_hz, tick.robot_type = self._rate_hz, self.driver.robot_type
        tick.space = self._space
        tick.marks, self.marks = self.marks, []
        return tick

    def _obey(self, tick: Tick) -> None:
        stop = tick.stop = self.latch.stop
        is_stopped = stop is not None or self._has_unlatched_fault
        if stop and not self.is_stopped:
            self.restart()
            text = f"stopped by {printable(stop.by)}" + (f": {printable(stop.reason)}" if stop.reason else "")
            tick.events.append(Event("stop", text))
            tick.save = tick.save or text
        elif self.is_stopped and not is_stopped:
            tick.events.append(Event("resume", "resumed"))
        self.is_stopped = is_stopped

    def _why_paused(self, tick: Tick) -> str | None:
        suspended_s = self.clock.suspended_s()
        if suspended_s > _SHORTEST_SUSPEND_S and self.start_pose is not None:
            return f"the computer was suspended for {suspended_s:.1f} s, so what was queued has expired"
        paused_s = 0.0 if self._followed_s is None or tick.has("resume") else tick.now_s - self._followed_s
        return f"the robot's own loop was paused for {paused_s:.1f} s" if paused_s > self._longest_pause_s else None

    def _elapsed_s(self, tick: Tick) -> float:
        elapsed_s = self._period_s if self._followed_s is None else tick.now_s - self._followed_s
        self._followed_s = tick.now_s
        self.report.ticks += 1
        self.report.late_ticks += elapsed_s > 1.5 * self._period_s
        return min(max(elapsed_s, 1e-6), max(_LONGEST_STEP_S, 2 * self._period_s))

    def _sense(self, tick: Tick, elapsed_s: float) -> str | None:
        measured = self.limits.measure(tick.reading.state)
        try:
            self._guard = self._guard or Guard(self.limits, measured)
        except BusError as error:
            if self.start_pose is None and self._glitches.have_lasted(self.report.ticks, tick.now_s):
                raise
            tick.glitch = error.message
            return None
        self.start_pose = self._guard.command if self.start_pose is None else self.start_pose
        crossed = self._thresholds.why_stop(tick.reading.state, tick.now_s, is_playing=self._was_driven)
        return self._guard.sense(measured, elapsed_s) or crossed

    def _targets(self, source: ActionSource, tick: Tick, elapsed_s: float) -> Targets | None:
        try:
            if problem := tick.glitch or self._send_glitch:
                raise Glitch(problem)
            if self._hardware.watchdog.is_rescuing:
                raise Glitch("the driver has not returned from the hold that was sent while it hung")
            assert self._guard
            if not self._guard.doubt:
                return source.targets(tick, self._guard.command, elapsed_s)
            self.restart()  # what is on its way may have been planned from this reading
            tick.events.append(Event("glitch", f"{self._guard.doubt}: holding"))
        except Fault:
            tick.is_policys_fault = True
            raise
        except Glitch as glitch:
            if self._glitches.have_lasted(self.report.ticks, tick.now_s):
                raise Fault(str(glitch)) from None
            self.report.glitches += 1
            tick.events.append(Event("glitch", f"{glitch}; holding, and trying again"))
        return None

    def _fault(self, fault: Fault, tick: Tick) -> None:
        self.report.faults += 1
        if self.latches_faults or fault.needs_resume:
            self.latch.stop_here(str(fault)[:1000])
        else:
            self._has_unlatched_fault = True
        self.restart()
        self._glitches.forget()
        self.is_stopped, tick.stop, tick.save = True, self.latch.stop, str(fault)
        tick.events.append(Event("fault", str(fault)))

    def _fault_between_ticks(self, problem: str) -> None:
        (tick := self._repeat()).motion = "stopped"
        self._fault(Fault(problem, needs_resume=True), tick)
        self._notify(tick)

    def _on_hang(self, problem: str) -> None:
        """On the watchdog's thread, while ours is in the driver. So a resume during the hang is a fault again."""
        stop = self.latch.stop
        if self.start_pose is not None and not (stop and self.is_stopped):
            self._fault_between_ticks(problem)

    def _send(self, tick: Tick, targets: Targets | None, elapsed_s: float) -> None:
        tick.motion = "stopped" if self.is_stopped else targets.motion if targets else "holding"
        self._was_driven = tick.by != "none"
        if (guard := self._guard) is None:  # there is no reading yet to start from
            return self.latch.confirm(tick.stop)
        if self.is_stopped:
            if not self._is_guard_stopped:
                guard.stop(was_moving=self._was_moving)
            guard.step_stopped(elapsed_s)
        else:
            values, is_slow, _ = targets or Targets(np.full(len(guard.command), np.nan), False, "holding")
            self.report.clamps += guard.step(values, np.asarray(is_slow), elapsed_s)
        self._is_guard_stopped = self.is_stopped
        self._was_moving = targets is not None or (guard.is_braking and not self.is_stopped)
        tick.sent = named(self.limits.joints, guard.output)
        try:
            tick.sent, self._send_glitch = self._hardware.send(tick.sent, is_hold=not self._was_moving), None
        except Glitch as glitch:
            self._send_glitch = str(glitch)
            guard.stop(was_moving=False)  # steps that do not arrive must not add up to a jump
            if self.is_stopped:
                tick.events.append(Event("glitch", f"{glitch}; the motors may not be held"))
            self.latch.confirm(None)
        else:
            self.latch.confirm(tick.stop)

    def _notify(self, tick: Tick) -> Tick:
        for listener in self.listeners:
            listener(tick)
        return tick
