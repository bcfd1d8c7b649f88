"""The last step before the motors. Whatever is asked of it, each tick's command is within the limits.

A joint with no target brakes and keeps its command, so a gripper keeps its grip. Once the robot has started, no
reading becomes a command: at most, a reading says how far to go back along the way that was just commanded.

The command of a joint that takes deltas is a position too, the sum of its steps. `output` has the last step.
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
        self.limits, self._space = limits, limits.space
        self.command: Values = np.where(limits.is_velocity | np.isnan(measured), self._space.zero, measured)
        self._before = self.command
        self._low, self._high = self._range(measured)
        self._was_never_read = np.isnan(measured)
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

    @property
    def output(self) -> Values:
        """For the driver, once after each step."""
        return self._space.as_deltas(self._before, self.command)

    def sense(self, measured: Values, elapsed_s: float) -> str | None:
        """Why the robot cannot be trusted to be following its commands, if it cannot."""
        limits, command, distance = self.limits, self.command, self._space.distance
        self._was_never_read &= np.isnan(measured)
        if problem := why_unbelievable(limits, measured, self._was_never_read):
            self._reached = command
            return problem
        if limits.is_delta.any():
            self._low, self._high = self._range(measured)
        before, measured = self._measured, np.where(self._is_arm, measured, command)
        error = distance(command, measured)
        is_off = error > limits.max_error
        # Faster than the joint can move, and away from its target: that is the encoder, not the arm.
        leaps = (distance(measured, before) > limits.tolerance + limits.max_speed * elapsed_s) & (
            error > distance(command, before)
        )
        self._measured, self._has_leapt = measured, is_off & (self._has_leapt | leaps)
        self._off_target_s = np.where(is_off, self._off_target_s + elapsed_s, 0.0)
        if self._has_leapt.any():
            self._reached, self.doubt = command, f"{self._gap(int(self._has_leapt.argmax()))}, after a sudden leap"
        else:
            self._reached, self.doubt = self._space.between(measured, self._reached, command), None
        at = int(self._off_target_s.argmax())
        if self._off_target_s[at] <= TRACKING_PATIENCE_S:
            return None
        return f"{self._gap(at)}, and has been over {limits.max_error[at]:g} away for {TRACKING_PATIENCE_S:g} s"

    def step(self, targets: Values, is_slow: Mask, elapsed_s: float) -> int:
        """Set the next command, and say how many joints it clamps. A target of NaN holds its joint."""
        limits = self.limits
        goal = np.where(limits.is_delta, np.clip(targets, self._low, self._high), limits.inside(targets))
        goal = np.where(is_held := np.isnan(goal), self.command, goal)
        is_at_top_speed = self._head_for(goal, is_slow, elapsed_s)
        self.command = np.where(limits.is_velocity & (is_held | is_slow), 0.0, self.command)
        is_short = self._space.distance(np.where(is_at_top_speed, self.command, goal), targets) > _ROUNDING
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
        eased = self.limits.wrapped(self._space.between(self.command, before, goal))
        self.command = np.where(self.limits.is_velocity, 0.0, np.where(self._eases, eased, before))
        self._velocity = np.where(self._space.distance(self.command, goal) == 0, 0.0, self._velocity)
        self._off_target_s = np.zeros(len(goal))

    def _head_for(self, goal: Values, is_slow: Mask, elapsed_s: float) -> Mask:
        """Never faster than would let it come to rest on the goal, which may be the last. Whether at top speed."""
        limits, space, before = self.limits, self._space, self.command
        top_step = limits.max_speed * np.where(is_slow, APPROACH_SPEED * elapsed_s, elapsed_s)
        step_change, distance = self._max_acceleration * elapsed_s**2, space.distance(before, goal)
        braking_ticks = np.floor(np.sqrt(0.25 + 2 * distance / step_change) - 0.5)
        safe_step = np.where(braking_ticks, distance / (braking_ticks + 1) + braking_ticks * step_change / 2, np.inf)
        step, coasting = np.minimum(top_step, safe_step), space.moved(before, self._velocity * elapsed_s)
        command = space.toward(coasting, space.toward(before, goal, step), step_change)
        command = np.where(limits.is_delta, command, limits.wrapped(command))
        command = np.minimum(np.maximum(command, np.minimum(self._low, before)), np.maximum(self._high, before))
        self._before, self.command, way = before, command, space.way(before, command)
        self._velocity = np.where(self._max_acceleration < _NO_LIMIT, way / elapsed_s, 0.0)
        is_at_top_speed: Mask = space.size(way) >= top_step * (1 - _ROUNDING)
        return is_at_top_speed

    def _range(self, measured: Values) -> tuple[Values, Values]:
        """Of the command. A joint that takes deltas may go as far as its reading, if it has one, leaves room for."""
        limits = self.limits
        has_room = np.isnan(measured)
        for group in self._space.groups:  # its sum has other values than its reading
            has_room[group.columns] = True
        low = np.where(has_room, -np.inf, self.command + np.minimum(limits.low - measured, 0.0))
        high = np.where(has_room, np.inf, self.command + np.maximum(limits.high - measured, 0.0))
        return np.where(limits.is_delta, low, limits.low), np.where(limits.is_delta, high, limits.high)

    def _gap(self, at: int) -> str:
        joint = printable(self.limits.joints[at])
        return f"{joint} is at {self._measured[at]:.4g} with a target of {self.command[at]:.4g}"


def why_unbelievable(limits: Limits, measured: Values, was_never_read: Mask | bool = True) -> str | None:
    """A position that is missing, or far outside the limits, comes of a broken sensor or of other units.

    A joint that takes deltas may do without one, if it never had one and its limits let a chunk leave it still.
    """
    is_near = (measured >= limits.low - limits.max_error) & (measured <= limits.high + limits.max_error)
    is_unread = limits.is_delta & np.isnan(measured) & was_never_read
    is_needless = limits.is_velocity | (is_unread & (limits.low <= 0) & (limits.high >= 0))
    if (is_believable := is_needless | (is_near & np.isfinite(measured) & ~np.isnan(limits.inside(measured)))).all():
        return None
    at = int(np.argmin(is_believable))
    reading = f"{printable(limits.joints[at])} reads {measured[at]:.4g}"
    if is_unread[at]:
        return f"{printable(limits.joints[at])} takes deltas and is not measured, so its limits must include zero"
    if not np.isfinite(measured[at]):
        return reading
    if is_near[at]:
        return f"{reading}, which does not form a valid rotation with the other values of its group"
    return f"{reading}, far outside its limits of {limits.low[at]:g} to {limits.high[at]:g}; check the profile's units"
