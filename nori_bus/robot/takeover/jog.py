"""`--teleop jog`: the arrow keys move one joint at a time, so a takeover needs no hardware."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping

from nori_bus.errors import BusError, printable
from nori_bus.robot.driver import Driver, Reading
from nori_bus.robot.teleoperator import Teleoperator

log = logging.getLogger(__name__)

_PRESS_S = 0.1  # a terminal does not say when a key is let go, but a key that is held repeats sooner than this


class Jog(Teleoperator):
    """`speed` is a share of the fastest jog, which is a fifth of the profile's `max_speed`."""

    is_relative = True
    clock: Callable[[], float] = time.monotonic

    def __init__(self, speed: float = 0.5) -> None:
        if not 0 < speed <= 1:
            raise BusError("bad_setting", f"speed={speed} is not valid: it must be over 0 and at most 1")
        self._speed, self._chosen = speed, 0
        self._pressed: deque[dict[str, float]] = deque(maxlen=1)
        self._moving: dict[str, float] = {}
        self._until_s = -math.inf

    def connect(self, driver: Driver) -> None:
        self.joints = driver.joints
        log.info("in a takeover, up and down move %s; left and right choose another joint", printable(self.joints[0]))

    def on_key(self, key: str) -> bool:
        if key in ("left", "right"):
            self._chosen = (self._chosen + (1 if key == "right" else -1)) % len(self.joints)
            log.info("up and down move %s", printable(self.joints[self._chosen]))
        elif key in ("up", "down"):
            self._pressed.append({self.joints[self._chosen]: self._speed if key == "up" else -self._speed})
        return key in ("left", "right", "up", "down")

    def read(self, robot: Reading) -> Mapping[str, float]:
        if self._pressed:
            self._moving, self._until_s = self._pressed.pop(), self.clock() + _PRESS_S
        return dict.fromkeys(self.joints, 0.0) | (self._moving if self.clock() < self._until_s else {})
