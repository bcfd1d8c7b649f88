import json

import pytest

from nori_bus.robot.config.calibration import load_calibration
from tests.support.bus import refused

MOTOR = {"id": 1, "drive_mode": 0, "homing_offset": -300, "range_min": 900, "range_max": 3100}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"version": 1, "joints": {"shoulder": {"offset": 5}, "elbow": {"gain": "1,5"}}}, "of elbow"),
        ({"version": 1, "joints": {"elbow": {"offset": float("nan")}}}, "of elbow"),
        ({"version": 1, "joints": {"elbow": 2}}, "of elbow"),
        ({"A": [1, 1, "x", 1, 1, 1], "B": [0] * 6}, "of elbow_flex"),
        ({"right": {"A": [1] * 6, "B": [0] * 5 + [None]}}, "of right/gripper"),
        ({"left": {"A": [1] * 5, "B": [0] * 6}}, "of left in"),
        ({"shoulder_pan": MOTOR}, "LeRobot's motor calibration"),
        ({"left": MOTOR, "a": MOTOR}, "LeRobot's motor calibration"),
        ({"homing_offset": [-2048], "drive_mode": [0], "motor_names": ["gripper"]}, "LeRobot's motor calibration"),
    ],
)
def test_a_refusal_names_the_joint_or_the_kind_of_file(tmp_path, fields, named):
    (path := tmp_path / "arm.json").write_text(json.dumps(fields))
    with refused("bad_setting", named, "arm.json"):
        load_calibration(path)
