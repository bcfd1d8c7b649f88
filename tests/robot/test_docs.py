"""The examples of docs/robot.md, drivers.md and safety.md, run as they stand."""

import numpy as np

from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import load_profile
from tests.support.adapters import Script
from tests.support.commands import REACH_POLICY, Child, bus_variables
from tests.support.docs import documented_block, documented_command


def save_the_documented_driver(folder):
    """Returns the command of its dry run."""
    (folder / "my_arm.py").write_text(documented_block("drivers.md", "class MyArm"))
    (folder / "my_arm.json").write_text(documented_block("drivers.md", '"max_speed"'))
    return documented_command("drivers.md", "my_arm:MyArm")


def test_the_documented_driver_moves_and_returns_to_rest(rig, tmp_path):
    script = Script(lambda _: np.tile([100, 55], (30, 1)), joints=("elbow", "shoulder"), cameras=("top",), horizon=30)
    *command, _ = save_the_documented_driver(tmp_path)
    env = bus_variables(rig, script.serve(rig))

    with Child(*command, "--start", cwd=tmp_path, env=env) as robot:
        robot.until(lambda: script.seen and script.seen[-1].state.tolist() == [100, 55])
    assert script.seen[-1].images["top"].shape == (64, 64, 3)
    with Child(*command, "--start", "--episodes=1", "--episode-s=0.5", cwd=tmp_path, env=env) as robot:
        assert "torque is released" in robot.finish() and "motors off" in robot.log


def test_the_documented_driver_fits_the_tutorials_node(rig, tmp_path):
    env = bus_variables(rig, rig.node("onnx", model=str(REACH_POLICY)))
    with Child(*save_the_documented_driver(tmp_path), cwd=tmp_path, env=env) as robot:
        assert "verdict: accepted" in robot.finish() and "Nothing was sent" in robot.log


def test_the_profile_example(tmp_path):
    (path := tmp_path / "profile.json").write_text(documented_block("safety.md", "max_speed"))
    assert load_profile(path).limits_of("gripper").tolerance == 35


def test_the_calibration_example(tmp_path):
    (path := tmp_path / "calibration.json").write_text(documented_block("robot.md", '"gain"'))
    assert load_calibration(path).scales["shoulder_lift"].inverse == (-1, 90)
