"""The last step before the motors. Whatever is asked of it, each tick's command is within the limits.

A joint with no target keeps its last command, so a hold is one frozen target, and a gripper keeps its grip.
"""

import numpy as np

from nori_bus.errors import BusError, printable
from nori_bus.robot.control.limits import Limits, Mask, Values

APPROACH_SPEED = 0.2  # of the top speed
TRACKING_PATIENCE_S = 0.5


class Guard:
    def __init__(self, limits: Limits, measured: Values) -> None:
        if problem := why_unbelievable(limits, measured):
            raise BusError("bad_input", f"the robot cannot start: {problem}")
        self.limits = limits
        self.command: Values = np.where(limits.is_velocity, 0.0, measured)
        self._off_target_s = np.zeros(len(measured))

    def step(self, targets: Values, is_slow: Mask, elapsed_s: float) -> tuple[Values, int]:
        """The next command, and how many joints it clamps. A target of NaN holds its joint."""
        limits = self.limits
        is_held = np.isnan(targets)
        goal = np.where(is_held, self.command, np.clip(targets, limits.low, limits.high))
        max_step = limits.max_speed * np.where(is_slow, APPROACH_SPEED, 1.0) * elapsed_s
        command = np.clip(goal, self.command - max_step, self.command + max_step)
        self.command = np.where(limits.is_velocity & (is_held | is_slow), 0.0, command)
        return self.command, int(np.sum(~is_held & ~is_slow & (np.abs(command - targets) > 1e-4)))

    def freeze(self, measured: Values) -> None:
        """Hold where the arm is, not where it was heading: it may be pressing on something."""
        limits = self.limits
        inside = np.clip(measured, np.minimum(limits.low, self.command), np.maximum(limits.high, self.command))
        self.command = np.where(limits.is_arm & _is_believable(limits, measured), inside, self.command)
        self._off_target_s[:] = 0

    def fault(self, measured: Values, elapsed_s: float) -> str | None:
        """Why the robot cannot be trusted to be following its commands, if it cannot."""
        limits = self.limits
        if problem := why_unbelievable(limits, measured):
            return problem
        is_off = limits.is_arm & (np.abs(self.command - measured) > limits.max_error)
        self._off_target_s = np.where(is_off, self._off_target_s + elapsed_s, 0.0)
        at = int(np.argmax(self._off_target_s))
        if self._off_target_s[at] <= TRACKING_PATIENCE_S:
            return None
        return (
            f"{printable(limits.joints[at])} is at {measured[at]:.4g} with a target of {self.command[at]:.4g}, "
            f"and has been over {limits.max_error[at]:g} away for {TRACKING_PATIENCE_S:g} s"
        )


def why_unbelievable(limits: Limits, measured: Values) -> str | None:
    """A position that is missing, or far outside the limits, comes of a broken sensor or of other units."""
    if (is_believable := _is_believable(limits, measured)).all():
        return None
    at = int(np.argmin(is_believable))
    reading = f"{printable(limits.joints[at])} reads {measured[at]:.4g}"
    if not np.isfinite(measured[at]):
        return reading
    return f"{reading}, far outside its limits of {limits.low[at]:g} to {limits.high[at]:g}; check the profile's units"


def _is_believable(limits: Limits, measured: Values) -> Mask:
    is_near = (measured >= limits.low - limits.max_error) & (measured <= limits.high + limits.max_error)
    is_believable: Mask = limits.is_velocity | (np.isfinite(measured) & is_near)
    return is_believable
