"""Builds a robot from its settings and runs it: check everything, move only then, and say what became of the torque."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nori_bus.client.client import Client
from nori_bus.errors import BusError, listing, printable
from nori_bus.readiness import announce
from nori_bus.robot.config.binding import Arm, Body, units_differ
from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import Profile, load_profile, shipped_profiles
from nori_bus.robot.config.settings import Settings, parse_arms
from nori_bus.robot.control.limits import Limits
from nori_bus.robot.control.loop import Clock, Loop
from nori_bus.robot.control.report import EventLog, Report
from nori_bus.robot.control.tick import Listener, Tick
from nori_bus.robot.driver import Driver, build_driver
from nori_bus.robot.operator import preview
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.episodes import Episodes
from nori_bus.robot.sources.nodes import Nodes
from nori_bus.robot.sources.player import Playback
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.robot.topics import RobotTopics
from nori_bus.terminal import has_terminal
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)


class Robot(NamedTuple):
    loop: Loop
    policy: PolicySource

    def play(self) -> Tick:
        return self.loop.follow(self.policy)


def build(
    driver: Driver,
    limits: Limits,
    nodes: Nodes,
    meta: Meta,
    arms: Sequence[Arm],
    playback: Playback,
    *,
    listeners: Sequence[Listener] = (),
    max_side_px: int | None = None,
    clock: Clock | None = None,
) -> Robot:
    """For a connected driver and a ready node. It raises if the policy does not fit the robot."""
    state_names, units, report = list(driver.observe().state), driver.units or limits.units, Report()
    body = Body(joints=driver.joints, state_names=state_names, cameras=driver.cameras, units=units)
    policy = PolicySource(nodes, body, limits, arms, playback, report)
    policy.bind(meta)
    listeners = [RobotTopics(policy, max_side_px), *listeners]
    return Robot(
        Loop(driver, limits, nodes.latch, [policy], listeners, report, playback.rate_hz, clock or Clock()), policy
    )


def dry_run(settings: Settings, playback: Playback) -> list[dict[str, Any]]:
    with _opened(settings, playback) as (robot, console, _):
        return preview.dry_run(*robot, console)


def run(settings: Settings, playback: Playback) -> dict[str, Any]:
    """Returns the final report."""
    with _opened(settings, playback) as ((loop, policy), console, torque):
        preview.check_before_motion(loop, policy, console)
        needs_a_go = loop.driver.is_real and not settings.start
        if is_held := settings.held or (needs_a_go and not has_terminal()):
            loop.latch.stop_here("started with --held" if settings.held else "started without --start or a terminal")
        episodes = Episodes(loop, policy, console, waits_for_enter=needs_a_go and not is_held)
        log.info("the robot is ready")
        announce("ready")
        torque.may_be_released = episodes.run(settings.episodes, settings.episode_s)
    successes = sum(outcome.success is True for outcome in episodes.outcomes)
    return {"episodes": len(episodes.outcomes), "successes": successes, **loop.report.as_data()}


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


@dataclass
class _Torque:
    may_be_released: bool = False


@contextmanager
def _connected(driver: Driver) -> Iterator[_Torque]:
    torque, is_connected = _Torque(), False
    try:
        driver.connect()
        is_connected = True
        yield torque
    finally:
        driver.close(release_torque=torque.may_be_released)
        if is_connected and driver.is_real and torque.may_be_released:
            log.info("the robot is at rest, and torque is released")
        elif is_connected and driver.is_real:
            log.warning("torque is left on: support the arm before you cut its power")


@contextmanager
def _opened(settings: Settings, playback: Playback) -> Iterator[tuple[Robot, Console, _Torque]]:
    profile = load_profile(settings.profile) if settings.profile is not None else None
    calibration = load_calibration(settings.calibration) if settings.calibration else None
    arms = parse_arms(settings.arms, settings.task, settings.joints, settings.cameras, calibration)
    driver = build_driver(settings.driver, settings.driver_settings, settings.flags)
    with ExitStack() as stack:
        clients = [
            stack.enter_context(Client(address, settings.keys, settings.robot, insecure=settings.insecure))
            for address in settings.addresses
        ]
        listeners: list[Listener] = [EventLog("`nori-bus resume`" + (" or Enter" if has_terminal() else ""))]
        if settings.flight_recorder:
            from nori_bus.recording.flight import FlightRecorder

            listeners.append(stack.enter_context(closing(FlightRecorder(settings.flight_recorder, clients[0].robot))))
        torque = stack.enter_context(_connected(driver))
        limits, playback = limits_for(driver, profile), replace(playback, rate_hz=settings.rate_hz or driver.rate_hz)
        nodes = stack.enter_context(closing(Nodes(clients)))
        console = stack.enter_context(Console().attached(nodes.latch))
        meta = nodes.wait_ready(settings.wait_s, lambda: bool(console.exit_signal))
        robot = build(
            driver, limits, nodes, meta, arms, playback, listeners=listeners, max_side_px=settings.max_side_px
        )
        yield robot, console, torque
