"""A robot's limits, in its own units. docs/safety.md describes the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config import files
from nori_bus.wire.matching import short_joint_name

_SHIPPED = Path(__file__).with_name("profiles")

Finite = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # the bounds also shut out NaN
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class JointLimits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    min: Finite
    max: Finite
    max_speed: _Positive  # units a second
    max_acceleration: _Positive | None = None  # units a second, each second; default: no limit
    tolerance: _Positive | None = None  # the largest excess that is clamped; default: 5% of the range
    max_error: _Positive | None = None  # between target and reading; default: 15% of the range
    rest: Finite | None = None  # where torque can be released
    gripper: bool | None = None  # default: whether the name has "gripper" in it

    def __post_init__(self) -> None:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) must be below max ({self.max:g})")
        if self.rest is not None and not self.min <= self.rest <= self.max:
            raise ValueError(f"rest ({self.rest:g}) must lie between min and max")


class Threshold(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A state value outside this range stops the robot."""

    min: Finite | None = None
    max: Finite | None = None
    for_s: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 0.0  # how long it must stay outside

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("it needs a min, a max, or both")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) must be below max ({self.max:g})")

    def __str__(self) -> str:
        bounds = (("at least", self.min), ("at most", self.max))
        return " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)

    def allows(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class Workspace(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A box for the end effector, by two corners."""

    min: tuple[Finite, Finite, Finite]
    max: tuple[Finite, Finite, Finite]
    tolerance: _Positive = 0.02

    def __post_init__(self) -> None:
        if any(low >= high for low, high in zip(self.min, self.max, strict=True)):
            raise ValueError("each value of min must be below that of max")


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1, 2]  # 2 has `max_acceleration`, `thresholds` and `workspace`, which the first release refuses
    joints: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    units: str | None = None
    note: str = ""
    thresholds: dict[str, Any] = {}  # by state value
    workspace: Workspace | None = None

    def limits_of(self, joint: str) -> JointLimits | None:
        limits: JointLimits | None = self.joints.get(short_joint_name(joint))
        return limits


def shipped_profiles() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.json"))


def load_profile(name_or_path: str | Path) -> Profile:
    name = str(name_or_path).lower()
    path = _SHIPPED / f"{name}.json" if name in shipped_profiles() else Path(name_or_path).expanduser()
    if not path.suffix and not path.exists():
        known = listing(shipped_profiles())
        raise BusError("bad_setting", f"there is no profile {printable(str(path))}: give a JSON file or one of {known}")
    return _parse(files.read_object(path, "profile"), path)


def drivers_profile(given: str | Mapping[str, object]) -> Profile:
    return load_profile(given) if isinstance(given, str | Path) else _parse(dict(given), Path("of the driver"))


def _parse(fields: dict[str, Any], path: Path) -> Profile:
    profile = files.parse(fields, Profile, path, "profile")
    joints = _parse_each(profile.joints, JointLimits, path, "limits of")
    thresholds = _parse_each(profile.thresholds, Threshold, path, "threshold on")
    return msgspec.structs.replace(profile, joints=joints, thresholds=thresholds)


def _parse_each(entries: dict[str, Any], wanted: type[files.Parsed], path: Path, what: str) -> dict[str, files.Parsed]:
    """One by one, so that an error names its joint."""
    parsed = {
        short_joint_name(name): files.parse(fields, wanted, path, f"{what} {printable(name)} in")
        for name, fields in entries.items()
    }
    if len(parsed) != len(entries):
        raise files.bad_file(path, "profile", "a joint is named twice, with and without .pos")
    return parsed
