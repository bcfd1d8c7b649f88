"""Depth from a driver, through `nori-bus robot`, to a model and a recording."""

import signal

import numpy as np
import pytest

from nori_bus.robot.cameras import Cameras
from tests.robot.test_command import Robot, creeping
from tests.support.bus import eventually, rough_depth
from tests.support.recordings import read


def is_as_sensed(depth):
    sensed = rough_depth(seed := int(depth[1, 0]))
    sensed[1, 0] = seed
    return np.array_equal(depth, sensed)


def test_the_model_and_the_recording_get_what_the_driver_sensed(rig):
    script, path = creeping(depths=("wrist",)), rig.folder / "run.mcap"
    robot = Robot(rig, script.serve(rig), "--start", "--max-side-px=4", f"--record={path}", driver="Sensing")
    eventually(lambda: len(robot.commands) > 10 and len(script.seen) > 1, 60)
    robot.process.send_signal(signal.SIGINT)
    robot.process.wait(60)
    recorded = [stored.depth.to_millimetres() for stored in read(path, "arm1/depth/wrist")]
    assert recorded
    assert all(map(is_as_sensed, [*recorded, *(seen.depths["wrist"] for seen in script.seen)]))


@pytest.mark.slow
def test_depth_in_metres_moves_nothing_and_is_named(rig):
    robot = Robot(rig, creeping(depths=("wrist",)).serve(rig), "--start", "--set=metres=true", driver="Sensing")
    eventually(lambda: "metres * 1000" in (rig.folder / "errors.txt").read_text(), 60)
    assert "apply" not in [command for command, _ in robot.commands]


def test_frozen_depth_is_noticed_and_a_sensor_that_reads_nothing_is_not():
    cameras = Cameras(frozen_after_s=2)
    for sensed_s in range(4):
        cameras.encode_depth("frozen", rough_depth(), sensed_s)
        cameras.encode_depth("covered", np.zeros((4, 4), np.uint16), sensed_s)
        cameras.encode_depth("live", rough_depth(sensed_s), sensed_s)
    assert [*cameras.frozen] == ["frozen"]
