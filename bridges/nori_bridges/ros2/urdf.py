"""A profile's limits from a robot's URDF, in the map's names and units, with the map's own `limits` on top."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from nori_bridges.ros2.map import SUFFIXES, Column, Entry, Map
from nori_bridges.ros2.values import JOINT_TYPES, Translator
from nori_bus import BusError, printable
from nori_bus.sdk import listing, read_text, short_joint_name, suggestion

MAX_URDF_BYTES = 2**24
_NEEDED = ("min", "max", "max_speed")


class UrdfJoint(NamedTuple):
    slides: bool
    ends: tuple[float, float] | None  # None for a joint that turns without end
    max_speed: float | None


def load_urdf(path: Path) -> dict[str, UrdfJoint]:
    try:
        return parse_urdf(read_text(path, MAX_URDF_BYTES), str(path))
    except OSError as error:
        raise _refusal(str(path), str(error.strerror)) from None


def parse_urdf(text: str, name: str) -> dict[str, UrdfJoint]:
    if len(text) > MAX_URDF_BYTES or "<!ENTITY" in text:
        raise _refusal(name, f"it is over {MAX_URDF_BYTES} bytes, or declares XML entities")
    try:
        root = ElementTree.fromstring(text.lstrip())
        if root.tag != "robot":
            raise ValueError(f"its outer element is <{root.tag}>, not <robot>")
        if any("xacro}" in element.tag for element in root.iter()):
            raise ValueError("it is a xacro file: run `xacro` on it first, or give the topic /robot_description")
        return {joint.get("name", ""): _joint(joint) for joint in root.findall("joint")}
    except (ElementTree.ParseError, ValueError) as error:
        raise _refusal(name, str(error)) from None


def check_sliding_joints(robot_map: Map, urdf: Mapping[str, UrdfJoint], entry: Entry) -> None:
    """`units: degrees` would scale metres as if they were radians."""
    for name in entry.joints if robot_map.units == "degrees" else ():
        own = robot_map.joints.get(entry.prefix + name)
        if name in urdf and urdf[name].slides and not (own and own.scale):
            raise BusError(
                "bad_setting",
                f"{printable(name)} slides, so it has no degrees: under the map's `joints`, give it a `scale` "
                "(1 keeps metres) or a `range`",
            )


def profile_fields(
    robot_map: Map, urdf: Mapping[str, UrdfJoint], translators: Sequence[Translator]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The limits of each commanded joint that has all it needs, and a sentence for each of the others."""
    joints: dict[str, dict[str, Any]] = {}
    for translator in translators:
        for column in translator.columns:
            joint = urdf.get(column.ros_name.removesuffix(SUFFIXES["velocity"]))
            is_joint = translator.type_name in JOINT_TYPES
            fields = _converted(joint, column, translator.is_velocity) if joint and is_joint else {}
            if "gripper" in translator.entry.topic.lower():  # it may stall on what it holds, whatever its name
                fields["gripper"] = True
            joints[short_joint_name(column.name)] = fields
    for name, given in robot_map.limits.items():
        if name not in joints:
            raise BusError("bad_setting", f"`limits` names {printable(name)}: {suggestion(name, joints)}")
        joints[name] |= given
    lacking = {name: [key for key in _NEEDED if key not in fields] for name, fields in joints.items()}
    return (
        {name: fields for name, fields in joints.items() if not lacking[name]},
        [f"{printable(name)} has no {listing(keys)}" for name, keys in lacking.items() if keys],
    )


def _joint(element: ElementTree.Element) -> UrdfJoint:
    def number(tag: str, attribute: str, default: float) -> float:
        found = element.find(tag)
        return default if found is None else float(found.get(attribute, default))

    low, high = number("limit", "lower", 0.0), number("limit", "upper", 0.0)
    low = max(low, number("safety_controller", "soft_lower_limit", low))
    high = min(high, number("safety_controller", "soft_upper_limit", high))
    has_ends = element.get("type") in ("revolute", "prismatic") and 0 < high - low < math.inf
    speed = number("limit", "velocity", 0.0)
    return UrdfJoint(
        slides=element.get("type") == "prismatic",
        ends=(low, high) if has_ends else None,
        max_speed=speed if 0 < speed < math.inf else None,
    )


def _converted(joint: UrdfJoint, column: Column, is_velocity: bool) -> dict[str, Any]:
    speed = joint.max_speed and joint.max_speed * abs(column.scale)
    if is_velocity:  # its `max_speed` is an acceleration, which no URDF states
        return {"min": -speed, "max": speed} if speed else {}
    ends = dict(zip(("min", "max"), sorted(map(column.from_ros, joint.ends or ())), strict=False))
    return ends | ({"max_speed": speed} if speed else {})


def _refusal(name: str, problem: str) -> BusError:
    return BusError("bad_setting", printable(f"cannot use the URDF {name}: {problem}"))
