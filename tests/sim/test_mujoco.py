"""The MuJoCo driver on models that are not ours, with values worked out by hand."""

import json
import math
import os
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from benchmarks.virtual import Clock
from nori_bus.robot.driver import build_driver
from nori_bus.sim.physics.rendering import Renderer
from tests.support.adapters import Script
from tests.support.bus import eventually, refused
from tests.support.commands import bus_variables, nori_bus
from tests.support.opengl import needs_opengl

GANTRY = """
<mujoco>
  <option integrator="implicitfast" gravity="0 0 0"/>
  <worldbody>
    <geom type="box" size=".3 .3 .01" pos="0 0 -.01" rgba="0 1 0 1" contype="0" conaffinity="0"/>
    <camera name="rig/top" pos="0 0 1.5"/>
    <camera pos="0 0 2" projection="orthographic" fovy="1"/>
    <body pos="0 .2 .4">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="turn" axis="0 0 1"/>
      <geom type="box" size=".1 .1 .1" mass="1" rgba="1 0 0 1"/>
    </body>
    <body pos="5 0 0"><joint name="wheel"/><geom size=".1" mass="1"/></body>
    <body pos="6 0 0"><joint name="left" type="slide"/><geom size=".1" mass="1"/></body>
    <body pos="7 0 0"><joint name="free"/><geom size=".1"/></body>
  </worldbody>
  <tendon><fixed name="split"><joint joint="left" coef="1"/></fixed></tendon>
  <actuator>
    <motor name="thruster" joint="free"/>
    <position joint="x" kp="900" kv="60" ctrlrange="-.5 .5"/>
    <position name="yaw" joint="turn" kp="5" dampratio="1" gear="2"/>
    <velocity name="wheel" joint="wheel" kv="1"/>
    <general name="jaw" tendon="split" biastype="affine" gainprm=".1" biasprm="0 -1000 -60" ctrlrange="0 400"/>
  </actuator>
  <keyframe><key name="parked" qpos="-.3 0 0 0 0"/><key name="home" qpos="0 .5 0 .01 0"/></keyframe>
</mujoco>"""


@pytest.fixture
def gantry(tmp_path):
    (path := tmp_path / "gantry.xml").write_text(GANTRY)
    return path


@pytest.fixture
def opened(gantry):
    """A connected driver, from settings as `--set` gives them, on a clock that the test moves."""
    drivers = []

    def opened(**settings):
        drivers.append(driver := build_driver("mujoco", {"model": str(gantry), "cameras": "", **settings}))
        driver.clock = Clock()
        driver.connect()
        return driver

    yield opened
    for driver in drivers:
        driver.close(release_torque=True)


def settle(driver, targets, duration_s=2.0):
    sent = driver.apply(targets)
    for _ in range(10):
        driver.clock.sleep(duration_s / 10)
        reading = driver.observe()
    return sent, reading


def test_each_kind_of_servo_goes_where_it_is_told(opened, caplog):
    driver = opened()
    assert (driver.joints, driver.velocity_joints) == (("x", "yaw", "wheel", "jaw"), ("wheel",))
    assert (driver.units, driver.robot_type, driver.seed_next(3)) == ("radians", "gantry", False)
    assert "thruster" in caplog.text
    targets = {"x": 0.25, "yaw": -1.0, "wheel": 2.0, "jaw": 0.03}
    sent, reading = settle(driver, targets)
    assert sent == targets and reading.state == pytest.approx(targets, abs=1e-3)
    data = driver.world.data
    assert [*data.qpos[[0, 1, 3]], data.qvel[2]] == pytest.approx([0.25, -1.0, 0.03, 2.0], abs=1e-3)
    assert data.ctrl.tolist() == pytest.approx([0, 0.25, -2.0, 2.0, 300])


def test_degrees_are_for_hinges_and_what_was_clipped_is_reported(opened):
    driver = opened(units="degrees")
    sent, reading = settle(driver, {"x": 0.9, "yaw": 90.0, "wheel": 180.0, "jaw": -1.0})
    assert sent == pytest.approx({"x": 0.5, "yaw": 90.0, "wheel": 180.0, "jaw": 0.0})
    assert reading.state == pytest.approx(sent, abs=0.05)
    assert (driver.world.data.qpos[1], driver.world.data.qvel[2]) == pytest.approx((math.pi / 2, math.pi), abs=1e-3)


def test_an_episode_starts_at_its_keyframe_and_its_first_command(opened):
    assert opened(keyframe="parked").observe().state["x"] == -0.3
    driver = opened(time_limit_s="1")
    home = {"x": 0.0, "yaw": 0.5, "wheel": 0.0, "jaw": 0.01}
    driver.clock.sleep(60)
    assert (reading := driver.observe()).state == pytest.approx(home) and reading.success is None
    assert settle(driver, home | {"x": 0.2}, 0.9)[1].success is None
    assert settle(driver, home, 0.2)[1].success is False
    assert driver.reset() and driver.observe().state == pytest.approx(home)


@pytest.mark.parametrize("rate_hz", [7, 30, 1000])
def test_the_world_keeps_time_at_any_rate(opened, rate_hz):
    driver = opened()
    for _ in range(rate_hz):
        driver.apply({"wheel": 1.0})
        driver.clock.sleep(1 / rate_hz)
    driver.observe()
    assert driver.world.data.time == pytest.approx(1.0)


