"""The map's file and flags, limits from a URDF, and the map that is suggested. No ROS."""

import importlib.util
import math
from pathlib import Path

import pytest

from nori_bridges.ros2 import cdr, urdf
from nori_bridges.ros2.live.driver import Ros2Driver
from nori_bridges.ros2.map import Entry, Joint, Map
from nori_bridges.ros2.map_file import load_map
from nori_bridges.ros2.suggesting import Seen, camera_name, starter_file, suggest
from nori_bridges.ros2.values import Translator
from nori_bus.robot.driver import build_driver
from tests.support.bus import refused

SAMPLE = Path(__file__).with_name("samples") / "map-1.yaml"
URDF = """<?xml version="1.0" encoding="utf-8"?>
<robot name="arm">
  <joint name="pan" type="revolute"><limit lower="-1" upper="2" velocity="3" effort="1"/></joint>
  <joint name="lift" type="revolute">
    <limit lower="-2" upper="2" velocity="1"/><safety_controller soft_lower_limit="-1" soft_upper_limit="0.5"/>
  </joint>
  <joint name="roll" type="continuous"><limit velocity="2"/></joint>
  <joint name="finger" type="prismatic"><limit upper="0.04" velocity="0.2"/></joint>
  <ros2_control name="hardware"><joint name="pan"><command_interface name="position"/></joint></ros2_control>
</robot>"""


def loaded(tmp_path, text):
    (tmp_path / "map.yaml").write_text(text)
    return load_map(tmp_path / "map.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_is_read_whole(tmp_path, encoding):
    (path := tmp_path / "map.yaml").write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_map(path) == Map(
        cameras={"wrist": "/wrist/image_raw"},
        depth={"wrist": "/wrist/depth/image_rect_raw"},
        state=(
            Entry(topic="/joint_states", fields=("position", "velocity")),
            Entry(topic="/tool/pose", rotation="quaternion", prefix="left_"),
        ),
        actions=(
            Entry(topic="/arm_controller/joint_trajectory"),
            Entry(topic="/gripper_controller/commands", joints=("Jaw",)),
        ),
        units="degrees",
        joints={
            "pan": Joint("shoulder_pan"),
            "lift": Joint("shoulder_lift", -57.3, 90),
            "Jaw": Joint("gripper", 50, 25),
        },
        urdf=tmp_path / "arm.urdf",
        limits={"gripper": {"max_speed": "400"}},
        silent_after_s=0.4,
        rate_hz=20,
        robot_type="so101_follower",
        node_name="left_arm",
    )


def test_flags_make_a_map_or_amend_one():
    flags = {"cameras": ("/wrist/image_raw", "top:cam/image"), "actions": ("/arm/commands",), "joints": ("b", "a")}
    assert load_map(None, flags) == Map(
        cameras={"wrist": "/wrist/image_raw", "top": "/cam/image"},
        state=(Entry(topic="/joint_states"),),
        actions=(Entry(topic="/arm/commands", joints=("b", "a")),),
    )
    amended = load_map(SAMPLE, {"urdf": "/robot_description", "units": "Radians"})
    assert (amended.urdf, amended.units, amended.rate_hz) == ("/robot_description", "radians", 20)
    with refused("bad_setting", "goes with one topic"):
        load_map(None, {"actions": ("/a", "/b"), "joints": ("x",)})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "map.yaml: is empty"),
        ("state: /a", "must be `version: 1`"),
        ("version: 2", "map.yaml:1: version: this nori-bus reads version 1, not 2"),
        ("version: 1", "names no topic"),
        ("version: 1\ncamera: {a: /b}", "map.yaml:2: camera: there is no such key; did you mean cameras?"),
        ("version: 1\ncameras: {a b: /b}", "is not a name"),
        ("version: 1\ncameras: [/a/image, /a/image_raw]", "a comes twice"),
        ("version: 1\nstate: /joint states", "is not a ROS topic"),
        ("version: 1\nstate: [{joints: [a]}]", "needs a `topic`"),
        ("version: 1\nactions: {topic: /a, joints: [a, a]}", "a comes twice"),
        ("version: 1\nactions: {topic: /a, fields: effort}", "position` or `fields: velocity"),
        ("version: 1\nunits: degree5", "did you mean degrees?"),
        ("version: 1\nrate_hz: 0", "from 1 to 1000"),
        ("version: 1\njoints: {a: {scale: '1,5'}}", "joints.a.scale: expected a number"),
        ("version: 1\njoints: {a: {scale: .nan}}", "expected a number"),
        ("version: 1\njoints: {a: {scale: 0}}", "cannot be 0"),
        ("version: 1\njoints: {a: {range: [0, 1]}}", "both `range` and `ros_range`"),
        ("version: 1\njoints: {a: x, b: x}", "x comes twice"),
        ("version: 1\nstate: !!python/object/apply:os.getpid []", "means nothing here"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, words):
    with refused("bad_setting", words):
        loaded(tmp_path, text)


