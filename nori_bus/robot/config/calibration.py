"""A gain and an offset for each joint, from the robot's convention to the policy's.

state = gain * measured + offset, and command = (action - inverse_offset) / inverse_gain.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config import files
from nori_bus.robot.config.profile import Finite
from nori_bus.wire.matching import short_joint_name

_MIN_GAIN = 1e-6
_LAPTOP_ORDER = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
_LAPTOP_JOINT = re.compile(rf"(?:(left|right)_)?(?:arm_)?({'|'.join(_LAPTOP_ORDER)})")

_Row = Annotated[list[Finite], msgspec.Meta(min_length=6, max_length=6)]


class Scale(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    gain: Finite = 1.0
    offset: Finite = 0.0
    inverse_gain: Finite | None = None
    inverse_offset: Finite | None = None

    @property
    def inverse(self) -> tuple[float, float]:
        gain = self.gain if self.inverse_gain is None else self.inverse_gain
        return gain, self.offset if self.inverse_offset is None else self.inverse_offset


class _NamedFile(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    joints: Annotated[dict[str, Any], msgspec.Meta(min_length=1)]
    note: str = ""


class _LaptopArm(msgspec.Struct):
    A: _Row
    B: _Row
    A_inverse: _Row | None = None
    B_inverse: _Row | None = None

    def scales(self, prefix: str) -> dict[str, Scale]:
        rows = zip(_LAPTOP_ORDER, self.A, self.B, self.A_inverse or self.A, self.B_inverse or self.B, strict=True)
        return {prefix + joint: Scale(*numbers) for joint, *numbers in rows}


@dataclass(frozen=True)
class Calibration:
    scales: Mapping[str, Scale]  # by the robot's joint; from the laptop's file, by `gripper` or `left/gripper`
    is_laptops: bool = False

    def scales_for(self, pairs: Mapping[str, str], robot_names: Collection[str], arm: str) -> dict[str, Scale]:
        """By the policy's names, where `pairs` maps those to the robot's. A name left out passes unchanged."""
        if self.is_laptops:
            return self._laptop_scales(pairs, arm)
        if unknown := sorted(self.scales.keys() - set(map(short_joint_name, robot_names))):
            raise _misfit(f"it names {listing(unknown)}, and the robot has {listing(robot_names)}")
        scales = {ours: self.scales.get(short_joint_name(theirs)) for ours, theirs in pairs.items()}
        return {ours: scale for ours, scale in scales.items() if scale}

    def _laptop_scales(self, pairs: Mapping[str, str], arm: str) -> dict[str, Scale]:
        scales = {}
        for ours, theirs in pairs.items():
            matches = [match for name in (theirs, ours) if (match := _LAPTOP_JOINT.fullmatch(short_joint_name(name)))]
            if not matches:
                continue
            side, joint = next((match[1] for match in matches if match[1]), arm), matches[-1][2]
            if not (scale := self.scales.get(f"{side}/{joint}") or self.scales.get(joint)):
                sides = listing(sorted({name.partition("/")[0] for name in self.scales}))
                raise _misfit(f"it has rows for {sides}, and {printable(theirs)} is not on such an arm")
            scales[ours] = scale
        if len(scales) < min(len(pairs), len(_LAPTOP_ORDER)):
            unmatched = listing(theirs for ours, theirs in pairs.items() if ours not in scales)
            raise _misfit(f"it covers the joints {listing(_LAPTOP_ORDER)}, not {unmatched}")
        return scales


def load_calibration(path: Path) -> Calibration:
    """Our own file, which names its joints, or the Nori laptop's, whose rows are in MolmoAct2's order."""
    fields = files.read_object(path, "calibration")
    if _is_of_motors(fields):
        raise files.bad_file(
            path,
            "calibration",
            "it is LeRobot's motor calibration, which LeRobot finds by --robot.id and --robot.calibration_dir. "
            "--calibration takes a gain and an offset for each joint, from the robot's angles to the policy's; "
            "a policy trained on this robot needs none",
        )
    if sections := _laptop_sections(fields, path):
        arms = (_laptop_arm(rows, path, at).scales(at) for at, rows in sections.items())
        scales = {name: scale for arm in arms for name, scale in arm.items()}
    else:
        joints = files.parse(fields, _NamedFile, path, "calibration").joints
        scales = {  # one by one, so that an error names its joint
            short_joint_name(name): files.parse(scale, Scale, path, f"calibration of {printable(name)} in")
            for name, scale in joints.items()
        }
        if len(scales) != len(joints):
            raise files.bad_file(path, "calibration", "a joint is named twice, with and without .pos")
    for name, scale in scales.items():
        if min(abs(scale.gain), abs(scale.inverse[0])) < _MIN_GAIN:
            raise files.bad_file(path, "calibration", f"{name} has a gain of zero, which cannot be inverted")
    return Calibration(scales, is_laptops=bool(sections))


def _is_of_motors(fields: dict[str, Any]) -> bool:
    """`lerobot-calibrate` writes an entry for each motor. Its first releases wrote a list for each field."""
    return any(isinstance(entry, dict) and "homing_offset" in entry for entry in (fields, *fields.values()))


def _laptop_arm(rows: Any, path: Path, side: str) -> _LaptopArm:
    try:
        return msgspec.convert(rows, _LaptopArm, strict=False)
    except msgspec.ValidationError as error:
        joint = next((name for at, name in enumerate(_LAPTOP_ORDER) if str(error).endswith(f"[{at}]`")), "")
        where = (side + joint).rstrip("/")
        raise files.bad_file(path, f"calibration of {where} in" if where else "calibration", error) from None


def _laptop_sections(fields: dict[str, Any], path: Path) -> dict[str, Any]:
    """An arm's own rows win over flat ones. The laptop ignores other keys, but a miscased one is surely meant."""
    spelling = {name.lower(): name for name in (*_LaptopArm.__struct_fields__, "left", "right")}

    def respelled(section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        known = [(spelling[key.lower()], value) for key, value in section.items() if key.lower() in spelling]
        if len(dict(known)) != len(known):
            raise files.bad_file(path, "calibration", "a key is given twice, in different letter case")
        return dict(known)

    flat = respelled(fields)
    sections = {f"{side}/": respelled(flat.pop(side)) for side in ("left", "right") if side in flat}
    return sections | ({"": flat} if flat else {})


def _misfit(problem: str) -> BusError:
    return BusError("bad_setting", f"the calibration does not fit: {problem}")
