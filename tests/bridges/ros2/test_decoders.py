"""Our decoders, on bytes that rosbags serialised and against OpenCV's and SciPy's own conversions. No ROS."""

import io
import math
import random
import struct
from contextlib import suppress

import cv2
import numpy as np
import PIL.Image
import pytest
from scipy.spatial.transform import Rotation

from nori_bridges.ros2 import cdr, pictures
from nori_bridges.ros2.map import Entry, Joint, Map
from nori_bridges.ros2.values import ROTATIONS, Translator
from nori_bus import BusError, Depth, Image
from tests.bridges.ros2.bags import STORE, arm_messages, header, image, serialised
from tests.support.bus import refused

NOISE = np.random.default_rng(0).integers(16, 236, (12, 14, 4), np.uint8)


def decoded(type_name, fields, **options):
    return cdr.read(type_name, serialised(type_name, fields, **options))


def rgb(type_name, fields):
    return Image.of(pictures.colour_frame(decoded(type_name, fields)), "raw").to_rgb()


def millimetres(type_name, fields):
    return Depth.of(pictures.depth_frame(decoded(type_name, fields))).to_millimetres().tolist()


def file_of(pixels, form):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


@pytest.mark.parametrize("little_endian", [True, False])
def test_names_of_any_length_leave_the_numbers_aligned(little_endian):
    chance = random.Random(1)
    for _ in range(100):
        names = ["é" * chance.randrange(6) + str(at) for at in range(chance.randrange(5))]
        arrays = {key: [chance.random() for _ in names] * chance.randrange(2) for key in ("position", "velocity")}
        fields = {**header(12.5), "name": names, **arrays, "effort": [1.5]}
        message = decoded(cdr.JOINT_STATE, fields, little_endian=little_endian)
        assert cdr.seconds(message["stamp"]) == 12.5 and message["name"] == names and message["effort"] == (1.5,)
        assert {key: list(message[key]) for key in arrays} == arrays


def test_damaged_bytes_are_refused_and_nothing_else_is_raised():
    chance, robot_map = random.Random(2), Map()
    for _, type_name, _, fields in arm_messages(1, size=(2, 2)):
        whole = serialised(type_name, fields)
        for length in range(len(whole) - 4):
            with refused("bad_input"):
                cdr.read(type_name, whole[:length])
        for _ in range(300):
            damaged = bytearray(whole)
            damaged[chance.randrange(len(whole))] = chance.choice([0, 1, 127, 255])
            with suppress(BusError):
                message = cdr.read(type_name, bytes(damaged))
                if type_name == cdr.IMAGE:
                    pictures.colour_frame(message)
                elif type_name != cdr.STRING:
                    Translator(robot_map, Entry(topic="/t", joints=("pan",)), type_name).waypoints(message)


@pytest.mark.parametrize("padding", [0, 6])
@pytest.mark.parametrize(
    ("encoding", "channels", "conversion", "tolerance"),
    [
        ("rgb8", 3, None, 0),
        ("bgr8", 3, cv2.COLOR_BGR2RGB, 0),
        ("rgba8", 4, cv2.COLOR_RGBA2RGB, 0),
        ("bgra8", 4, cv2.COLOR_BGRA2RGB, 0),
        ("mono8", 1, cv2.COLOR_GRAY2RGB, 0),
        ("8UC1", 1, cv2.COLOR_GRAY2RGB, 0),
        ("yuv422", 2, cv2.COLOR_YUV2RGB_UYVY, 1),
        ("uyvy", 2, cv2.COLOR_YUV2RGB_UYVY, 1),
        ("yuv422_yuy2", 2, cv2.COLOR_YUV2RGB_YUY2, 1),
        ("nv12", 1, cv2.COLOR_YUV2RGB_NV12, 1),
        ("nv21", 1, cv2.COLOR_YUV2RGB_NV21, 1),
        ("bayer_rggb8", 1, cv2.COLOR_BayerRGGB2RGB, 0),
        ("bayer_bggr8", 1, cv2.COLOR_BayerBGGR2RGB, 0),
        ("bayer_gbrg8", 1, cv2.COLOR_BayerGBRG2RGB, 0),
        ("bayer_grbg8", 1, cv2.COLOR_BayerGRBG2RGB, 0),
    ],
)
def test_each_encoding_gives_opencvs_pixels(encoding, channels, conversion, tolerance, padding):
    given = NOISE[..., :channels].copy()
    expected = given if conversion is None else cv2.cvtColor(given, conversion)
    pixels = rgb(cdr.IMAGE, image(encoding, given, padding, height=len(expected)))
    inside = np.s_[1:-1, 1:-1] if "bayer" in encoding else np.s_[:]  # OpenCV copies a mosaic's border
    assert pixels.shape == expected.shape
    np.testing.assert_allclose(pixels[inside].astype(int), expected[inside], atol=tolerance, rtol=0)


