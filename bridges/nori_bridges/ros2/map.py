"""The map: which topics are a robot's cameras, state and actions, and their names and units on the bus."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nori_bus import BusError
from nori_bus.sdk import listing, suggestion

VERSION = 1
SUFFIXES = {"position": "", "velocity": ".vel", "effort": ".effort"}  # of a joint's name, by JointState's field
DEFAULT_RATE_HZ = 30.0
_STATE_SILENT_AFTER_S, _CAMERA_SILENT_AFTER_S = 0.25, 0.5


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One topic under `state` or `actions`."""

    topic: str
    joints: tuple[str, ...] = ()  # by ROS's names, before the prefix; none means all
    prefix: str = ""
    fields: tuple[str, ...] = ()  # keys of SUFFIXES; none means positions, or what the controller says
    rotation: str = "vector"  # how a pose's orientation is written


class Joint(NamedTuple):
    """On the bus, it is `name`, and `scale * value + offset`."""

    name: str
    scale: float | None = None  # None leaves it to `units`
    offset: float = 0.0


class Column(NamedTuple):
    """One value, on both sides."""

    ros_name: str  # as its message's decoder calls it
    name: str
    scale: float
    offset: float

    def from_ros(self, value: float) -> float:
        return self.scale * value + self.offset

    def to_ros(self, value: float) -> float:
        return (value - self.offset) / self.scale


@dataclass(frozen=True, kw_only=True)
class Map:
    cameras: Mapping[str, str] = field(default_factory=dict)  # name -> topic
    depth: Mapping[str, str] = field(default_factory=dict)
    state: tuple[Entry, ...] = ()
    actions: tuple[Entry, ...] = ()
    units: str = "radians"
    joints: Mapping[str, Joint] = field(default_factory=dict)  # by ROS's name, with its entry's prefix
    urdf: Path | str | None = None  # a file, or a topic
    limits: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # a profile's fields, by joint
    stamps: str = "auto"
    silent_after_s: float | None = None
    rate_hz: float | None = None
    robot_type: str | None = None
    node_name: str = "nori_bus"

    @property
    def task_topic(self) -> str:
        return f"/{self.node_name}/task"

    @property
    def sensed_topics(self) -> list[str]:
        return list(dict.fromkeys([*(e.topic for e in self.state), *self.cameras.values(), *self.depth.values()]))

    def patience_s(self, topic: str) -> float:
        """How old the topic's last message may be."""
        is_state = any(entry.topic == topic for entry in self.state)
        return self.silent_after_s or (_STATE_SILENT_AFTER_S if is_state else _CAMERA_SILENT_AFTER_S)

    def check_joints(self, ros_names: Iterable[str]) -> None:
        """A misspelt name under `joints` would leave its joint in other units."""
        known = {name.removesuffix(suffix) for name in ros_names for suffix in SUFFIXES.values()}
        if unknown := [name for name in self.joints if name not in known]:
            problem = f"the map's `joints` names {listing(unknown)}, which no topic has"
            raise BusError("bad_setting", f"{problem}; {suggestion(unknown[0], known)}")

    def column(self, entry: Entry, ros_name: str, *, is_angle: bool) -> Column:
        """A joint's velocity and effort follow its name, and its velocity follows its scale."""
        full_name, suffix = entry.prefix + ros_name, ""
        if full_name not in self.joints:
            suffix = next((end for end in SUFFIXES.values() if end and full_name.endswith(end)), "")
        joint = self.joints.get(base := full_name.removesuffix(suffix), Joint(base))
        if suffix == SUFFIXES["effort"]:
            return Column(ros_name, joint.name.removesuffix(".pos") + suffix, 1.0, 0.0)
        scale = joint.scale or (math.degrees(1) if is_angle and self.units == "degrees" else 1.0)
        if suffix:
            return Column(ros_name, joint.name.removesuffix(".pos") + suffix, scale, 0.0)
        return Column(ros_name, joint.name, scale, joint.offset)
