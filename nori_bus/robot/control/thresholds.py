"""What stops a robot by its state alone: a profile's thresholds, and the end effector leaving its workspace."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.control.limits import Limits
from nori_bus.robot.kinematics import POSITION
from nori_bus.wire.matching import short_joint_name

_ROUNDING_S = 1e-6


class Thresholds:
    def __init__(self, limits: Limits, state_names: Collection[str]) -> None:
        spelled = {short_joint_name(name): name for name in state_names}
        if absent := [name for name in limits.thresholds if name not in spelled]:
            problem = f"the profile has a threshold on {listing(absent)}, and the state has {listing(state_names)}"
            raise BusError("bad_setting", problem)
        if limits.workspace and not set(POSITION) <= set(state_names):
            raise BusError(
                "bad_setting",
                f"the profile has a workspace, and the state has no {listing(POSITION)} to keep in it; "
                "give a LeRobot arm --set urdf=FILE",
            )
        self._thresholds = {spelled[name]: threshold for name, threshold in limits.thresholds.items()}
        self._workspace = limits.workspace
        self._past_since_s: dict[str, float] = {}
        self._least_excess = math.inf  # of the end effector over its workspace, in this spell of playing

    def why_stop(self, state: Mapping[str, float], now_s: float, *, is_playing: bool) -> str | None:
        """For every reading, since it times them."""
        return next(filter(None, [self._why_past(state, now_s), self._why_outside(state, is_playing)]), None)

    def _why_past(self, state: Mapping[str, float], now_s: float) -> str | None:
        values = {name: state.get(name, math.nan) for name in self._thresholds}
        past = [name for name, value in values.items() if not self._thresholds[name].allows(value)]
        self._past_since_s = {name: self._past_since_s.get(name, now_s) for name in past}
        for name, since_s in self._past_since_s.items():
            if now_s - since_s >= (threshold := self._thresholds[name]).for_s - _ROUNDING_S:
                return f"{printable(name)} reads {values[name]:.4g}, and the profile's threshold is {threshold}"
        return None

    def _why_outside(self, state: Mapping[str, float], is_playing: bool) -> str | None:
        """An arm that rests outside the box may come in from there, and return there. It may not be played out."""
        if (box := self._workspace) is None:
            return None
        point = box.measure(state)
        excesses = np.nan_to_num(np.abs(point - box.inside(point)), nan=math.inf)
        at = int(excesses.argmax())
        self._least_excess = min(self._least_excess if is_playing else math.inf, excesses[at])
        if excesses[at] <= self._least_excess + 2 * box.tolerance[at]:
            return None
        return f"{box.joints[at]} reads {point[at]:.4g}, outside the workspace of {box.low[at]:g} to {box.high[at]:g}"
