"""Messages of joints, poses, forces and velocities as named numbers in the map's units, and back."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.cdr import Fields
from nori_bridges.ros2.map import SUFFIXES, Column, Entry, Map
from nori_bus import BusError
from nori_bus.sdk import convert_rotation, listing

Numbers = dict[str, float]

# The names of a pose's orientation, by how it is written. A rotation vector is LeRobot's way.
ROTATIONS = {
    "vector": ("ee.wx", "ee.wy", "ee.wz"),
    "quaternion": ("ee.qx", "ee.qy", "ee.qz", "ee.qw"),
    "euler": ("ee.roll", "ee.pitch", "ee.yaw"),
    "6d": tuple(f"ee.r{at}" for at in range(6)),
}
JOINT_TYPES = (cdr.JOINT_STATE, cdr.FLOAT_ARRAY, cdr.TRAJECTORY)
TWIST_TYPES = (cdr.TWIST, cdr.TWIST_STAMPED, cdr.ODOMETRY)
IMAGE_TYPES = (cdr.IMAGE, cdr.COMPRESSED_IMAGE)
STATE_TYPES = (cdr.JOINT_STATE, cdr.POSE, cdr.WRENCH, *TWIST_TYPES)
ACTION_TYPES = (cdr.FLOAT_ARRAY, cdr.TRAJECTORY, cdr.JOINT_STATE, cdr.TWIST, cdr.TWIST_STAMPED, cdr.POSE)

_POSITION = ("ee.x", "ee.y", "ee.z")
_TWIST = ("x.vel", "y.vel", "z.vel", "roll.vel", "pitch.vel", "theta.vel")
_PLANAR_TWIST = ("x.vel", "y.vel", "theta.vel")  # LeKiwi's names
_WRENCH = tuple(f"wrench.{axis}" for axis in ("fx", "fy", "fz", "tx", "ty", "tz"))
_MAX_COLUMNS = 4096


class Waypoint(NamedTuple):
    after_s: float
    values: Numbers


def check_type(topic: str, type_name: str, wanted: Sequence[str], section: str) -> None:
    if type_name not in wanted:
        known = listing(name.rpartition("/")[2] for name in wanted)
        raise BusError("bad_setting", f"{topic} is a {listing([type_name])}, and `{section}` takes {known}")


class Translator:
    """For one entry of a map, once its topic's type is known."""

    def __init__(self, robot_map: Map, entry: Entry, type_name: str) -> None:
        self.entry, self.type_name = entry, type_name
        self._map = robot_map
        self._fields = entry.fields or ("position",)
        self._known: dict[str, Column] = {}
        self.columns = [self._column(name) for name in self._wanted()]  # none: whichever joints the messages name
        self._is_wanted = {column.ros_name for column in self.columns}.__contains__ if self.columns else None

    @property
    def is_velocity(self) -> bool:
        return self.type_name in TWIST_TYPES or self._fields == ("velocity",)

    @property
    def rotations(self) -> dict[str, str]:
        """As a driver declares them."""
        names = (column.name for column in self.columns[len(_POSITION) :])
        return {"+".join(names): self.entry.rotation} if self.type_name == cdr.POSE else {}

    def read(self, message: Fields) -> Numbers:
        return self._converted(_READERS[self.type_name](self, message))

    def waypoints(self, message: Fields) -> list[Waypoint]:
        """Of a command. Only a trajectory has several, or none."""
        if self.type_name != cdr.TRAJECTORY:
            return [Waypoint(0.0, self.read(message))]
        names, key = message["joint_names"], "velocities" if self.is_velocity else "positions"
        return [
            Waypoint(cdr.seconds(point["time_from_start"]), self._converted(self._of_joints(names, point[key])))
            for point in message["points"]
        ]

    def write(self, targets: Mapping[str, float], header: Fields, reach_s: float) -> bytes:
        """A command for all of `columns`, which a trajectory is to reach in `reach_s`."""
        values = [column.to_ros(targets[column.name]) for column in self.columns]
        names = self.entry.joints
        message: Fields
        if self.type_name == cdr.FLOAT_ARRAY:
            message = {"data": values}
        elif self.type_name == cdr.TRAJECTORY:  # no stamp, which means now on the controller's own clock
            point = {"positions": values, "time_from_start": cdr.time_of(reach_s)}
            message = {"joint_names": names, "points": [point]}
        elif self.type_name == cdr.JOINT_STATE:
            message = {**header, "name": names, self._fields[0]: values}
        elif self.type_name == cdr.POSE:
            orientation = convert_rotation(values[3:], self.entry.rotation, "quaternion")
            message = {**header, "position": values[:3], "orientation": orientation}
        else:
            given = {column.ros_name: value for column, value in zip(self.columns, values, strict=True)}
            message = {**header, "twist": [given.get(name, 0.0) for name in _TWIST]}
        return cdr.write(self.type_name, message)

    def _wanted(self) -> Sequence[str]:
        entry = self.entry
        if self.type_name in JOINT_TYPES:
            return [joint + SUFFIXES[field] for field in self._fields for joint in entry.joints]
        if self.type_name == cdr.POSE:
            if entry.joints:
                raise BusError("bad_setting", f"{entry.topic} is a pose, which is taken whole: remove its `joints`")
            return _POSITION + ROTATIONS[entry.rotation]
        known, usual = (_WRENCH, _WRENCH) if self.type_name == cdr.WRENCH else (_TWIST, _PLANAR_TWIST)
        if unknown := [name for name in entry.joints if name not in known]:
            raise BusError("bad_setting", f"{entry.topic} has no {listing(unknown)}; it has {listing(known)}")
        return entry.joints or usual

    def _column(self, ros_name: str) -> Column:
        if ros_name not in self._known:
            if len(self._known) >= _MAX_COLUMNS:
                raise BusError("too_large", f"it has named over {_MAX_COLUMNS} values")
            is_angle = self.type_name in JOINT_TYPES or ros_name in _TWIST[3:]
            self._known[ros_name] = self._map.column(self.entry, ros_name, is_angle=is_angle)
        return self._known[ros_name]

    def _converted(self, numbers: Iterable[tuple[str, float]]) -> Numbers:
        """ros2_control reports NaN for what it does not measure, so that counts as not reported."""
        values = {}
        for ros_name, value in numbers:
            if math.isfinite(value) and (self._is_wanted is None or self._is_wanted(ros_name)):
                column = self._column(ros_name)
                if column.name in values:
                    raise BusError("bad_input", f"two of its values are both called {listing([column.name])}")
                values[column.name] = column.from_ros(value)
        return values

    def _of_joints(self, names: Sequence[str], values: Sequence[float], field: str = "") -> list[tuple[str, float]]:
        if len(values) != len(names):
            raise BusError("bad_input", f"it has {len(values)} values for the {len(names)} joints {listing(names)}")
        suffix = SUFFIXES[field or self._fields[0]]
        return [(name + suffix, value) for name, value in zip(names, values, strict=True)]

    def _of_joint_state(self, message: Fields) -> Iterable[tuple[str, float]]:
        for field in self._fields:
            if message[field]:  # any of the three may be empty
                yield from self._of_joints(message["name"], message[field], field)

    def _of_array(self, message: Fields) -> Iterable[tuple[str, float]]:
        return self._of_joints(self.entry.joints, message["data"])

    def _of_pose(self, message: Fields) -> Iterable[tuple[str, float]]:
        quaternion = convert_rotation(message["orientation"], "quaternion", "quaternion")  # of unit length
        if not all(map(math.isfinite, quaternion)):
            raise BusError("bad_input", f"its orientation {message['orientation']} is no rotation")
        orientation = convert_rotation(quaternion, "quaternion", self.entry.rotation)
        return zip(_POSITION + ROTATIONS[self.entry.rotation], (*message["position"], *orientation), strict=True)


_READERS: dict[str, Callable[[Translator, Fields], Iterable[tuple[str, float]]]] = {
    cdr.JOINT_STATE: Translator._of_joint_state,
    cdr.FLOAT_ARRAY: Translator._of_array,
    cdr.POSE: Translator._of_pose,
    cdr.WRENCH: lambda _, message: zip(_WRENCH, message["wrench"], strict=True),
    **dict.fromkeys(TWIST_TYPES, lambda _, message: zip(_TWIST, message["twist"], strict=True)),
}


class Owners:
    """Which topic each value comes from. Two under one name are an error, never a mixture."""

    def __init__(self) -> None:
        self.topics: dict[str, str] = {}  # by the value's name, in the order of their first claim

    def claim(self, topic: str, names: Iterable[str]) -> None:
        for name in names:
            if (first := self.topics.setdefault(name, topic)) != topic:
                raise BusError(
                    "bad_setting",
                    f"{listing([name])} is on both {first} and {topic}: in the map, give one of them a `prefix`, "
                    "or list the `joints` to take from each",
                )
