"""ROS 2's serialised form of a message, CDR, for the few standard types that we use.

The driver and the importer both work on these bytes. So an image is never copied into a Python object, a bag needs no
message definitions, and spare bytes after a message, which rclpy leaves and some readers refuse, do no harm.

A layout is a `struct` code such as "3d", the word "string", a list of one layout for a sequence, or a dict of fields.
"""

import struct
from collections.abc import Mapping
from typing import Any

from nori_bus import BusError

Layout = str | list["Layout"] | Mapping[str, "Layout"]
Fields = dict[str, Any]

MAX_ITEMS = 2**16  # in a sequence of anything but bytes
_PREAMBLE_BYTES = 4
# By the preamble's first two bytes: the byte order, and the largest alignment. The last two are CDR's version 2.
_FLAVOURS = {b"\0\0": (">", 8), b"\0\1": ("<", 8), b"\0\6": (">", 4), b"\0\7": ("<", 4)}

_HEADER: dict[str, Layout] = {"stamp": {"sec": "i", "nanosec": "I"}, "frame_id": "string"}
_TWIST: dict[str, Layout] = {"twist": "6d"}  # linear, then angular
_POINT: dict[str, Layout] = {
    **dict.fromkeys(("positions", "velocities", "accelerations", "effort"), ["d"]),  # noqa: RUF024
    "time_from_start": _HEADER["stamp"],
}

CLOCK = "rosgraph_msgs/msg/Clock"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FLOAT_ARRAY = "std_msgs/msg/Float64MultiArray"
IMAGE = "sensor_msgs/msg/Image"
JOINT_STATE = "sensor_msgs/msg/JointState"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE = "geometry_msgs/msg/PoseStamped"
STRING = "std_msgs/msg/String"
TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
TWIST = "geometry_msgs/msg/Twist"
TWIST_STAMPED = "geometry_msgs/msg/TwistStamped"
WRENCH = "geometry_msgs/msg/WrenchStamped"

LAYOUTS: dict[str, dict[str, Layout]] = {
    CLOCK: {"stamp": _HEADER["stamp"]},
    COMPRESSED_IMAGE: {**_HEADER, "format": "string", "data": ["B"]},
    FLOAT_ARRAY: {"dim": [{"label": "string", "size": "I", "stride": "I"}], "data_offset": "I", "data": ["d"]},
    IMAGE: {
        **_HEADER,
        "height": "I",
        "width": "I",
        "encoding": "string",
        "is_bigendian": "B",
        "step": "I",
        "data": ["B"],
    },
    JOINT_STATE: {**_HEADER, "name": ["string"], "position": ["d"], "velocity": ["d"], "effort": ["d"]},
    ODOMETRY: {**_HEADER, "child_frame_id": "string", "pose": "7d", "pose_covariance": "36d", **_TWIST},
    POSE: {**_HEADER, "position": "3d", "orientation": "4d"},
    STRING: {"data": "string"},
    TRAJECTORY: {**_HEADER, "joint_names": ["string"], "points": [_POINT]},
    TWIST: _TWIST,
    TWIST_STAMPED: {**_HEADER, **_TWIST},
    WRENCH: {**_HEADER, "wrench": "6d"},  # force, then torque
}


def read(type_name: str, data: bytes) -> Fields:
    """Bytes within the message are views of `data`."""
    if data[:2] not in _FLAVOURS:
        raise BusError("bad_input", f"it is not in CDR, ROS 2's usual serialisation: it starts with {data[:4].hex()}")
    try:
        fields: Fields = _Reader(data).take(LAYOUTS[type_name])
    except (struct.error, UnicodeDecodeError):
        raise BusError("bad_input", f"it is cut short, or is no {type_name}") from None
    return fields


def write(type_name: str, fields: Fields) -> bytes:
    """A field that is left out is zero or empty."""
    body = bytearray()
    _put(body, LAYOUTS[type_name], fields)
    return b"\0\1\0\0" + body


def seconds(time: Fields | None) -> float:
    """Of a stamp or a duration."""
    return float(time["sec"] + time["nanosec"] / 1e9) if time else 0.0


def time_of(time_s: float) -> Fields:
    return dict(zip(("sec", "nanosec"), divmod(round(time_s * 1e9), 10**9), strict=True))


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._order, self._max_alignment = _FLAVOURS[data[:2]]
        self._body, self._at = memoryview(data)[_PREAMBLE_BYTES:], 0

    def take(self, layout: Layout) -> Any:
        if layout == "string":
            return str(self._bytes(), "utf-8").removesuffix("\0")
        if isinstance(layout, str):
            return self._numbers(layout) if len(layout) > 1 else self._numbers(layout)[0]
        if not isinstance(layout, list):
            return {name: self.take(field) for name, field in layout.items()}
        if layout == ["B"]:
            return self._bytes()
        if (count := self.take("I")) > MAX_ITEMS:
            raise BusError("too_large", f"it has a list of {count} items, and the limit is {MAX_ITEMS}")
        if layout == ["d"]:
            return self._numbers(f"{count}d") if count else ()
        return [self.take(layout[0]) for _ in range(count)]

    def _numbers(self, code: str) -> tuple[Any, ...]:
        start = self._at + -self._at % min(struct.calcsize(code[-1]), self._max_alignment)
        self._at = start + struct.calcsize(self._order + code)
        return struct.unpack_from(self._order + code, self._body, start)

    def _bytes(self) -> memoryview:
        count = self.take("I")
        self._at += count
        if self._at > len(self._body):
            raise struct.error
        return self._body[self._at - count : self._at]


def _put(body: bytearray, layout: Layout, value: Any) -> None:
    if layout == "string":
        text = (value or "").encode() + b"\0"
        _put(body, "I", len(text))
        body += text
    elif isinstance(layout, str):
        body += bytes(-len(body) % struct.calcsize(layout[-1]))
        body += struct.pack(f"<{layout}", *(value if len(layout) > 1 else [value or 0]))
    elif isinstance(layout, list):
        _put(body, "I", len(value or ()))
        for item in value or ():
            _put(body, layout[0], item)
    else:
        for name, field in layout.items():
            _put(body, field, (value or {}).get(name))