@pytest.mark.skipif(importlib.util.find_spec("rclpy") is not None, reason="this Python has ROS")
def test_without_ros_the_driver_is_built_and_says_what_to_do():
    driver = build_driver("ros2", {"map": str(SAMPLE)})
    assert isinstance(driver, Ros2Driver) and (driver.cameras, driver.rate_hz) == (("wrist",), 20)
    with refused("missing_extra", "source your ROS setup.bash"):
        driver.connect()
    driver.close(release_torque=False)


def test_limits_come_from_the_urdf_in_the_policys_units():
    renamed = {"lift": Joint("lift", -10, 5), "finger": Joint("finger", 1000)}
    robot_map = Map(units="degrees", joints=renamed, limits={"pan": {"max_speed": "90"}})
    entries = [
        Entry(topic="/arm", joints=("pan", "lift", "roll")),
        Entry(topic="/gripper_controller/commands", joints=("finger",)),
        Entry(topic="/wheels", joints=("roll",), fields=("velocity",)),
    ]
    translators, joints = (
        [Translator(robot_map, entry, cdr.FLOAT_ARRAY) for entry in entries],
        urdf.parse_urdf(URDF, ""),
    )
    assert urdf.profile_fields(robot_map, joints, translators) == (
        {
            "pan": {"min": math.degrees(-1), "max": math.degrees(2), "max_speed": "90"},
            "lift": {"min": 0, "max": 15, "max_speed": 10},
            "finger": {"min": 0, "max": 40, "max_speed": 200, "gripper": True},
        },
        ["roll has no min, max", "roll.vel has no max_speed"],
    )
    urdf.check_sliding_joints(robot_map, joints, entries[1])
    with refused("bad_setting", "finger slides"):
        urdf.check_sliding_joints(Map(units="degrees"), joints, entries[1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<robot><joint", "line 1"),
        ("<sdf/>", "not <robot>"),
        ('<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:include/></robot>', "run `xacro`"),
        ('<robot><joint><limit lower="${pi}"/></joint></robot>', "${pi}"),
        ('<!DOCTYPE r [<!ENTITY a "b">]><robot/>', "entities"),
    ],
)
def test_a_bad_urdf_is_refused(text, words):
    with refused("bad_setting", "arm.urdf", words):
        urdf.parse_urdf(text, "arm.urdf")


def test_cameras_name_themselves():
    names = {
        "/wrist/image_raw": "wrist",
        "/wrist/image_raw/compressed": "wrist",
        "/camera/camera/color/image_raw": "camera",
        "/left/wrist/aligned_depth_to_color/image_raw": "left_wrist",
        "/image_raw": "camera",
    }
    assert {topic: camera_name(topic) for topic in names} == names


def test_the_suggested_map_guesses_nothing_and_is_what_is_printed(tmp_path):
    def seen(topic, type_name, *joints, **fields):
        return Seen(topic=topic, type_name=type_name, joints=joints, **fields)

    topics = [
        *(seen(f"/{side}/joint_states", cdr.JOINT_STATE, "pan", "odd: [name") for side in ("left", "right")),
        seen("/left/arm/joint_trajectory", cdr.TRAJECTORY, "pan", "odd: [name", is_command=True),
        seen("/right/arm/joint_trajectory", cdr.TRAJECTORY, "pan", is_command=True),
        seen("/right/forward/commands", cdr.FLOAT_ARRAY, "pan", is_command=True),
        seen("/gripper/commands", cdr.FLOAT_ARRAY, is_command=True),
        seen("/top/image_raw", cdr.IMAGE),
        seen("/top/image_raw/compressed", cdr.COMPRESSED_IMAGE),
        seen("/eye/image_raw", cdr.IMAGE),
        seen("/eye/image_rect", cdr.IMAGE),
        seen("/evil\nversion: 2", cdr.WRENCH),
    ]
    assert (
        loaded(tmp_path, starter_file(topics))
        == suggest(topics)
        == Map(
            cameras={
                "top": "/top/image_raw/compressed",
                "eye_image_raw": "/eye/image_raw",
                "eye_image_rect": "/eye/image_rect",
            },
            state=(
                Entry(topic="/left/joint_states", prefix="left_"),
                Entry(topic="/right/joint_states", prefix="right_"),
            ),
            actions=(Entry(topic="/left/arm/joint_trajectory", prefix="left_", joints=("pan", "odd: [name")),),
        )
    )