@needs_opengl
def test_pictures_are_upright_rgb_and_depth_is_in_millimetres(opened):
    driver = opened(cameras="rig_top", depth="rig_top,camera1", width="80", height="60")
    reading = driver.observe()
    assert driver.cameras == tuple(reading.images) == ("rig_top", "camera1")
    image, depth = reading.images["rig_top"], reading.depths["rig_top"]
    assert (image.shape, image.dtype, depth.shape, depth.dtype) == ((60, 80, 3), np.uint8, (60, 80), np.uint16)
    # The block is at y = 0.2 and its top is 1 m from the lens: 0.2 / tan(22.5 degrees) * 30 rows above the middle.
    assert (image[15, 40].argmax(), image[38, 40].argmax()) == (0, 1)
    assert [depth[15, 40], depth[38, 40], depth[38, 50], depth[0, 0]] == [1000, 1500, 1500, 0]
    assert reading.depths["camera1"][[18, 40], 40].tolist() == [1500, 2000]


@needs_opengl
def test_the_tick_does_not_wait_for_a_picture_and_a_frame_keeps_its_time(opened, monkeypatch):
    driver, may_draw, picture = opened(cameras="rig_top", width="32"), threading.Event(), Renderer.picture
    first = driver.observe().images["rig_top"]
    monkeypatch.setattr(Renderer, "picture", lambda *given: may_draw.wait(60) and picture(*given))
    driver.clock.sleep(5)
    assert not driver.observe().images
    assert not settle(driver, {"x": 0.4})[1].images
    may_draw.set()
    late = eventually(lambda: (reading := driver.observe()).images and reading)
    assert late.captured_s == {"rig_top": 5} and np.array_equal(late.images["rig_top"], first)

    moved = eventually(lambda: driver.observe().images)["rig_top"]
    assert not np.array_equal(moved, first)
    driver.reset()
    assert np.array_equal(driver.observe().images["rig_top"], first)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "absent.xml"}, ["no file absent.xml", "model=so101"]),
        ({"cameras": "top"}, ["no camera top", "rig_top"]),
        ({"depth": "side"}, ["no camera side"]),
        ({"keyframe": "hom"}, ["did you mean home"]),
        ({"width": "0"}, ["from 1 to 4096"]),
        ({"height": "4000"}, ["5333"]),
        ({"conveyor": "true"}, ["conveyor", "model=so101"]),
        ({"time_limit_s": "nan"}, ["above 0"]),
        ({"model": "so101", "units": "radians"}, ["MJCF"]),
        ({"model": "so101", "seed": "-1"}, ["negative"]),
    ],
)
def test_bad_settings_are_refused_by_name(opened, settings, words):
    with refused("bad_setting", *words):
        opened(**settings)


def test_bad_models_are_refused_by_name(opened, gantry):
    gantry.write_text(GANTRY.replace("<option", "<opton"))
    with refused("bad_setting", "opton"):
        opened()
    gantry.write_text(GANTRY.split("<position")[0] + "</actuator></mujoco>")
    with refused("unsupported", "<position>", "thruster"):
        opened()


def test_a_world_that_blows_up_is_not_played_on(opened, gantry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log there
    gantry.write_text(GANTRY.replace('kp="900"', 'kp="1e12"'))
    driver = opened()
    with refused("bad_input", "unstable"):
        settle(driver, {"x": 0.4})
    assert driver.reset() and driver.observe().state["x"] == 0


def test_lockstep_gives_the_same_run_however_slow_the_policy(rig, gantry):
    def run(thinks_s):
        seen = []

        def chase(observation):
            seen.append(observation.state.copy())
            time.sleep(thinks_s)
            return observation.state + np.outer(np.arange(1, 9), [0.01, 0.0])

        node = Script(chase, horizon=8, joints=("x", "yaw"), cameras=()).serve(rig)
        settings = [f"--set={item}" for item in (f"model={gantry}", "cameras=", "lockstep=true", "time_limit_s=0.5")]
        flags = ["--driver=mujoco", *settings, "--episodes=1", "--max-age-s=60", "--json"]
        done = nori_bus("robot", *flags, env=os.environ | bus_variables(rig, node))
        assert done.returncode == 0, done.stderr
        return np.array(seen), json.loads(done.stdout)

    (quick, report), (slow, slow_report) = run(0.0), run(0.3)  # longer than a whole chunk
    assert len(quick) > 4 and quick[-1, 0] > 0.05
    np.testing.assert_allclose(slow, quick, atol=1e-6)
    assert (slow_report["ticks"], slow_report["starved_ticks"]) == (report["ticks"], 0)


def test_a_viewer_with_no_display_is_one_line(rig, gantry):
    env = {name: value for name, value in os.environ.items() if "DISPLAY" not in name} | bus_variables(rig, rig.node())
    done = nori_bus("robot", "--driver=mujoco", f"--set=model={gantry}", "--set=cameras=", "--set=viewer=on", env=env)
    assert done.returncode == 1 and "no display" in done.stderr.splitlines()[-1]


@pytest.mark.slow
@needs_opengl
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="it needs Debian's xvfb")
def test_the_viewer_opens_and_closes_with_the_run():
    flags = ["--robot=so101", "--viewer", "--episodes=1", "--json"]
    done = subprocess.run(
        ["xvfb-run", "-a", sys.executable, "-m", "nori_bus", "demo", *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["successes"] == 1
