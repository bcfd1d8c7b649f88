"""The examples of docs/robot.md, drivers.md and safety.md, run as they stand."""

import json

import numpy as np

from nori_bus.cli.robot import robot
from nori_bus.launch.node import NodeProcess
from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import load_profile
from tests.support.adapters import Script
from tests.support.commands import ROOT, Child, bus_variables, nori_bus
from tests.support.docs import documented_block, documented_command


def test_the_simulator_example(rig):
    node_line, robot_line = documented_block("robot.md", "--driver sim").splitlines()
    node = rig.enter_context(NodeProcess(node_line.split()[2:], cwd=ROOT))
    done = nori_bus(*robot_line.split()[1:], f"--node={node.address}", "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["episodes"]) == (0, 3) and summary["successes"] >= 1


def test_the_documented_driver_moves_and_returns_to_rest(rig, tmp_path):
    (tmp_path / "turret.py").write_text(documented_block("drivers.md", "class Turret"))
    (tmp_path / "turret.json").write_text(documented_block("drivers.md", '"max_speed"'))
    script = Script(lambda _: np.tile([10, -5], (30, 1)), joints=("tilt", "pan"), cameras=("eye",), horizon=30)
    node = script.serve(rig)
    command, env = documented_command("drivers.md", "turret:Turret"), bus_variables(rig, node)

    with Child(*command, "--dry-run", cwd=tmp_path, env=env) as robot:
        assert "Nothing was sent" in robot.finish()
    with Child(*command, "--start", cwd=tmp_path, env=env) as robot:
        robot.until(lambda: script.seen[-1].state.tolist() == [10, -5])
    assert script.seen[-1].images["eye"].shape == (240, 320, 3)
    with Child(*command, "--start", "--episodes=1", "--episode-s=0.5", cwd=tmp_path, env=env) as robot:
        assert "torque is released" in robot.finish()


def test_the_profile_example(tmp_path):
    (path := tmp_path / "profile.json").write_text(documented_block("safety.md", "max_speed"))
    assert load_profile(path).limits_of("gripper").tolerance == 35


def test_the_calibration_example(tmp_path):
    (path := tmp_path / "calibration.json").write_text(documented_block("robot.md", '"gain"'))
    assert load_calibration(path).scales["shoulder_lift"].inverse == (-1, 90)


def test_every_flag_is_on_the_page():
    page = (ROOT / "docs/robot.md").read_text()
    assert [flag for option in robot.params for flag in option.opts if flag not in page] == []
