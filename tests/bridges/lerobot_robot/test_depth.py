"""LeRobot's own SO-101 and RealSense classes, on emulated servos and a stand-in for the camera's library."""

import time
from contextlib import closing
from itertools import count
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

pytest.importorskip("lerobot")

from lerobot.cameras.realsense import camera_realsense

from nori_bus import Depth
from nori_bus.robot.driver import build_driver
from nori_foreign.lerobot import sensed_millimetres
from tests.support.bus import eventually, rough_depth, solid
from tests.support.lerobot_sim.servos import Servos


def frames_of(seed):
    time.sleep(1 / 30)
    colour, depth = (SimpleNamespace(get_data=data.copy) for data in (solid((255, 0, 0)), rough_depth(seed)))
    return True, SimpleNamespace(get_color_frame=lambda: colour, get_depth_frame=lambda: depth)


# Slow, as LeRobot gives a servo 50 ms to answer, which a loaded machine cannot promise.
@pytest.mark.slow
@pytest.mark.parametrize(("options", "count_m"), [("color_mode: bgr", 0.001), ("use_rgb: false", 0.0001)])
def test_a_realsenses_depth_is_read_once_exactly_and_with_its_time(tmp_path, monkeypatch, caplog, options, count_m):
    library, seeds = MagicMock(), count()
    pipeline = library.pipeline.return_value
    pipeline.try_wait_for_frames = lambda timeout_ms: frames_of(next(seeds))
    pipeline.start.return_value.get_device.return_value.first_depth_sensor.return_value.get_depth_scale = lambda: (
        count_m
    )
    monkeypatch.setattr(camera_realsense, "rs", library)
    monkeypatch.setattr(camera_realsense, "require_package", lambda *names, **options: None)
    camera = (
        f"type: intelrealsense, serial_number_or_name: '1', width: 32, height: 24, fps: 30, use_depth: true, {options}"
    )
    with closing(Servos()) as servos:
        servos.save_calibration(tmp_path / "arm.json")
        flags = ["--robot.type=so101_follower", "--robot.id=arm", f"--robot.calibration_dir={tmp_path}"]
        driver = build_driver(
            "lerobot", {}, [*flags, f"--robot.port={servos.port}", f"--robot.cameras={{wrist: {{{camera}}}}}"]
        )
        driver.connect()
        try:
            readings = []
            eventually(
                lambda: (
                    readings.extend(driver.observe() for _ in range(3)) or sum(bool(one.depths) for one in readings) > 3
                )
            )
        finally:
            driver.close(release_torque=True)
    sensed = {rough_depth(seed).tobytes() for seed in range(next(seeds))}
    read = [Depth.of(one.depths["wrist"], "raw").data for one in readings if one.depths]
    assert len(set(read) & sensed) == len(read)
    times_s = [one.captured_s["wrist"] for one in readings if one.depths]
    assert times_s == sorted(times_s)
    assert {name for one in readings for name in one.images} == ({"wrist"} if "bgr" in options else set())
    assert ("counts depth in 0.1 mm" in caplog.text) == (count_m != 0.001)


def test_a_simulators_metres_become_millimetres():
    assert sensed_millimetres(np.float32([0.0004, 1.2346, np.nan, np.inf, -1, 70])).tolist() == [0, 1235, 0, 0, 0, 0]
