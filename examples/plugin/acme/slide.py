"""A driver for a pretend linear slide: `nori-bus robot --driver acme`."""

from collections.abc import Mapping

from nori_bus import Driver, Reading


class Slide(Driver):
    joints = ("x",)
    is_real = False

    def __init__(self, goal: float = 1.0) -> None:
        self._goal, self._x = goal, 0.0

    def observe(self) -> Reading:
        return Reading(state={"x": self._x}, success=True if self._x >= self._goal else None)

    def apply(self, targets: Mapping[str, float]) -> None:
        self._x = targets["x"]
