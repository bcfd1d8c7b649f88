"""Drivers and cameras that misbehave, on an injected clock."""

import time
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from nori_bus import Image
from nori_bus.robot.cameras import Cameras
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.preview import dry_run
from tests.robot.bench import JOINTS, Bench, policy, ramp
from tests.support.bus import refused


def rolling(**options):
    joints = (*JOINTS, "wheel")
    runner = policy(lambda observation: ramp(observation) * [1, 1, 0] + [0, 0, 8], joints=joints, cameras=("eye",))
    bench = Bench(runner, toy={"joints": joints, "velocity_joints": ("wheel",), "cameras": ("eye",)}, **options)
    bench.play(1)
    return bench


def lost_packet(*arguments):
    raise ConnectionError("no status packet")


def changed(**fields):
    return lambda observe: replace(observe(), **fields)


FAILURES = [
    ("observe", lost_packet, "observe() failed at test_glitches.py"),
    ("apply", lost_packet, "ConnectionError: no status packet"),
    ("observe", lambda observe: None, "no usable Reading"),
    ("observe", changed(state={"lift": None}), "no usable Reading"),
    ("observe", changed(state_captured_s=-5.0), "s old"),
    ("observe", changed(images={"eye": b"\xff\xd8\xff\xe0junk"}), "camera eye gave a bad frame"),
    ("observe", changed(images={"eye": None}), "camera eye gave a bad frame"),
    ("observe", changed(images={"eye": np.zeros((8, 8), np.uint16)}), "uint16"),
]


def play_with(bench, method, failure, duration_s):
    sound = getattr(bench.toy, method)
    setattr(bench.toy, method, lambda *arguments: failure(sound, *arguments))
    ticks = bench.play(duration_s)
    setattr(bench.toy, method, sound)
    return ticks


@pytest.mark.parametrize(("method", "failure", "named"), FAILURES)
def test_one_failure_is_a_hold_and_a_retry(method, failure, named):
    bench = rolling()
    ticks = play_with(bench, method, failure, 1 / 30) + bench.play(1)
    assert [(tick.motion, tick.sent["wheel"]) for tick in ticks if not tick.played] == [("holding", 0)]
    assert named in bench.said("glitch")[0] and (bench.report.glitches, bench.report.faults) == (1, 0)
    assert 0 <= np.diff(bench.sent()).min() <= np.diff(bench.sent()).max() <= 1.001


@pytest.mark.parametrize(("method", "failure", "named"), FAILURES)
def test_a_failure_that_lasts_is_a_fault_that_can_be_resumed(method, failure, named):
    bench = rolling()
    play_with(bench, method, failure, 1)
    assert named in bench.latch.stop.reason and bench.report.faults == 1
    assert bench.toy.commands[-1] == ("hold", {**bench.ticks[-1].sent, "wheel": 0})
    assert bench.play(1)[-1].motion == "stopped"
    bench.latch.resume_here()
    assert bench.play(1)[-1].motion == "playing"


def test_a_lost_packet_now_and_then_is_never_a_fault():
    bench, calls = rolling(), count()
    play_with(bench, "observe", lambda observe: observe() if next(calls) % 10 else lost_packet(), 5)
    assert (bench.report.glitches, bench.report.faults) == (15, 0)


def test_a_reading_that_failed_is_not_published_as_new():
    bench = rolling()
    last = bench.nodes.bus.states["state"]
    play_with(bench, "observe", lost_packet, 0.3)
    assert bench.nodes.bus.states["state"] is last


def test_a_stop_is_acknowledged_only_once_the_driver_has_taken_a_hold():
    bench = rolling()
    bench.latch.stop_here("test")
    held = [bench.latch.report("arm1", 0).held]
    play_with(bench, "hold", lost_packet, 0.2)
    held.append(bench.latch.report("arm1", 0).held)
    bench.play(1 / 30)
    assert [*held, bench.latch.report("arm1", 0).held] == [False, False, True]


def test_one_bad_first_reading_does_not_refuse_the_start():
    bench = Bench()
    bench.toy.stuck = {"lift": np.nan}
    assert not bench.play(0.1)[-1].sent
    bench.toy.stuck = {}
    assert bench.play(1)[-1].motion == "playing"


def test_a_dry_run_names_the_frame_that_is_bad():
    bench = Bench(policy(cameras=("eye",)))
    observe = bench.toy.observe
    bench.toy.observe = lambda: replace(observe(), images={"eye": np.zeros((8, 8, 3), np.float32)})
    with refused("bad_input", "camera eye gave a bad frame", "float32"):
        dry_run(bench.loop, bench.policy, Console())


def test_what_the_driver_really_sent_and_when_it_really_read_are_published():
    bench = rolling()
    bench.toy.apply = lambda targets: {"lift": np.float32(7), "other": 1}
    (tick,) = play_with(bench, "observe", changed(state_captured_s=0.75), 1 / 30)
    assert bench.nodes.bus.data["actions"][-1] == {"lift": 7, "gripper": tick.sent["gripper"], "wheel": 8}
    assert bench.nodes.bus.states["state"][1] == 0.75


def warnings(bench):
    return bench.latch.report("arm1", 0).warnings


def test_a_frame_that_stays_the_same_is_a_warning_until_it_changes():
    bench = rolling(cameras=Cameras(frozen_after_s=3))  # the toy draws the same picture, in a new array each time
    assert (bench.play(1.9)[-1].motion, warnings(bench)) == ("playing", [])
    assert bench.play(1)[-1].motion == "playing" and "camera eye has given the very same frame" in warnings(bench)[0]
    assert [event["text"] for event in bench.nodes.bus.data["events"]] == warnings(bench)
    play_with(bench, "observe", changed(images={"eye": np.zeros((8, 8, 3), np.uint8)}), 0.1)
    assert warnings(bench) == []


def test_on_request_a_frozen_camera_is_a_fault_and_a_buffer_that_is_drawn_in_again_is_not():
    bench, buffer = rolling(cameras=Cameras(frozen_after_s=2, is_frozen_a_fault=True)), np.zeros((8, 8, 3), np.uint8)
    play_with(bench, "observe", lambda observe: replace(observe(), images={"eye": buffer.__iadd__(9)}), 3)
    assert bench.latch.stop is None
    bench.play(2.2)
    assert "may be frozen" in bench.latch.stop.reason


def test_arrays_are_encoded_as_asked_and_a_cameras_own_jpeg_is_left_alone():
    pixels, now_s = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), time.monotonic()
    assert (Cameras(encoding="raw").encode("eye", pixels, now_s).to_rgb() == pixels).all()
    assert Cameras(quality=30).encode("eye", pixels, now_s).data == (jpeg := Image.of(pixels, quality=30).data)
    assert Cameras(encoding="raw").encode("eye", jpeg, now_s).data == jpeg


@pytest.mark.parametrize(("max_side_px", "width"), [(32, 32), (100, 64)])
def test_a_frame_is_scaled_only_if_it_is_too_large_and_is_encoded_either_way(max_side_px, width):
    image = Cameras(max_side_px=max_side_px).encode("eye", np.zeros((48, 64, 3), np.uint8), 0.0)
    assert (image.encoding, image.width) == ("jpeg", width)
