"""The one control loop. It owns the clock, the driver and the bus, and leaves every decision to the pilot."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.binding import Arm, Body, units_differ
from nori_bus.robot.config.profile import Profile, load_profile, shipped_profiles
from nori_bus.robot.control.limits import Limits, Values
from nori_bus.robot.control.pilot import Pilot
from nori_bus.robot.control.tick import Arrival, Observer, Tick
from nori_bus.robot.driver import Driver
from nori_bus.robot.sources.nodes import NODE_TROUBLE, Nodes
from nori_bus.robot.sources.player import Playback, Request
from nori_bus.wire.images import Image, shrunk

_REPORT_EVERY_S = 1.0
_FIRST_CALL_TIMEOUT_S = 120.0
_FIRST_INPUTS_WITHIN_S = 3.0


def limits_for(driver: Driver, profile: Profile | None) -> Limits:
    """For a connected driver."""
    profile = profile or (load_profile(driver.profile) if driver.profile else None)
    if not driver.joints:
        raise BusError("bad_setting", "the driver names no joints")
    if profile is None and driver.is_real:
        raise BusError(
            "bad_setting",
            f"real hardware does not move without limits: give --profile a file that covers {listing(driver.joints)}, "
            f"or one of {listing(shipped_profiles())}",
        )
    if profile and units_differ(profile.units, driver.units):
        raise BusError("bad_setting", printable(f"the profile is in {profile.units}, and the robot in {driver.units}"))
    return Limits.of(profile, driver.joints, driver.velocity_joints)


class Loop:
    """Each of `watch`, `play` and `move` waits for the next tick, and runs it."""

    def __init__(
        self,
        driver: Driver,
        nodes: Nodes,
        limits: Limits,
        arms: Sequence[Arm],
        playback: Playback,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.driver, self.nodes, self.clock = driver, nodes, clock
        self.observers: list[Observer] = []
        self.episode = 0
        self.max_side_px: int | None = None
        self.save: str | None = None  # goes to the observers with the next tick
        reading = driver.observe()
        units = driver.units or limits.units
        body = Body(joints=driver.joints, state_names=list(reading.state), cameras=driver.cameras, units=units)
        self.pilot = Pilot(body, limits, arms, playback, nodes.latch)
        self._sleep = sleep
        self._last: Tick | None = None
        self._due_s = self._report_due_s = -math.inf

    def watch(self) -> Tick:
        """Publish what the robot senses, and send it nothing."""
        self.pilot.watch(tick := self._sense())
        return self._finish(tick)

    def play(self) -> Tick:
        tick = self._sense()
        replies = self.nodes.replies()
        self.pilot.play(tick, replies, self.nodes.meta)
        return self._finish(tick)

    def move(self, pose: Values | None) -> Tick:
        """Slowly towards a pose; with none, hold."""
        tick = self._sense()
        self.nodes.replies()
        self.pilot.move(tick, pose)
        return self._finish(tick)

    def halt(self, reason: str) -> None:
        """A last hold, from the last reading: it zeroes velocities even if the driver can no longer observe."""
        if self._last and self._last.sent:
            tick = Tick(self.clock(), self._last.sensed_s, self._last.reading, self.episode, save=reason)
            self.pilot.halt(tick)
            try:
                self.driver.hold(tick.sent)
            finally:
                self._notify(tick)

    def preview(self, session_name: str, is_cancelled: Callable[[], bool] = lambda: False) -> tuple[Tick, Arrival]:
        """One chunk, which is not played. A missing camera, or any other misfit, shows before the robot moves."""
        session, started_s = self.pilot.sessions[session_name], self.clock()
        while True:
            tick, reply = self.watch(), None
            self.nodes.send(ask := session.ask_for(Request(tick.now_s, 0.0, None), _FIRST_CALL_TIMEOUT_S))
            while reply is None:
                if is_cancelled():
                    raise BusError("cancelled", "interrupted before the first chunk")
                self.watch()
                reply = dict(self.nodes.replies()).get(ask)
            if isinstance(reply, BusError):
                patience_s = _FIRST_CALL_TIMEOUT_S if reply.code in NODE_TROUBLE else _FIRST_INPUTS_WITHIN_S
                if not reply.retryable or self.clock() - started_s > patience_s:
                    raise reply
            elif session.binding.fits(reply.meta):
                return tick, session.check(reply)
            else:
                self.pilot.bind(reply.meta)  # the node was restarted with another policy, and nothing has moved yet

    def _sense(self) -> Tick:
        period_s = 1 / self.pilot.playback.rate_hz
        self._sleep(max(0.0, self._due_s - self.clock()))
        sensed_s = self.clock()
        # On a fixed grid, so that the rate does not drift; ticks that were missed are not made up.
        self._due_s = (self._due_s if sensed_s - self._due_s < period_s / 2 else sensed_s) + period_s
        reading = self.driver.observe()
        save, self.save = self.save, None
        return Tick(self.clock(), sensed_s, reading, self.episode, save=save)

    def _finish(self, tick: Tick) -> Tick:
        self._last = tick
        if tick.sent:  # first, so that encoding frames adds nothing to an action's age
            (self.driver.apply if tick.motion in ("playing", "returning") else self.driver.hold)(tick.sent)
        self._publish_senses(tick)
        for ask in tick.asks:
            self.nodes.send(ask)
        self._publish_doings(tick)
        self._notify(tick)
        return tick

    def _notify(self, tick: Tick) -> None:
        for observer in self.observers:
            observer(tick)

    def _publish_senses(self, tick: Tick) -> None:
        bus, reading = self.nodes.bus, tick.reading
        bus.publish_state(reading.state, captured_s=tick.sensed_s)
        for session in self.pilot.sessions.values():
            if (binding := session.binding).state_topic != "state":
                bus.publish_state(binding.to_policy(reading.state), topic=binding.state_topic, captured_s=tick.sensed_s)
        frames = {}
        for camera, image in reading.images.items():
            frames[camera] = Image.of(image if self.max_side_px is None else shrunk(image, self.max_side_px))
            bus.publish_image(camera, frames[camera], captured_s=reading.captured_s.get(camera, tick.sensed_s))
        tick.reading = replace(reading, images=frames)  # so that no observer encodes them again

    def _publish_doings(self, tick: Tick) -> None:
        bus, pilot = self.nodes.bus, self.pilot
        if tick.sent:
            bus.publish("actions", tick.sent, captured_s=tick.now_s)
            status = {
                "motion": tick.motion,
                "episode": tick.episode,
                "age_s": max((tick.now_s - played.observed_s for played in tick.played.values()), default=None),
                "max_age_s": pilot.playback.max_age_s,
            }
            bus.publish("motion", status, captured_s=tick.now_s)
        for event in tick.events:
            bus.publish("events", vars(event), captured_s=tick.now_s)
        if tick.now_s >= self._report_due_s:
            self._report_due_s = tick.now_s + _REPORT_EVERY_S
            bus.publish("player", {"motion": tick.motion, **pilot.report.as_data()}, captured_s=tick.now_s)
