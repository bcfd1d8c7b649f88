"""Bags of a small arm, written by others' libraries: rosbags and mcap-ros2-support."""

import math

import numpy as np
from mcap.writer import CompressionType
from mcap_ros2.writer import Writer as McapWriter
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

STORE = get_typestore(Stores.ROS2_JAZZY)
START_S = 1_700_000_000
JOINTS = ("pan", "lift", "Jaw")
RATE_HZ = 20

_ARRAYS = {"float64": np.float64, "uint8": np.uint8}


def build(type_name, **fields):
    """A rosbags message from nested dicts. What is left out is zero or empty."""

    def value_of(kind, detail, given):
        if kind == Nodetype.NAME:
            return build(detail, **(given or {}))
        if kind == Nodetype.BASE:
            return ("" if detail[0] == "string" else 0) if given is None else given
        (item_kind, item), size = detail
        given = [0] * size * (kind == Nodetype.ARRAY) if given is None else given
        if item_kind == Nodetype.BASE and item[0] in _ARRAYS:
            return np.frombuffer(given, np.uint8) if isinstance(given, bytes) else np.array(given, _ARRAYS[item[0]])
        return [value_of(item_kind, item, one) for one in given]

    layout = STORE.fielddefs[type_name][1]
    assert fields.keys() <= dict(layout).keys()
    return STORE.types[type_name](**{name: value_of(*kind, fields.get(name)) for name, kind in layout})


def serialised(type_name, fields, **options):
    return bytes(STORE.serialize_cdr(build(type_name, **fields), type_name, **options))


def time_of(time_s):
    return dict(zip(("sec", "nanosec"), divmod(round(time_s * 1e6) * 1000, 10**9), strict=True))


def header(time_s):
    return {"header": {"stamp": time_of(time_s), "frame_id": "base_link"}}


def image(encoding, pixels, padding=0, **fields):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, padding)], constant_values=9)
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return {"encoding": encoding, "data": rows.tobytes(), **size, **fields}


def trajectory(names, *points):
    """Each point is a time and its positions."""
    rows = [{"time_from_start": time_of(after_s), "positions": list(values)} for after_s, values in points]
    return {"joint_names": list(names), "points": rows}


def pose_at(tick):
    return {joint: 0.5 * math.sin(tick / 10 + at) for at, joint in enumerate(JOINTS)}


def arm_messages(ticks=40, size=(16, 20), start_s=START_S):
    """Each is a topic, a type, the time of its arrival and its fields. A tick's command is the next tick's pose."""
    for tick in range(ticks):
        now_s, pose, target = start_s + tick / RATE_HZ, pose_at(tick), pose_at(tick + 1)
        names = [JOINTS[(at + tick) % 3] for at in range(3)]
        state = {"name": names, "position": [pose[name] for name in names]}
        yield "/joint_states", "sensor_msgs/msg/JointState", now_s + 0.001, header(now_s) | state
        command = trajectory(["lift", "pan"], (0.05, [target["lift"], target["pan"]]))
        yield "/arm_controller/joint_trajectory", "trajectory_msgs/msg/JointTrajectory", now_s + 0.004, command
        yield "/gripper_controller/commands", "std_msgs/msg/Float64MultiArray", now_s + 0.005, {"data": [target["Jaw"]]}
        bgr = np.full((*size, 3), (20, 100, tick % 256), np.uint8)
        yield "/wrist/image_raw", "sensor_msgs/msg/Image", now_s + 0.02, header(now_s) | image("bgr8", bgr, padding=4)
        yield "/chatter", "std_msgs/msg/String", now_s + 0.03, {"data": "hello"}


def write_bag(folder, messages, storage="mcap", compression="none", spare_bytes=0):
    writer = Writer(folder, version=9, storage_plugin=StoragePlugin[storage.upper()])
    if compression != "none":
        writer.set_compression(CompressionMode[compression.upper()], CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, type_name, time_s, fields in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=STORE)
            data = fields if isinstance(fields, bytes) else serialised(type_name, fields) + bytes(spare_bytes)
            writer.write(connections[topic], round(time_s * 1e6) * 1000, data)
    return folder


def write_mcap(path, messages, compression="none", chunk_size=2048):
    """By mcap-ros2-support's own encoder, and with its habit of leaving `msg` out of a type's name."""
    with path.open("wb") as file:
        writer, schemas = McapWriter(file, chunk_size, CompressionType[compression.upper()]), {}
        for topic, type_name, time_s, fields in messages:
            if type_name not in schemas:
                definition = STORE.generate_msgdef(type_name, ros_version=2)[0]
                schemas[type_name] = writer.register_msgdef(type_name.replace("/msg/", "/"), definition)
            writer.write_message(topic, schemas[type_name], fields, round(time_s * 1e6) * 1000)
        writer.finish()
    return path
