"""The work of `nori-bus robot`: check everything, move only then, and say what became of the torque."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.calibration import Calibration
from nori_bus.robot.control.guard import why_unbelievable
from nori_bus.robot.control.loop import Loop
from nori_bus.robot.driver import Driver
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.episodes import Run
from nori_bus.robot.sources.session import named
from nori_bus.wire.topics import check_name

log = logging.getLogger(__name__)


@dataclass
class Torque:
    may_be_released: bool = False


@contextmanager
def connected(driver: Driver) -> Iterator[Torque]:
    torque, is_connected = Torque(), False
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


def parse_arms(
    names: Sequence[str],
    task: str,
    joints: Mapping[str, str],
    cameras: Mapping[str, str],
    calibration: Calibration | None,
) -> list[Arm]:
    """`names` are NAME or NAME=TASK. A map's key is for every arm, or for one as `left:wrist`."""
    tasks = {check_name(name, "arm"): own for name, _, own in (text.partition("=") for text in names)}
    if len(tasks) != len(names):
        raise BusError("bad_setting", f"an arm is given twice in {listing(names)}")
    for key in (*joints, *cameras):
        if ":" in key and key.partition(":")[0] not in tasks:
            raise BusError("bad_setting", f"{printable(key)} is for an arm that no --arm names; arms: {listing(tasks)}")

    def scoped(pairs: Mapping[str, str], arm: str) -> dict[str, str]:
        own = {key.removeprefix(f"{arm}:"): value for key, value in pairs.items() if key.startswith(f"{arm}:")}
        return {key: value for key, value in pairs.items() if ":" not in key} | own

    return [
        Arm(
            name=name,
            task=own_task or task,
            joints=scoped(joints, name),
            cameras=scoped(cameras, name),
            calibration=calibration,
        )
        for name, own_task in (tasks or {"": ""}).items()
    ]


def dry_run(loop: Loop, console: Console) -> list[dict[str, Any]]:
    """For each session, what would happen first."""
    results = []
    for name, session in loop.pilot.sessions.items():
        tick, arrival = loop.preview(name, lambda: bool(console.exit_signal))
        pose, rows, verdict = loop.pilot.measure(tick.reading), arrival.verdict.actions, str(arrival.verdict)
        if problem := why_unbelievable(loop.pilot.limits, pose):
            rows, verdict = None, f"the robot cannot start: {problem}"
        elif rows is not None and session.is_distant(rows[0], pose[session.binding.columns]):
            verdict += "; the first target would be approached slowly"
        results.append(
            {
                "arm": name,
                "pose": named(arrival.joints, pose[session.binding.columns]),
                "first_target": named(arrival.joints, arrival.calibrated[0]),
                "accepted": rows is not None,
                "verdict": verdict,
                "warnings": arrival.chunk.warnings,
            }
        )
    return results


def check_before_motion(loop: Loop, console: Console) -> None:
    """A stopped robot is refused a chunk, and a bad chunk is the guard's business: neither is a misfit."""
    try:
        dry_run(loop, console)
    except BusError as error:
        if error.code not in ("stopped", "cancelled", "bad_output"):
            raise


def summary(run: Run, loop: Loop) -> dict[str, Any]:
    successes = sum(outcome.success is True for outcome in run.outcomes)
    return {"episodes": len(run.outcomes), "successes": successes, **loop.pilot.report.as_data()}
