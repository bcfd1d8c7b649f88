"""The last step before the motors. Whatever is asked of it, each tick's command is within the limits.

A joint with no target brakes and keeps its command, so a gripper keeps its grip. Once the robot has started, no
reading becomes a command: at most, a reading says how far to go back along the way that was just commanded.
"""

import numpy as np

from nori_bus.errors import BusError, printable
from nori_bus.robot.control.limits import Limits, Mask, Values

APPROACH_SPEED = 0.2  # of the top speed
TRACKING_PATIENCE_S = 0.5

_NO_LIMIT = 1e30  # finite, so that zero times it is zero
_ROUNDING = 1e-4


class Guard:
    """Each tick: `sense` if there is a reading, then `step`, or `step_stopped` while the robot is stopped."""

    def __init__(self, limits: Limits, measured: Values) -> None:
        if problem := why_unbelievable(limits, measured):
            raise BusError("bad_input", f"the robot cannot start: {problem}")
        self.limits = limits
        self.command: Values = np.where(limits.is_velocity, 0.0, measured)
        self.doubt: str | None = None  # why nothing should be planned from the last reading
        self._max_acceleration = np.where(limits.is_velocity, _NO_LIMIT, np.minimum(limits.max_acceleration, _NO_LIMIT))
        self._is_arm = limits.is_arm
        self._velocity = np.zeros(len(measured))  # of the command
        self._measured = self._reached = self.command  # the second is how far the arm has followed the command
        self._off_target_s = np.zeros(len(measured))
        self._has_leapt = self._eases = self._eases_slowly = np.zeros(len(measured), bool)

    @property
    def is_braking(self) -> bool:
        return bool(self._velocity.any())

    def sense(self, measured: Values, elapsed_s: float) -> str | None:
        """Why the robot cannot be trusted to be following its commands, if it cannot."""
        limits, command = self.limits, self.command
        if problem := why_unbelievable(limits, measured):
            self._reached = command
            return problem
        before, measured = self._measured, np.where(self._is_arm, measured, command)
        error = np.abs(command - measured)
        is_off = error > limits.max_error
        # Faster than the joint can move, and away from its target: that is the encoder, not the arm.
        leaps = (np.abs(measured - before) > limits.tolerance + limits.max_speed * elapsed_s) & (
            error > np.abs(command - before)
        )
        self._measured, self._has_leapt = measured, is_off & (self._has_leapt | leaps)
        self._off_target_s = np.where(is_off, self._off_target_s + elapsed_s, 0.0)
        if self._has_leapt.any():
            self._reached, self.doubt = command, f"{self._gap(int(self._has_leapt.argmax()))}, after a leap"
        else:
            self._reached, self.doubt = _between(measured, self._reached, command), None
        at = int(self._off_target_s.argmax())
        if self._off_target_s[at] <= TRACKING_PATIENCE_S:
            return None
        return f"{self._gap(at)}, and has been over {limits.max_error[at]:g} away for {TRACKING_PATIENCE_S:g} s"

    def step(self, targets: Values, is_slow: Mask, elapsed_s: float) -> int:
        """Set the next command, and say how many joints it clamps. A target of NaN holds its joint."""
        limits = self.limits
        is_held = np.isnan(targets)
        goal = np.where(is_held, self.command, np.minimum(np.maximum(targets, limits.low), limits.high))
        is_at_top_speed = self._head_for(goal, is_slow, elapsed_s)
        self.command = np.where(limits.is_velocity & (is_held | is_slow), 0.0, self.command)
        is_short = np.abs(np.where(is_at_top_speed, self.command, goal) - targets) > _ROUNDING
        return int(np.count_nonzero(is_short & ~is_slow))

    def stop(self, *, was_moving: bool) -> None:
        """The command advances no further, whatever its acceleration limit."""
        is_pressing = self._off_target_s > 0
        self._velocity = np.zeros(len(self.command))
        self._eases = self._is_arm & (is_pressing | was_moving)
        self._eases_slowly = is_pressing | np.isfinite(self.limits.max_acceleration)

    def step_stopped(self, elapsed_s: float) -> None:
        """The command eases back until it meets the arm, which may be pressing on something."""
        before, goal = self.command, np.where(self._eases, self._reached, self.command)
        self._head_for(goal, self._eases_slowly, elapsed_s)
        self.command = np.where(self.limits.is_velocity, 0.0, _between(self.command, before, goal))
        self._velocity = np.where(self.command == goal, 0.0, self._velocity)
        self._off_target_s = np.zeros(len(goal))

    def _head_for(self, goal: Values, is_slow: Mask, elapsed_s: float) -> Mask:
        """Never faster than would let it come to rest on the goal, which may be the last. Whether at top speed."""
        limits, before = self.limits, self.command
        top_step = limits.max_speed * np.where(is_slow, APPROACH_SPEED * elapsed_s, elapsed_s)
        step_change, distance = self._max_acceleration * elapsed_s**2, np.abs(goal - before)
        braking_ticks = np.floor(np.sqrt(0.25 + 2 * distance / step_change) - 0.5)
        safe_step = np.where(braking_ticks, distance / (braking_ticks + 1) + braking_ticks * step_change / 2, np.inf)
        step, coasting = np.minimum(top_step, safe_step), before + self._velocity * elapsed_s
        command = _between(_between(goal, before - step, before + step), coasting - step_change, coasting + step_change)
        self.command = _between(command, np.minimum(limits.low, before), np.maximum(limits.high, before))
        self._velocity = np.where(self._max_acceleration < _NO_LIMIT, (self.command - before) / elapsed_s, 0.0)
        is_at_top_speed: Mask = np.abs(self.command - before) >= top_step * (1 - _ROUNDING)
        return is_at_top_speed

    def _gap(self, at: int) -> str:
        joint = printable(self.limits.joints[at])
        return f"{joint} is at {self._measured[at]:.4g} with a target of {self.command[at]:.4g}"


def why_unbelievable(limits: Limits, measured: Values) -> str | None:
    """A position that is missing, or far outside the limits, comes of a broken sensor or of other units."""
    is_near = (measured >= limits.low - limits.max_error) & (measured <= limits.high + limits.max_error)
    if (is_believable := limits.is_velocity | (np.isfinite(measured) & is_near)).all():
        return None
    at = int(np.argmin(is_believable))
    reading = f"{printable(limits.joints[at])} reads {measured[at]:.4g}"
    if not np.isfinite(measured[at]):
        return reading
    return f"{reading}, far outside its limits of {limits.low[at]:g} to {limits.high[at]:g}; check the profile's units"


def _between(values: Values, one: Values, other: Values) -> Values:
    inside: Values = np.minimum(np.maximum(values, np.minimum(one, other)), np.maximum(one, other))
    return inside
