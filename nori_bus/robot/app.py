"""Builds a robot from its settings and runs it: check everything, move only then, and say what became of the torque."""

import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nori_bus.client.client import Client
from nori_bus.errors import BusError, listing, printable
from nori_bus.process.priority import realtime_priority
from nori_bus.process.readiness import announce
from nori_bus.process.signals import handling
from nori_bus.process.terminal import has_terminal
from nori_bus.robot.cameras import Cameras
from nori_bus.robot.config.binding import Arm, Body, units_differ
from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import Profile, drivers_profile, load_profile, shipped_profiles
from nori_bus.robot.config.settings import Settings, parse_arms
from nori_bus.robot.control.hardware import Hardware
from nori_bus.robot.control.limits import Limits
from nori_bus.robot.control.loop import Loop
from nori_bus.robot.control.report import EventLog, Report
from nori_bus.robot.control.source import Glitch
from nori_bus.robot.control.tick import Listener, Tick
from nori_bus.robot.controls import Controls
from nori_bus.robot.driver import Driver, build_driver, space_of
from nori_bus.robot.lockstep import LockstepClient, LockstepNodes, lockstep_clock
from nori_bus.robot.operator import preview
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.episodes import Episodes
from nori_bus.robot.operator.trials import Trials, blind
from nori_bus.robot.sources.nodes import Nodes
from nori_bus.robot.sources.player import Playback
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.robot.takeover.device import Device, connected
from nori_bus.robot.takeover.source import Takeover
from nori_bus.robot.teleoperator import build_teleoperator
from nori_bus.robot.topics import RobotTopics
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

_SWITCH_INTERVAL_S = 0.0005  # about a tick's own work: any less, and the other threads would break into it


class Robot(NamedTuple):
    loop: Loop
    policy: PolicySource

    def play(self) -> Tick:
        return self.loop.follow(self.policy)


def build(
    driver: Driver | Hardware,
    limits: Limits,
    nodes: Nodes,
    meta: Meta,
    arms: Sequence[Arm],
    playback: Playback,
    *,
    cameras: Cameras | None = None,
    listeners: Sequence[Listener] = (),
    recorders: Sequence[Listener] = (),
) -> Robot:
    """For a connected driver and a ready node. It raises if the policy does not fit the robot.

    `listeners` get each tick on the control thread. `recorders` get it later, on another, with its frames encoded.
    """
    hardware = driver if isinstance(driver, Hardware) else Hardware(driver)
    driver, cameras, report = hardware.driver, cameras or Cameras(), Report()
    state_names, units = list(hardware.first_reading().state), driver.units or limits.units
    body = Body(
        space=space_of(driver),
        state_names=state_names,
        cameras=driver.cameras,
        units=units,
        velocity_joints=driver.velocity_joints,
        kinematics=hardware.kinematics,
    )
    policy = PolicySource(nodes, cameras, body, limits, arms, playback, report)
    policy.bind(meta)
    listeners = [RobotTopics(policy, cameras, recorders), *listeners]
    timing = {"rate_hz": playback.rate_hz, "longest_pause_s": playback.resume_within_s}
    return Robot(Loop(hardware, limits, nodes.latch, [policy], listeners, report, **timing), policy)


def dry_run(settings: Settings, playback: Playback) -> list[dict[str, Any]]:
    with _opened(replace(settings, record=None), playback) as opened:
        return [
            result | ({"policy": name} if name else {})
            for name in _each_policy(opened.robot.policy, settings)
            for result in preview.dry_run(*opened.robot, opened.console)
        ]


def run(settings: Settings, playback: Playback) -> tuple[dict[str, Any], bool]:
    """The final report, and whether a fault cut the run or its recording short."""
    priority = realtime_priority if settings.realtime else nullcontext
    with priority():  # if it is not permitted, say so before the motors are powered
        pass
    with _opened(settings, playback) as ((loop, policy), console, torque, takeover, run_id, recorders):
        for _ in _each_policy(policy, settings):
            preview.check_before_motion(loop, policy, console)
        if settings.compare and not settings.record:
            log.warning("without --record, this comparison's results are lost unless `nori-bus record` is running")
        needs_a_go = loop.driver.is_real and not settings.start
        if is_held := settings.held or (needs_a_go and not has_terminal()):
            loop.latch.stop_here("started with --held" if settings.held else "started without --start or a terminal")
        episodes = Episodes(
            loop,
            policy,
            console,
            waits_for_enter=needs_a_go and not is_held,
            run=run_id,
            takeover=takeover,
            trials=Trials(settings.compare) if settings.compare else None,
            is_unattended=_is_unattended(loop.driver, settings),
        )
        log.info("the robot is ready")
        announce("ready")
        with _prompt_ticks(), priority():
            torque.may_be_released = episodes.run(settings.episodes, settings.episode_s)
    successes = sum(outcome.success is True for outcome in episodes.kept)
    has_failed = episodes.has_given_up or any(getattr(recorder, "problem", None) for recorder in recorders)
    report = {} if settings.compare else loop.report.as_data()  # its latencies could tell the policies apart
    return {"episodes": len(episodes.kept), "successes": successes, **report}, has_failed


def _each_policy(policy: PolicySource, settings: Settings) -> Iterator[str | None]:
    names: Sequence[str | None] = settings.compare
    for name in names or [None]:
        policy.start_episode(name)
        yield name