@pytest.mark.parametrize("order", "<>")
def test_wide_values_in_either_byte_order(order):
    def message(encoding, code, values):
        return image(encoding, np.array(values, order + code), padding=3, is_bigendian=int(order == ">"))

    assert rgb(cdr.IMAGE, message("bgr16", "u2", [[[0x0102, 0x8000, 0xFFFF]]])).tolist() == [[[255, 128, 1]]]
    assert rgb(cdr.IMAGE, message("mono16", "u2", [[0x4000]])).tolist() == [[[64, 64, 64]]]
    assert millimetres(cdr.IMAGE, message("16UC1", "u2", [[0, 258], [65535, 7]])) == [[0, 258], [65535, 7]]
    metres = [[0.4326, math.nan, math.inf], [-1.0, 70.0, 65.0]]
    assert millimetres(cdr.IMAGE, message("32FC1", "f4", metres)) == [[433, 0, 0], [0, 0, 65000]]


def test_a_jpeg_is_passed_on_untouched_and_a_png_keeps_its_colours():
    jpeg = file_of(NOISE[..., :3].copy(), "JPEG")
    message = decoded(cdr.COMPRESSED_IMAGE, {"format": "rgb8; jpeg compressed bgr8", "data": jpeg})
    assert pictures.colour_frame(message).data == jpeg
    png = cv2.imencode(".png", NOISE[..., 2::-1].copy())[1].tobytes()  # as image_transport does
    assert (rgb(cdr.COMPRESSED_IMAGE, {"format": "bgr8; png compressed bgr8", "data": png}) == NOISE[..., :3]).all()


def test_compressed_depth():
    whole = np.array([[0, 500], [1234, 60000]], np.uint16)
    for form, start in (("16UC1; compressedDepth png", bytes(12)), ("16UC1; png compressed ", b"")):
        assert (
            millimetres(cdr.COMPRESSED_IMAGE, {"format": form, "data": start + file_of(whole, "PNG")}) == whole.tolist()
        )
    dividend, offset = 100 * 101, 1 - 100 * 101 / 10  # image_transport's defaults
    inverse = np.array([[0, *(round(dividend / metres + offset) for metres in (0.5, 2.0))]], np.uint16)
    data = struct.pack("<iff", 0, dividend, offset) + file_of(inverse, "PNG")
    assert millimetres(cdr.COMPRESSED_IMAGE, {"format": "32FC1; compressedDepth", "data": data}) == [[0, 500, 2000]]


@pytest.mark.parametrize(
    ("read", "type_name", "fields", "words"),
    [
        (rgb, cdr.IMAGE, image("8UC3", NOISE[..., :3].copy()), "whether red or blue comes first"),
        (rgb, cdr.IMAGE, image("16UC1", np.ones((2, 2), np.uint16)), "list the topic under `depth`"),
        (rgb, cdr.IMAGE, image("rgb8", NOISE[..., :2].copy()), "are not a 14x12 rgb8 image"),
        (rgb, cdr.IMAGE, image("rgb8", NOISE, height=2**20, width=2**20), "the limit is"),
        (rgb, cdr.IMAGE, image("yuyv", NOISE[:, :3, :2].copy()), "odd width"),
        (rgb, cdr.COMPRESSED_IMAGE, {"format": "h264", "data": bytes(40)}, "format h264"),
        (millimetres, cdr.IMAGE, image("rgb8", NOISE), "is not depth"),
        (millimetres, cdr.COMPRESSED_IMAGE, {"format": "16UC1; compressedDepth rvl", "data": bytes(40)}, "as PNG"),
    ],
)
def test_a_frame_that_would_need_a_guess_is_refused(read, type_name, fields, words):
    with pytest.raises(BusError, match=words):
        read(type_name, fields)


