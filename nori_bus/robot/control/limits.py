"""The guard's judgement of a whole chunk, before any of it is played. It needs no robot, so it also works offline.

A small excess of position or speed is clamped. A large one, or a value that is not finite, rejects the chunk.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.profile import JointLimits, Profile

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

_ROUNDING = 1e-4  # float32 actions that sit on a limit are not over it


@dataclass(frozen=True)
class Violation:
    row: int
    joint: str
    kind: Literal["not finite", "position", "speed"]
    value: float
    limit: float
    is_large: bool

    def __str__(self) -> str:
        where = f"{printable(self.joint)} in row {self.row}"
        if self.kind == "not finite":
            return f"{where} is {self.value}"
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

    joints: tuple[str, ...]
    low: Values
    high: Values
    max_speed: Values
    max_acceleration: Values
    tolerance: Values
    max_error: Values
    rest: Values  # NaN where the profile gives none
    is_gripper: Mask
    is_velocity: Mask
    units: str | None = None

    @classmethod
    def of(cls, profile: Profile | None, joints: Sequence[str], velocity_joints: Collection[str] = ()) -> "Limits":
        """With no profile, only values that are not finite are refused."""
        entries = [profile.limits_of(joint) if profile else None for joint in joints]
        if profile and (absent := [joint for joint, entry in zip(joints, entries, strict=True) if not entry]):
            raise BusError(
                "bad_setting", f"the profile has no limits for {listing(absent)}; it names {listing(profile.joints)}"
            )

        def column(pick: Callable[[JointLimits], float], unlimited: float) -> Values:
            return np.array([pick(entry) if entry else unlimited for entry in entries], np.float64)

        grippers = [
            "gripper" in joint.lower() if entry is None or entry.gripper is None else entry.gripper
            for joint, entry in zip(joints, entries, strict=True)
        ]
        return cls(
            joints=tuple(joints),
            low=column(lambda entry: entry.min, -math.inf),
            high=column(lambda entry: entry.max, math.inf),
            max_speed=column(lambda entry: entry.max_speed, math.inf),
            max_acceleration=column(lambda entry: entry.max_acceleration or math.inf, math.inf),
            tolerance=column(lambda entry: entry.tolerance or 0.05 * (entry.max - entry.min), math.inf),
            max_error=column(lambda entry: entry.max_error or 0.15 * (entry.max - entry.min), math.inf),
            rest=column(lambda entry: math.nan if entry.rest is None else entry.rest, math.nan),
            is_gripper=np.array(grippers, bool),
            is_velocity=np.array([joint in velocity_joints for joint in joints], bool),
            units=profile.units if profile else None,
        )

    @property
    def is_arm(self) -> Mask:
        """The joints that should be where they are told: a gripper stalls on what it holds."""
        return ~self.is_gripper & ~self.is_velocity

    def measure(self, state: Mapping[str, float]) -> Values:
        return np.array([state.get(joint, np.nan) for joint in self.joints], np.float64)

    def select(self, columns: Sequence[int]) -> "Limits":
        arrays: dict[str, Any] = {
            name: value[list(columns)] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, joints=tuple(self.joints[column] for column in columns), **arrays)

    def check(self, actions: ArrayLike, rate_hz: float) -> Verdict:
        """`actions` is (rows, joints) in the robot's units, to be played at `rate_hz` rows a second."""
        rows = np.array(actions, np.float64)
        if rows.ndim != 2 or not len(rows) or rows.shape[1] != len(self.joints):
            raise BusError("bad_output", f"the chunk has shape {rows.shape}, not rows of {len(self.joints)} joints")
        if not np.isfinite(rows).all():
            excess = np.where(np.isfinite(rows), 0.0, math.inf)
            return Verdict(None, self._violations("not finite", rows, rows, excess, np.zeros(len(self.joints))))

        inside = np.clip(rows, self.low, self.high)
        steps, max_step = np.abs(np.diff(inside, axis=0, prepend=inside[:1])), self.max_speed / rate_hz
        # Policies switch a gripper or a velocity within one row, so those are only ever slowed.
        step_tolerance = np.where(self.is_arm, self.tolerance, math.inf)
        too_fast = self._violations("speed", steps * rate_hz, self.max_speed, steps - max_step, step_tolerance)
        violations = self._violations("position", rows, inside, np.abs(rows - inside), self.tolerance) + too_fast
        if any(violation.is_large for violation in violations):
            return Verdict(None, violations)
        for row in range(too_fast[0].row, len(inside)) if too_fast else ():
            inside[row] = np.clip(inside[row], inside[row - 1] - max_step, inside[row - 1] + max_step)
        return Verdict(inside, violations)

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


def named(names: Sequence[str], values: Values) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))