def limits_for(driver: Driver, profile: Profile | None) -> Limits:
    """For a connected driver."""
    profile = profile or (drivers_profile(driver.profile) if driver.profile else None)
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
    return Limits.of(profile, space_of(driver))


@dataclass
class _Torque:
    may_be_released: bool = False


def _is_unattended(driver: Driver, settings: Settings) -> bool:
    """A simulation that is to run so many episodes, or that sets up its own with no terminal to watch it."""
    runs_by_itself = type(driver).reset is not Driver.reset and not has_terminal()
    return not driver.is_real and not settings.held and (settings.episodes is not None or runs_by_itself)


@contextmanager
def _prompt_ticks() -> Iterator[None]:
    """A tick must not wait Python's 5 ms for a busy thread, nor for a collection that walks all that was imported."""
    before_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before_s)


@contextmanager
def _connected(hardware: Hardware) -> Iterator[_Torque]:
    torque, is_connected = _Torque(), False
    try:
        hardware.connect()
        is_connected = True
        yield torque
    finally:
        try:
            hardware.close(release_torque=torque.may_be_released)
        except Glitch as glitch:
            log.error("%s", glitch)
            torque.may_be_released = False
        torque.may_be_released &= hardware.driver.releases_torque
        if is_connected and hardware.driver.is_real and torque.may_be_released:
            log.info("the robot is at rest, and torque is released")
        elif is_connected and hardware.driver.is_real:
            log.warning("torque is left on: support the arm before you cut its power")


def _recorders(settings: Settings, bus: Client, outputs: ExitStack) -> list[Listener]:
    """Their modules need an extra. The first client's sender serves as the run's id."""
    recorders: list[Listener] = []
    if settings.flight_recorder:
        from nori_bus.recording.flight import FlightRecorder

        flight = FlightRecorder(settings.flight_recorder, bus.robot, bus.sender)
        recorders.append(outputs.enter_context(closing(flight)))
    if settings.record:
        from nori_bus.recording.run_recorder import RunRecorder

        recorders.append(outputs.enter_context(closing(RunRecorder(settings.record, bus.robot, bus.sender))))
    return recorders


class _Opened(NamedTuple):
    robot: Robot
    console: Console
    torque: _Torque
    takeover: Takeover | None
    run: str  # its id
    recorders: list[Listener]


@contextmanager
def _opened(settings: Settings, playback: Playback) -> Iterator[_Opened]:
    profile = load_profile(settings.profile) if settings.profile is not None else None
    calibration = load_calibration(settings.calibration) if settings.calibration else None
    arms = parse_arms(settings.arms, settings.task, settings.joints, settings.cameras, calibration)
    driver = build_driver(settings.driver, settings.driver_settings, settings.flags)
    teleop = settings.teleop
    teleoperator = build_teleoperator(teleop, settings.teleop_settings, settings.teleop_flags) if teleop else None
    clock = lockstep_clock(driver)
    client_type, nodes_type = (LockstepClient, LockstepNodes) if clock else (Client, Nodes)
    hardware, console = Hardware(driver, settings.driver_timeout_s, clock), Console()
    with ExitStack() as stack:
        clients = [
            stack.enter_context(client_type(address, settings.keys, settings.robot, insecure=settings.insecure))
            for address in settings.addresses
        ]
        outputs = stack.enter_context(ExitStack())  # what a hung driver must not keep from closing
        recorders = _recorders(settings, clients[0], outputs)
        stack.enter_context(hardware.watchdog.running(console.has_exit_signal, outputs.close))
        signals = stack.enter_context(ExitStack())  # taken after `connect`, which may prompt, and kept through `close`
        torque = stack.enter_context(_connected(hardware))
        limits, playback = limits_for(driver, profile), replace(playback, rate_hz=settings.rate_hz or driver.rate_hz)
        device = None
        if teleoperator:
            stack.enter_context(connected(teleoperator, driver))
            device = Device(teleoperator, driver, limits, hardware.clock)
            stack.enter_context(device.running(playback.rate_hz))
        nodes = outputs.enter_context(closing(nodes_type(clients)))
        driver.attach(controls := Controls(nodes.latch))
        signals.enter_context(console.attached(nodes.latch))
        outputs.callback(console.restore_terminal)
        cameras = Cameras(
            encoding=settings.encoding,
            quality=settings.quality,
            max_side_px=settings.max_side_px,
            frozen_after_s=playback.max_age_s if driver.is_real else None,
            is_frozen_a_fault=settings.frozen_camera == "fault",
        )
        if driver.cameras:
            log.info("%s", cameras)
        for name in settings.compare or [settings.policy or ""]:
            nodes.choose(name)
            meta = nodes.wait_ready(settings.wait_s, console.has_exit_signal)
        events: Listener = EventLog("`nori-bus resume`" + (" or Enter" if has_terminal() else ""))
        events = blind(events) if settings.compare else events
        robot = build(
            hardware, limits, nodes, meta, arms, playback, cameras=cameras, listeners=[events], recorders=recorders
        )
        robot.loop.listeners.append(controls)
        takeover = Takeover(device, robot.policy, limits, settings.takeover_key) if device else None
        if takeover:
            signals.enter_context(handling(lambda number: takeover.press(), "SIGUSR2"))
        yield _Opened(robot, console, torque, takeover, clients[0].sender, recorders)
