"""The one control loop. Each tick reads the driver, asks a source for targets, guards them, and sends them."""

import math
import time
from collections.abc import Sequence

import numpy as np

from nori_bus.client.latch import Latch
from nori_bus.errors import printable
from nori_bus.robot.control.guard import Guard
from nori_bus.robot.control.limits import Limits, named
from nori_bus.robot.control.report import Report
from nori_bus.robot.control.source import ActionSource, Fault, Targets
from nori_bus.robot.control.tick import Event, Listener, Tick
from nori_bus.robot.driver import Driver

_LONGEST_STEP_S = 0.1  # after a stall, motion goes on from where it was and does not catch up


class Clock:
    def __call__(self) -> float:
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)


class Loop:
    """`watch` and `follow` each wait for the next tick, and run it. `sources` hear of every tick."""

    def __init__(
        self,
        driver: Driver,
        limits: Limits,
        latch: Latch,
        sources: Sequence[ActionSource],
        listeners: Sequence[Listener],
        report: Report,
        rate_hz: float,
        clock: Clock,
    ) -> None:
        self.driver, self.limits, self.latch, self.report, self.clock = driver, limits, latch, report, clock
        self.listeners = list(listeners)
        self.episode = 0
        self.save: str | None = None  # goes to the listeners with the next tick
        self.is_stopped = self._was_moving = False
        self._sources, self._period_s = sources, 1 / rate_hz
        self._guard: Guard | None = None
        self._last: Tick | None = None
        self._followed_s: float | None = None
        self._due_s = -math.inf

    def watch(self) -> Tick:
        """Sense, and send the robot nothing."""
        return self._finish(self._begin())

    def follow(self, source: ActionSource) -> Tick:
        tick, targets = self._begin(), None
        elapsed_s, measured = self._elapsed_s(tick), self.limits.measure(tick.reading.state)
        guard = self._guard = self._guard or Guard(self.limits, measured)
        try:
            if not self.is_stopped and (problem := guard.fault(measured, elapsed_s)):
                guard.freeze(measured)
                raise Fault(problem)
            targets = None if self.is_stopped else source.targets(tick, guard.command, elapsed_s)
        except Fault as fault:
            self._fault(str(fault), tick)
        self._command(tick, guard, targets, elapsed_s)
        return self._finish(tick)

    def restart(self, *, has_moved: bool = False) -> None:
        """`has_moved`: the robot was put somewhere new, as a simulator is by a reset."""
        for source in self._sources:
            source.restart()
        if has_moved:
            self._guard = None

    def halt(self, reason: str) -> None:
        """A last hold, from the last reading: it zeroes velocities even if the driver can no longer observe.

        It is not latched, which would also hold the next run.
        """
        if self._last and self._last.sent:
            tick = Tick(self.clock(), self._last.sensed_s, self._last.reading, self.episode, save=reason)
            self.is_stopped = True
            self._command(tick, self._guard or Guard(self.limits, self.limits.measure(tick.reading.state)), None, 1e-6)
            self._finish(tick)

    def _begin(self) -> Tick:
        self.clock.sleep(max(0.0, self._due_s - self.clock()))
        sensed_s = self.clock()
        # On a fixed grid, so that the rate does not drift; ticks that were missed are not made up.
        self._due_s = (self._due_s if sensed_s - self._due_s < self._period_s / 2 else sensed_s) + self._period_s
        reading = self.driver.observe()
        tick, self.save = Tick(self.clock(), sensed_s, reading, self.episode, save=self.save), None
        self._obey(tick)
        for source in self._sources:
            source.listen(tick)
        return tick

    def _obey(self, tick: Tick) -> None:
        stop = self.latch.stop
        if stop and not self.is_stopped:
            self.restart()
            text = f"stopped by {printable(stop.by)}" + (f": {printable(stop.reason)}" if stop.reason else "")
            tick.events.append(Event("stop", text))
            tick.save = tick.save or text
        elif self.is_stopped and not stop:
            tick.events.append(Event("resume", "resumed"))
        self.is_stopped = stop is not None

    def _elapsed_s(self, tick: Tick) -> float:
        elapsed_s = self._period_s if self._followed_s is None else tick.now_s - self._followed_s
        self._followed_s = tick.now_s
        self.report.ticks += 1
        self.report.late_ticks += elapsed_s > 1.5 * self._period_s
        return min(max(elapsed_s, 1e-6), max(_LONGEST_STEP_S, 2 * self._period_s))

    def _fault(self, problem: str, tick: Tick) -> None:
        self.report.faults += 1
        self.latch.stop_here(problem[:1000])
        self.restart()
        self.is_stopped, tick.save = True, problem
        tick.events.append(Event("fault", problem))

    def _command(self, tick: Tick, guard: Guard, targets: Targets | None, elapsed_s: float) -> None:
        if self.is_stopped and self._was_moving:
            guard.freeze(self.limits.measure(tick.reading.state))
        self._was_moving = targets is not None
        held = Targets(np.full(len(guard.command), np.nan), False, "stopped" if self.is_stopped else "holding")
        values, is_slow, tick.motion = targets or held
        command, clamps = guard.step(values, np.broadcast_to(is_slow, values.shape), elapsed_s)
        self.report.clamps += clamps
        tick.sent = named(self.limits.joints, command)

    def _finish(self, tick: Tick) -> Tick:
        self._last = tick
        if tick.sent:  # first, so that what the listeners do adds nothing to an action's age
            (self.driver.apply if self._was_moving else self.driver.hold)(tick.sent)
        for listener in self.listeners:
            listener(tick)
        return tick
