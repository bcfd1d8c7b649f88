"""The guard's judgement of a whole chunk, before any of it is played. It needs no robot, so it also works offline.

A small excess of position or speed is clamped. A large one, or a value that is not finite, rejects the chunk.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.profile import JointLimits, Profile, Threshold, Workspace
from nori_bus.robot.kinematics import POSITION
from nori_bus.wire.actions import ActionSpace

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

_ROUNDING = 1e-4  # float32 actions that sit on a limit are not over it
_NEARLY = 0.99  # a range of -3.14 to 3.14 is meant as a whole turn


@dataclass(frozen=True)
class Violation:
    row: int
    joint: str
    kind: Literal["not finite", "position", "speed", "reach"]
    value: float
    limit: float
    is_large: bool

    def __str__(self) -> str:
        where = f"{printable(self.joint)} in row {self.row}"
        if self.kind == "not finite":
            return f"{where} is {self.value}"
        if self.kind == "reach":
            return f"{where} is out of the arm's reach by {self.value:.3g}, past the limit of {self.limit:g}"
        return f"{where} has {self.kind} {self.value:.4g}, past the limit of {self.limit:g}"


@dataclass(frozen=True)
class Verdict:
    actions: Values | None  # within the limits; None if the chunk is rejected
    violations: list[Violation]

    def __str__(self) -> str:
        if self.actions is None:
            return f"rejected: {next(violation for violation in self.violations if violation.is_large)}"
        if self.violations:
            return f"accepted with {len(self.violations)} clamped: {self.violations[0]}"
        return "accepted"


@dataclass(frozen=True)
class Limits:
    """A profile as arrays, in the order of `joints`."""

    space: ActionSpace
    low: Values
    high: Values
    middle: Values
    turn: Values  # a whole one, for an angle that wraps; else zero
    max_speed: Values
    max_acceleration: Values
    tolerance: Values
    max_error: Values
    rest: Values  # NaN where the profile gives none
    is_gripper: Mask
    is_velocity: Mask
    units: str | None
    thresholds: Mapping[str, Threshold]
    workspace: "Limits | None"  # of the end effector's position

    @classmethod
    def of(cls, profile: Profile | None, joints: Sequence[str] | ActionSpace) -> "Limits":
        """With no profile, only values that are not finite are refused."""
        space = joints if isinstance(joints, ActionSpace) else ActionSpace(joints)
        entries = [profile.limits_of(joint) if profile else None for joint in space.names]
        if profile and (absent := [joint for joint, entry in zip(space.names, entries, strict=True) if not entry]):
            raise BusError(
                "bad_setting", f"the profile has no limits for {listing(absent)}; it names {listing(profile.joints)}"
            )

        def column(pick: Callable[[JointLimits], float], unlimited: float) -> Values:
            return np.array([pick(entry) if entry else unlimited for entry in entries], np.float64)

        def strictest(values: NDArray[Any]) -> NDArray[Any]:
            """The values of one rotation move as one."""
            for group in space.groups:
                values[group.columns] = values[group.columns].min()
            return values

        grippers = [
            "gripper" in joint.lower() if entry is None or entry.gripper is None else entry.gripper
            for joint, entry in zip(space.names, entries, strict=True)
        ]
        low, high = column(lambda entry: entry.min, -math.inf), column(lambda entry: entry.max, math.inf)
        turn, is_free = _turns(space, low, high)
        return cls(
            space=_without_narrow_angles(space, is_free),
            low=np.where(is_free, -math.inf, low),
            high=np.where(is_free, math.inf, high),
            middle=column(lambda entry: (entry.min + entry.max) / 2, 0.0),
            turn=turn,
            max_speed=strictest(column(lambda entry: entry.max_speed, math.inf)),
            max_acceleration=strictest(column(lambda entry: entry.max_acceleration or math.inf, math.inf)),
            tolerance=strictest(column(lambda entry: entry.tolerance or 0.05 * (entry.max - entry.min), math.inf)),
            max_error=strictest(column(lambda entry: entry.max_error or 0.15 * (entry.max - entry.min), math.inf)),
            rest=column(lambda entry: math.nan if entry.rest is None else entry.rest, math.nan),
            is_gripper=strictest(np.array(grippers, bool)),
            is_velocity=np.array([kind == "velocity" for kind in space.kinds], bool),
            units=profile.units if profile else None,
            thresholds=profile.thresholds if profile else {},
            workspace=_box(profile.workspace) if profile and profile.workspace else None,
        )

    @property
    def joints(self) -> tuple[str, ...]:
        return self.space.names

    @property
    def is_delta(self) -> Mask:
        return self.space.is_delta

    @property
    def is_smooth(self) -> Mask:
        """Policies switch a gripper or a velocity within one row, and move all else gradually."""
        return ~self.is_gripper & ~self.is_velocity

    @property
    def is_arm(self) -> Mask:
        """The joints that should be where they are told: a gripper stalls on what it holds."""
        return self.is_smooth & ~self.is_delta

    def measure(self, state: Mapping[str, float]) -> Values:
        return self.wrapped(np.array([state.get(joint, np.nan) for joint in self.joints], np.float64))

    def wrapped(self, values: Values) -> Values:
        """Each angle within half a turn of the middle of its range."""
        if not self.turn.any():
            return values
        with np.errstate(invalid="ignore"):  # the guard names a value that is not finite
            turns = np.round((values - self.middle) / np.where(self.turn > 0, self.turn, math.inf))
            return np.where(self.turn > 0, values - turns * self.turn, values)

    def inside(self, values: Values) -> Values:
        """The nearest that is within the limits. Values that make no rotation become NaN."""
        return np.minimum(np.maximum(self._as_written(values), self.low), self.high)

    def select(self, columns: Sequence[int]) -> "Limits":
        arrays: dict[str, Any] = {
            name: value[list(columns)] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, space=self.space.select(columns), **arrays)

    def check(self, actions: ArrayLike, rate_hz: float, start: Values | None = None) -> Verdict:
        """`actions` is (rows, joints) in the robot's units, to be played at `rate_hz` rows a second.

        Where `start` is given and not NaN, the step from there to the first row is judged too.
        """
        rows, space = np.array(actions, np.float64), self.space
        if rows.ndim != 2 or not len(rows) or rows.shape[1] != len(self.joints):
            raise BusError("bad_output", f"the chunk has shape {rows.shape}, not rows of {len(self.joints)} joints")
        if not np.isfinite(rows).all() or not np.isfinite(rows := self._as_written(rows)).all():
            excess = np.where(np.isfinite(rows), 0.0, math.inf)
            return Verdict(None, self._violations("not finite", rows, rows, excess, np.zeros(len(self.joints))))

        inside = np.clip(rows, self.low, self.high)
        path = np.vstack([inside[0] if start is None else np.where(np.isnan(start), inside[0], start), inside])
        steps, max_step = space.distance(path[:-1], path[1:]), self.max_speed / rate_hz
        step_tolerance = np.where(self.is_smooth, self.tolerance, math.inf)  # the others are only ever slowed
        too_fast = self._violations("speed", steps * rate_hz, self.max_speed, steps - max_step, step_tolerance)
        violations = self._violations("position", rows, inside, np.abs(rows - inside), self.tolerance) + too_fast
        if any(violation.is_large for violation in violations):
            return Verdict(None, violations)
        for row in range(too_fast[0].row, len(inside)) if too_fast else ():
            path[row + 1] = space.toward(path[row], path[row + 1], max_step)
        return Verdict(self.wrapped(path[1:]), violations)

    def _as_written(self, values: Values) -> Values:
        """One rotation can be written in many ways, and the limits are for the usual one."""
        return self.wrapped(self.space.moved(values, np.zeros_like(values)) if self.space.groups else values)

    def _violations(
        self,
        kind: Literal["not finite", "position", "speed"],
        values: Values,
        limits: Values,
        excess: Values,
        tolerance: Values,
    ) -> list[Violation]:
        if not (is_over := (excess > _ROUNDING) | (is_large := excess > tolerance)).any():
            return []
        limits = np.broadcast_to(limits, values.shape)
        return [
            Violation(row, self.joints[at], kind, values.item(row, at), limits.item(row, at), is_large.item(row, at))
            for row, at in np.argwhere(is_over).tolist()
        ]


def _turns(space: ActionSpace, low: Values, high: Values) -> tuple[Values, Mask]:
    """A whole turn of each angle, or zero. And whether a value's range shuts out no rotation, and so is no limit."""
    turn, is_free = np.zeros(len(low)), np.zeros(len(low), bool)
    for rotation in space.rotations:
        at, form = rotation.columns, rotation.form
        if form.angle_ranges:
            turn[at], is_free[at] = form.turn, high[at] - low[at] >= _NEARLY * np.array(form.angle_ranges)
        elif (np.minimum(-low[at], high[at]) >= _NEARLY * form.largest).all():
            is_free[at] = True
        else:
            raise BusError(
                "bad_setting",
                f"the profile limits the values of {printable(space.name(rotation))}, which mean nothing one by one: "
                f"give each a min of {-form.largest:.3g} and a max of {form.largest:.3g}",
            )
    return turn, is_free


def _without_narrow_angles(space: ActionSpace, is_free: Mask) -> ActionSpace:
    """An angle that may not go all the way round moves as a plain joint does: its shortest way may be shut."""
    kinds, rotations = space.declarations.values()
    narrow = {space.name(angle) for angle in space.angles if not is_free[angle.columns].all()}
    return ActionSpace(space.names, kinds, {name: form for name, form in rotations.items() if name not in narrow})


def _box(workspace: Workspace) -> Limits:
    sides = {
        name: JointLimits(min=low, max=high, max_speed=math.inf, tolerance=workspace.tolerance)
        for name, low, high in zip(POSITION, workspace.min, workspace.max, strict=True)
    }
    return Limits.of(Profile(version=2, joints=sides), POSITION)


def named(names: Sequence[str], values: Values) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))
