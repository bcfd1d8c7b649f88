"""The teleoperator as the tick sees it. Another thread talks to the device, so one that hangs is merely silent."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.binding import units_differ
from nori_bus.robot.control.guard import APPROACH_SPEED
from nori_bus.robot.control.limits import Limits, Mask, Values
from nori_bus.robot.driver import Driver, Reading
from nori_bus.robot.teleoperator import Teleoperator
from nori_bus.wire.matching import short_joint_name

log = logging.getLogger(__name__)

_LONGEST_STEP_S = 0.05  # after a stall, a leader goes on from where it was and does not catch up
_SHORTEST_PERIOD_S = 0.005
_CLOSE_WITHIN_S = 2.0


class Sample(NamedTuple):
    values: Values  # one for each of the robot's joints; NaN for those that the teleoperator does not drive
    asked_s: float


class Device:
    """For a connected teleoperator. It raises if that does not fit the robot."""

    def __init__(self, teleoperator: Teleoperator, driver: Driver, limits: Limits, clock: Callable[[], float]) -> None:
        self.teleoperator = teleoperator
        self._columns, self._limits, self._clock = _columns(teleoperator, driver.joints), limits, clock
        self.drives = np.isin(np.arange(len(driver.joints)), list(self._columns.values()))
        self._check_fit(driver.units or limits.units)

        # The tick writes these.
        self.reading: Reading | None = None
        self.is_wanted = False  # whether to read it
        self.goal: Values | None = None  # where a leader is to go; NaN keeps it as it is, and None lets it go limp
        # `step` writes these.
        self.sample: Sample | None = None
        self.held: Values | None = None  # where its motors were last sent, while they may be on
        self.presses = 0
        self.problem: str | None = None  # why the last step failed

        self._was_pressed = True  # a pedal that is down from the start was not pressed
        self._moved_s = -math.inf
        self._is_steady = False  # the last two readings agree

    def step(self) -> None:
        """One exchange with the device."""
        if (reading := self.reading) is None:
            return
        try:
            is_pressed = bool(self.teleoperator.is_pressed(reading))
            self.presses += is_pressed and not self._was_pressed
            self._was_pressed = is_pressed
            if (goal := self.goal) is None and self.held is not None:
                self.teleoperator.release()
                self.held = None
            pose = self._read(reading) if self.is_wanted else None
            if pose is not None and (goal := self.goal) is not None and not np.isnan(goal).all():
                self._move(pose, goal)
            self.problem = None
        except Exception as error:
            self.problem, self._moved_s = _cause(error), -math.inf

    @contextmanager
    def running(self, rate_hz: float) -> Iterator[None]:
        is_done = threading.Event()

        def run() -> None:
            while not is_done.wait(max(0.5 / rate_hz, _SHORTEST_PERIOD_S)):
                self.step()
            self.goal, self.is_wanted = None, False
            self.step()

        (thread := threading.Thread(target=run, name="nori-bus-teleop", daemon=True)).start()
        try:
            yield
        finally:
            is_done.set()
            thread.join(_CLOSE_WITHIN_S)

    def _read(self, reading: Reading) -> Values | None:
        asked_s = self._clock()
        if (given := self.teleoperator.read(reading)) is None:
            return None
        values = np.full(len(self.drives), np.nan)
        for name, column in self._columns.items():
            values[column] = float(given.get(name, math.nan))
            if not math.isfinite(values[column]):
                raise BusError("bad_input", f"it gave {given.get(name, 'nothing')} for {name}")
        before, self.sample = self.sample, Sample(values, asked_s)
        is_apart = (
            before is None or (np.abs(values - before.values) > self._limits.tolerance)[self._limits.is_arm].any()
        )
        self._is_steady = not is_apart
        return values

    def _move(self, pose: Values, goal: Values) -> None:
        """It sets off from where it is, also after a failure: it may have lost power, and fallen."""
        now_s, limits, held = self._clock(), self._limits, self.held
        if held is None or self._moved_s == -math.inf:
            if not self._is_steady:  # its motors would take it at full speed to a reading that is wild
                return
            held = pose
        else:
            step = APPROACH_SPEED * limits.max_speed * min(now_s - self._moved_s, _LONGEST_STEP_S)
            held = np.where(limits.is_velocity, pose, np.clip(goal, held - step, held + step))
        self.held, self._moved_s = held, now_s
        positions = {name: column for name, column in self._columns.items() if not limits.is_velocity[column]}
        self.teleoperator.move_to({name: float(held[column]) for name, column in positions.items()})

    def _check_fit(self, units: str | None) -> None:
        teleoperator, limits = self.teleoperator, self._limits

        def refuse(columns: Mask, why: str) -> None:
            if names := [joint for joint, is_bad in zip(limits.joints, columns & self.drives, strict=True) if is_bad]:
                raise BusError("bad_setting", f"the teleoperator cannot drive {listing(names)}: {why}")

        if teleoperator.is_relative and teleoperator.is_actuated:
            raise BusError("bad_setting", "a teleoperator that is relative has no pose, so it cannot be actuated")
        if teleoperator.is_relative or teleoperator.is_actuated:
            refuse(
                np.isinf(limits.max_speed), "its speed is a fraction of the profile's max_speed, so give a --profile"
            )
        for group in limits.space.groups:
            if not self.drives[group.columns].all():
                refuse(np.isin(np.arange(len(self.drives)), group.columns), "it gives only a part of a rotation")
        if not teleoperator.is_relative:
            refuse(limits.is_delta, "it gives positions, and the robot takes changes; use --teleop jog")
            if units_differ(teleoperator.units, units):
                problem = f"the teleoperator is in {teleoperator.units}, and the robot in {units}"
                raise BusError("bad_setting", printable(problem))


@contextmanager
def connected(teleoperator: Teleoperator, driver: Driver) -> Iterator[None]:
    try:
        try:
            teleoperator.connect(driver)
        except Exception as error:
            raise BusError("bad_setting", f"the teleoperator did not connect: {_cause(error)}") from error
        yield
    finally:
        closing = threading.Thread(target=_close, args=[teleoperator], daemon=True)  # it may hang
        closing.start()
        closing.join(_CLOSE_WITHIN_S)


def _close(teleoperator: Teleoperator) -> None:
    try:
        teleoperator.close()
    except Exception as error:
        log.error("the teleoperator did not close: %s", _cause(error))


def _columns(teleoperator: Teleoperator, joints: tuple[str, ...]) -> Mapping[str, int]:
    known = {short_joint_name(joint): column for column, joint in enumerate(joints)}
    if not teleoperator.joints:
        raise BusError("bad_setting", f"the teleoperator names no joints; the robot has {listing(joints)}")
    if unknown := [name for name in teleoperator.joints if short_joint_name(name) not in known]:
        raise BusError(
            "bad_setting", f"the teleoperator drives {listing(unknown)}, and the robot has only {listing(joints)}"
        )
    return {name: known[short_joint_name(name)] for name in teleoperator.joints}


def _cause(error: Exception) -> str:
    return printable(error.message if isinstance(error, BusError) else f"{type(error).__name__}: {error}")
