"""The driver as the loop sees it: each call is timed, and whatever goes wrong in one is a `Glitch` that says where."""

import math
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from nori_bus.client.inputs import to_state
from nori_bus.errors import BusError, printable
from nori_bus.robot.control.clock import Clock
from nori_bus.robot.control.limits import named
from nori_bus.robot.control.source import Glitch
from nori_bus.robot.control.watchdog import Watchdog, place
from nori_bus.robot.driver import Driver, Reading, space_of
from nori_bus.robot.kinematics import Kinematics, SharedKinematics, pose_state

_TIMEOUT_S = 1.0
_SIMULATOR_TIMEOUT_S = 5.0  # a step may render, or compile
_SLOW_CALL_TIMEOUT_S = 30.0
_TRIES = 3
_RETRY_AFTER_S = 0.1


class Hardware:
    def __init__(self, driver: Driver, timeout_s: float | None = None, clock: Clock | None = None) -> None:
        self.driver, self.clock = driver, clock or Clock()
        self.watchdog = Watchdog(self._zero_velocities)
        self.reading, self.sensed_s = Reading(state={}), -math.inf  # the last good one, and when it was asked for
        self._given_timeout_s = timeout_s
        self._targets: dict[str, float] = {}

    @cached_property
    def kinematics(self) -> Kinematics | None:
        """Once the driver is connected."""
        return SharedKinematics(self.driver.kinematics) if self.driver.kinematics else None

    @property
    def _timeout_s(self) -> float:
        return self._given_timeout_s or (_TIMEOUT_S if self.driver.is_real else _SIMULATOR_TIMEOUT_S)

    def connect(self) -> None:
        try:
            self._call("connect", _SLOW_CALL_TIMEOUT_S)
        except Glitch as glitch:
            raise _refusal(glitch) from None

    def first_reading(self) -> Reading:
        for _ in range(_TRIES - 1):
            with suppress(Glitch):
                return self.observe()
            self.clock.sleep(_RETRY_AFTER_S)
        try:
            return self.observe()
        except Glitch as glitch:
            raise _refusal(glitch) from None

    def observe(self) -> Reading:
        """A copy, but for the pixels: other threads read it while the driver fills its dicts again."""
        sensed_s = self.clock()
        given = self._call("observe", self._timeout_s)
        try:
            state = {name: float(value) for name, value in given.state.items()}
            state = state | pose_state(self.kinematics, state) if self.kinematics else state
            images, depths, captured_s = dict(given.images), dict(given.depths), dict(given.captured_s)
            reading: Reading = replace(given, state=state, images=images, depths=depths, captured_s=captured_s)
            age_s = 0.0 if reading.state_captured_s is None else self.clock() - reading.state_captured_s
            if state.keys() != self.reading.state.keys():
                to_state(state)  # refuses names that could not be published
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError, BusError) as error:
            raise Glitch(printable(f"the driver's observe() gave no usable Reading: {error}")) from None
        if not -self._timeout_s < age_s < self._timeout_s:
            raise Glitch(f"the driver's state is {age_s:.2f} s old by its state_captured_s")
        self.reading, self.sensed_s = reading, sensed_s
        return reading

    def send(self, targets: dict[str, float], *, is_hold: bool) -> dict[str, float]:
        """What the driver says that it sent."""
        self._targets = targets
        sent = self._call("hold" if is_hold else "apply", self._timeout_s, dict(targets))
        with suppress(TypeError, ValueError):
            if isinstance(sent, Mapping):
                return {joint: float(sent.get(joint, target)) for joint, target in targets.items()}
        return targets

    def reset(self) -> bool:
        return bool(self._call("reset", _SLOW_CALL_TIMEOUT_S))

    def close(self, *, release_torque: bool) -> None:
        self._call("close", _SLOW_CALL_TIMEOUT_S, release_torque=release_torque)

    def _call(self, method: str, timeout_s: float, *arguments: object, **options: object) -> Any:
        try:
            with self.watchdog.timing(method, max(timeout_s, self._timeout_s)):
                return getattr(self.driver, method)(*arguments, **options)
        except Exception as error:
            cause = error.message if isinstance(error, BusError) else f"{type(error).__name__}: {error}"
            where = place(traceback.extract_tb(error.__traceback__, -1))
            raise Glitch(f"the driver's {method}() failed at {where}: {printable(cause)}") from error

    def _zero_velocities(self, has_returned: threading.Event) -> None:
        """Beside a call that hangs, and so on another thread. That is risked only for what would run away."""
        if not (targets := self._targets):
            return
        space = space_of(self.driver)
        kinds, zeros = dict(zip(space.names, space.kinds, strict=True)), named(space.names, space.zero)
        still = {joint: target if kinds[joint] == "absolute" else zeros[joint] for joint, target in targets.items()}
        while any(targets[joint] for joint in kinds if kinds[joint] == "velocity") and not has_returned.is_set():
            with suppress(Exception):
                self.driver.hold(still)
                return
            time.sleep(_RETRY_AFTER_S)


def _refusal(glitch: Glitch) -> BusError:
    return glitch.__cause__ if isinstance(glitch.__cause__, BusError) else BusError("bad_input", str(glitch))