def test_joints_are_renamed_and_scaled_and_unmeasured_ones_left_out():
    robot_map = Map(units="degrees", joints={"left_Jaw": Joint("gripper.pos", 50, 25)})
    entry = Entry(topic="/t", prefix="left_", fields=("position", "velocity", "effort"))
    fields = {"name": ["pan", "Jaw"], "position": [math.pi, 1], "velocity": [1, 2], "effort": [math.nan, 3]}
    assert Translator(robot_map, entry, cdr.JOINT_STATE).read(decoded(cdr.JOINT_STATE, fields)) == {
        "left_pan": 180,
        "gripper.pos": 75,
        "left_pan.vel": math.degrees(1),
        "gripper.vel": 100,
        "gripper.effort": 3,
    }
    for wrong, words in (({"position": [1]}, "1 values for the 2 joints"), ({"name": ["pan", "pan"]}, "both called")):
        with refused("bad_input", words):
            Translator(robot_map, entry, cdr.JOINT_STATE).read(decoded(cdr.JOINT_STATE, fields | wrong))


def test_a_wrench_and_odometry():
    def read(type_name, fields):
        return Translator(Map(units="degrees"), Entry(topic="/t"), type_name).read(decoded(type_name, fields))

    wrench = read(cdr.WRENCH, {"wrench": {"force": {"y": 2.0}, "torque": {"z": -1.0}}})
    assert [(name, value) for name, value in wrench.items() if value] == [("wrench.fy", 2), ("wrench.tz", -1)]
    odometry = {"child_frame_id": "base", "twist": {"twist": {"linear": {"x": 0.5}, "angular": {"z": math.pi}}}}
    assert read(cdr.ODOMETRY, odometry) == {"x.vel": 0.5, "y.vel": 0, "theta.vel": 180}


@pytest.mark.parametrize("form", ROTATIONS)
def test_a_pose_goes_there_and_back(form):
    translator = Translator(Map(units="degrees"), Entry(topic="/t", rotation=form), cdr.POSE)
    for turn in Rotation.random(20, 3):
        pose = {"position": {"x": 0.25}, "orientation": dict(zip("xyzw", turn.as_quat(), strict=True))}
        values = translator.read(decoded(cdr.POSE, {"pose": pose}))
        expected = {
            "vector": turn.as_rotvec(),
            "quaternion": turn.as_quat(),
            "euler": turn.as_euler("xyz"),
            "6d": turn.as_matrix().T.ravel()[:6],
        }
        assert list(values.values()) == pytest.approx([0.25, 0, 0, *expected[form]])
        sent = STORE.deserialize_cdr(translator.write(values, {"frame_id": "base"}, 0), cdr.POSE)
        turned = Rotation.from_quat([getattr(sent.pose.orientation, axis) for axis in "xyzw"])
        assert (sent.header.frame_id, sent.pose.position.x) == ("base", 0.25) and turned.approx_equal(turn)
    with refused("bad_input", "is no rotation"):
        translator.read(decoded(cdr.POSE, {}))


def test_rosbags_reads_our_commands():
    def sent(type_name, targets, joints):
        translator = Translator(Map(units="degrees"), Entry(topic="/t", joints=joints), type_name)
        return STORE.deserialize_cdr(translator.write(targets, {"stamp": cdr.time_of(7.5)}, 0.04), type_name)

    targets, order = {"pan": 180.0, "lift": -90.0}, ("lift", "pan")
    assert sent(cdr.FLOAT_ARRAY, targets, order).data.tolist() == [-math.pi / 2, math.pi]
    assert sent(cdr.JOINT_STATE, targets, order).position.tolist() == [-math.pi / 2, math.pi]
    (point,) = (trajectory := sent(cdr.TRAJECTORY, targets, order)).points
    assert (trajectory.joint_names, point.positions.tolist()) == (["lift", "pan"], [-math.pi / 2, math.pi])
    assert (trajectory.header.stamp.sec, point.time_from_start.nanosec, len(point.velocities)) == (0, 40_000_000, 0)
    twist = sent(cdr.TWIST, {"x.vel": 0.5, "theta.vel": 180.0}, ("theta.vel", "x.vel"))
    assert (twist.linear.x, twist.linear.y, twist.angular.z) == (0.5, 0, math.pi)
    assert sent(cdr.TWIST_STAMPED, {"y.vel": 1.0}, ("y.vel",)).header.stamp.sec == 7
