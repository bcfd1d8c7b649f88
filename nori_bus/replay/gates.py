"""What a policy must keep to, and the first place where it does not."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from nori_bus.errors import BusError, printable, suggestion
from nori_bus.replay.comparison import Comparison, Values
from nori_bus.replay.guard import OfflineGuard
from nori_bus.wire.matching import short_joint_name
from nori_bus.wire.meta import Meta

DEFAULT_TOLERANCE = 1e-4
EVERY_JOINT = "*"

PerJoint = float | Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Gates:
    """In the actions' own units. With none set, a recording must be repeated within DEFAULT_TOLERANCE."""

    tolerance: float | None = None
    max_error: PerJoint | None = None
    max_mean_error: PerJoint | None = None
    max_seam: PerJoint | None = None
    profile: str | Path | None = None  # the limits of the robot's guard
    calibration: str | Path | None = None  # from the policy's units to the profile's
    max_violations: int = 0  # chunks that the guard may clamp or reject

    def __post_init__(self) -> None:
        if self.profile is None and (self.calibration is not None or self.max_violations):
            raise BusError("bad_setting", "--calibration and --max-violations need the guard's limits: give --profile")


class Finding(msgspec.Struct, kw_only=True):
    """The first breach of one gate."""

    gate: str
    message: str
    act: int | None = None  # from 1; None if it is about the whole run
    where: str | None = None
    joint: str | None = None
    row: int | None = None
    acts: int = 1  # how many breach it

    def __str__(self) -> str:
        place = "" if self.act is None else f"act {self.act} ({self.where}): "
        others = f" (the first of {self.acts} such acts)" if self.acts > 1 else ""
        return printable(f"{place}{self.message}{others}")


class Judge:
    def __init__(self, gates: Gates, meta: Meta, joints: Sequence[str]) -> None:
        self.guard = None if gates.profile is None else OfflineGuard(gates.profile, gates.calibration, meta, joints)
        self._gates = gates
        self._joints = joints
        self._tolerance = self._limits(gates.tolerance)
        self._max_error = self._limits(gates.max_error)
        self._max_mean_error = self._limits(gates.max_mean_error)
        self._max_seam = self._limits(gates.max_seam)

    def of_act(self, compared: Comparison) -> Iterator[Finding]:
        rows, recorded_rows = len(compared.chunk.actions), len(compared.case.expected)
        if self._gates.tolerance is not None and rows != recorded_rows:
            yield Finding(gate="rows", message=f"the chunk has {rows} rows, and had {recorded_rows}")
        for gate, limits in (("tolerance", self._tolerance), ("max_error", self._max_error)):
            for row, column in np.argwhere(~(compared.error <= limits))[:1].tolist():
                new, old = compared.chunk.actions[row, column], compared.expected[row, column]
                what = f"in row {row} is {new:.6g}, and was {old:.6g}: it differs by"
                yield self._finding(gate, column, what, compared.error[row], limits, row)
        if (seam := compared.seam) is not None:
            for column in np.flatnonzero(seam > self._max_seam)[:1].tolist():
                yield self._finding("max_seam", column, "jumps at the seam by", seam, self._max_seam)
        if self.guard and (verdict := self.guard.check(compared.chunk.actions, compared.state)).violations:
            first = next((found for found in verdict.violations if found.is_large), verdict.violations[0])
            if self.guard.clamped + self.guard.rejected > self._gates.max_violations:
                message = f"on the robot, the chunk would be {verdict}"
                yield Finding(gate="max_violations", message=message, joint=first.joint, row=first.row)

    def of_run(self, mean_error: Values, seams: int) -> Iterator[Finding]:
        for column in np.flatnonzero(mean_error > self._max_mean_error)[:1].tolist():
            yield self._finding("max_mean_error", column, "has a mean error of", mean_error, self._max_mean_error)
        if self._gates.max_seam is not None and not seams:
            yield Finding(
                gate="max_seam", message="no seam could be measured: that needs two acts in a row and a known chunk_hz"
            )

    def _finding(
        self, gate: str, column: int, what: str, values: Values, limits: Values, row: int | None = None
    ) -> Finding:
        joint = self._joints[column]
        message = f"joint {joint} {what} {values[column]:.3g}, over the limit of {limits[column]:g}"
        return Finding(gate=gate, message=message, joint=joint, row=row)

    def _limits(self, given: PerJoint | None) -> Values:
        named = {} if given is None else given if isinstance(given, Mapping) else {EVERY_JOINT: given}
        limits = {short_joint_name(name): limit for name, limit in named.items()}
        for name, limit in limits.items():
            if name not in (*self._joints, EVERY_JOINT):
                raise BusError("bad_setting", f"there is no joint {printable(name)}; {suggestion(name, self._joints)}")
            if not limit >= 0:
                raise BusError("bad_setting", f"a limit must be 0 or more, not {limit}")
        return np.array([limits.get(name, limits.get(EVERY_JOINT, math.inf)) for name in self._joints])
