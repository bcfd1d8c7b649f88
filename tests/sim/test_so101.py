"""The pick-and-place task's rules, its shipped policy, and `nori-bus demo --robot so101`."""

import json
import os
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

from benchmarks import grasp
from nori_bus.robot.driver import build_driver
from nori_bus.sim.so101 import JOINTS, POLICY
from nori_bus.sim.so101.scene import TRAY_XY_M
from nori_bus.sim.so101.task import PickAndPlace
from tests.support.commands import ROOT, bus_variables, nori_bus
from tests.support.docs import documented_command
from tests.support.opengl import needs_opengl


@pytest.fixture(scope="module")
def world():
    return PickAndPlace()


def outcome(world, *places):
    """With the cube let go at each of these places in turn."""
    world.reset()
    for place in places:
        world.cube_m[:] = place
        for _ in range(20):
            world.step(1 / 30)
    return world.success


def demo(*flags):
    done = nori_bus("demo", "--robot=so101", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_success_is_a_cube_that_was_lifted_and_lies_in_the_tray(world):
    x, y = TRAY_XY_M
    assert outcome(world, (x, y, 0.06)) is True
    assert outcome(world, (x, y, 0.016)) is None, "it was never lifted"
    assert outcome(world, (x + 0.07, y, 0.06)) is None, "it lies beside the tray"
    assert outcome(world, (x + 0.07, y, 0.06), (x, y, 0.016)) is True
    assert outcome(world, *[(0.2, 0.1, 0.06)] * 16) is False, "time is up"


def test_a_seed_gives_its_scene_and_the_names_are_lerobots():
    driver = build_driver("mujoco", {"cameras": "", "seed": "7"})
    driver.connect()
    assert driver.joints == tuple(f"{joint}.pos" for joint in JOINTS)
    assert (driver.units, driver.profile, driver.robot_type) == ("degrees", "so101", "so_follower")
    scenes = [driver.world.snapshot()]
    for seed in (None, 7, None):
        assert seed is None or driver.seed_next(seed)
        driver.reset()
        scenes.append(driver.world.snapshot())
    assert np.array_equal(scenes[:2], scenes[2:]) and not np.allclose(scenes[0], scenes[1], atol=0.01)


def test_the_conveyor_carries_the_cube_and_the_wrong_one_alike():
    true, lying = PickAndPlace(1, has_conveyor=True), PickAndPlace(0, has_conveyor=True, shows_wrong_cube=True)
    start = true.cube_m.copy()
    true.step(2.0), lying.step(2.0)
    assert true.cube_m - start == pytest.approx([0, 0.06, 0], abs=1e-3)
    assert lying.snapshot()[6:9] == pytest.approx(true.cube_m, abs=1e-3)
    assert np.linalg.norm(lying.cube_m - true.cube_m) > 0.02


@needs_opengl
@pytest.mark.parametrize("conveyor", [False, True])
def test_the_player_grasps_at_the_first_try_with_half_a_second_of_delay(conveyor):
    assert POLICY.stat().st_size < 2_000_000
    with grasp.opened_arena(conveyor=conveyor) as arena:
        assert grasp.measure(arena, grasp.STRATEGIES["player"], 500, 3)[:2] == (100, 100)


@needs_opengl
def test_the_demo_places_the_cube_and_a_delay_is_simulated_time():
    report = demo("--episodes=2", "--delay-ms=300")
    assert (report["successes"], report["starved_ticks"], report["late_ticks"]) == (2, 0, 0)
    assert report["latency_ms"]["median"] == report["latency_ms"]["p99"] == pytest.approx(300)


@pytest.mark.skipif(sys.platform != "linux", reason="the remedy is Linux's")
@pytest.mark.parametrize("variables", [{}, {"MUJOCO_GL": "egl"}, {"MUJOCO_GL": "vulkan"}], ids=str)
def test_no_opengl_is_one_line_that_says_what_to_install(variables):
    env = {name: value for name, value in os.environ.items() if name != "MUJOCO_GL"}
    done = nori_bus("demo", "--robot=so101", env=env | {"__EGL_VENDOR_LIBRARY_DIRS": "/nonexistent", **variables})
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "apt install libegl1" in line


@pytest.mark.slow
@needs_opengl
@pytest.mark.timeout(900)
def test_the_policy_places_unseen_cubes_unless_the_camera_lies(tmp_path):
    report = demo("--episodes=50", "--out", tmp_path)
    assert report["successes"] >= 45
    with PIL.Image.open(report["gif"]) as gif:
        assert gif.n_frames > 60
    assert demo("--episodes=50", "--wrong-target")["successes"] <= 7


@pytest.mark.slow
@needs_opengl
def test_the_documented_run_is_recorded_with_its_depth(rig, tmp_path):
    _, _, *arguments = documented_command("simulator.md", "pick.onnx")
    node = rig.process(*arguments, cwd=ROOT)
    flags = documented_command("simulator.md", "--driver mujoco")[1:]
    done = nori_bus(*flags, "--json", env=os.environ | bus_variables(rig, node), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["successes"] == 3
    assert "depth/front" in nori_bus("info", "run.mcap", cwd=tmp_path).stdout


@pytest.mark.slow
@needs_opengl
def test_lerobots_playback_is_driven_so_that_it_succeeds():
    pytest.importorskip("lerobot")
    with grasp.opened_arena(conveyor=False) as arena:
        for name in ("LeRobot", "LeRobot, every 0.3 s"):
            assert grasp.measure(arena, grasp.STRATEGIES[name], 300, 3).success_percent == 100


@pytest.mark.slow
@needs_opengl
@pytest.mark.timeout(900)
def test_the_script_trains_a_policy_that_works(tmp_path):
    command = [sys.executable, ROOT / "scripts/train_so101_policy.py", "--steps=8000", "--out", tmp_path / "new.onnx"]
    subprocess.run(command, check=True, capture_output=True)
    assert demo("--episodes=10", "--model", tmp_path / "new.onnx")["successes"] >= 8
