"""The Gymnasium driver, on gym-pusht and on environments that come with Gymnasium."""

import json

import numpy as np
import pytest

from nori_bus.robot.driver import build_driver
from tests.support.adapters import Script
from tests.support.bus import refused
from tests.support.commands import Child, bus_variables
from tests.support.docs import documented_command

pytest.importorskip("gym_pusht")

PUSHT = {"env": "gym_pusht/PushT-v0", "options": "obs_type:pixels_agent_pos,max_episode_steps:3", "seed": "1"}


@pytest.fixture(autouse=True)
def _no_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def connected(**settings):
    driver = build_driver("gym", settings)
    driver.connect()
    return driver


def test_the_documented_command_plays_pusht_episodes(rig):
    script = Script(lambda _: np.full((8, 2), 30.0), joints=("x", "y"), cameras=("image",), horizon=8, chunk_hz=10)
    command = documented_command("drivers.md", "--driver gym")
    command = [f"{word},max_episode_steps:20" if word.startswith("options=") else word for word in command]
    with Child(*command, "--episodes=2", "--json", env=bus_variables(rig, script.serve(rig))) as robot:
        summary = json.loads(robot.finish().splitlines()[-1])
    assert (summary["episodes"], summary["successes"], summary["rejected_chunks"]) == (2, 0, 0)
    assert script.seen[0].images["image"].shape == (96, 96, 3)
    distances = [np.abs(seen.state - 30).max() for seen in script.seen]
    assert distances[0] > 20 and min(distances) < 5


def test_only_an_action_is_a_step_and_the_end_is_reported():
    driver = connected(**PUSHT)
    assert (driver.joints, driver.cameras, driver.rate_hz) == (("action0", "action1"), ("image",), 10)
    start, targets = driver.observe(), {"action0": 1e6, "action1": 0}
    driver.hold(targets)
    assert driver.observe().state == start.state
    for _ in range(3):
        assert driver.observe().success is None
        driver.apply(targets)
    end = driver.observe()
    assert end.success is False and start.state["action0"] < end.state["action0"] < 600
    driver.apply(targets)
    assert driver.observe().state == end.state


def test_each_episode_has_the_next_seed():
    driver = connected(**PUSHT)
    assert driver.reset()
    assert driver.observe().state == connected(**{**PUSHT, "seed": "2"}).observe().state
    assert driver.observe().state != connected(**PUSHT).observe().state


def test_success_comes_from_the_environment():
    driver = connected(**PUSHT)
    driver._env.unwrapped.success_threshold = -1.0
    driver.apply({"action0": 0, "action1": 0})
    assert driver.observe().success is True


def test_an_environment_of_forces_with_a_rendered_camera():
    driver = connected(env="Pendulum-v1", joints="torque", state_names="cos,sin,speed", render="side")
    reading = driver.observe()
    assert (list(reading.state), driver.velocity_joints) == (["cos", "sin", "speed"], ("torque",))
    assert reading.images["side"].shape == (500, 500, 3)


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"env": "Nowhere-v0"}, "bad_setting", "Nowhere"),
        ({"env": "CartPole-v1"}, "unsupported", "Discrete"),
        ({"env": "Pendulum-v1", "options": "colour:red"}, "bad_setting", "colour"),
        ({**PUSHT, "joints": "x"}, "bad_setting", "2 distinct names"),
        ({**PUSHT, "state": "agent_pose"}, "bad_setting", "did you mean agent_pos"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, code, words):
    with refused(code, words):
        connected(**settings)


@pytest.mark.slow
def test_an_environment_says_whether_it_takes_deltas(rig):
    """MountainCar's one action is as good as any: the driver only passes it on."""
    script = Script(
        lambda _: np.full((8, 1), 0.25), joints=("push",), cameras=(), horizon=8, state_dim=0, action_kinds="delta"
    )
    flags = ["--driver=gym", "--set=env=MountainCarContinuous-v0", "--set=joints=push", "--dry-run"]
    variables = bus_variables(rig, script.serve(rig))
    with Child("nori-bus", "robot", *flags, env=variables) as robot:
        assert "gives deltas for push, where the robot takes velocities" in robot.finish(status=1)
    with Child("nori-bus", "robot", *flags, "--set=action_kinds=delta", "--json", env=variables) as robot:
        assert json.loads(robot.finish().splitlines()[-1])["sessions"][0]["first_target"] == {"push": 0.25}


def test_a_position_that_is_not_observed_reads_as_its_last_target():
    driver = connected(env="Pendulum-v1", joints="grip", action_kinds="absolute")
    assert (driver.velocity_joints, driver.observe().state["grip"]) == ((), 0)
    driver.apply({"grip": 1.5})
    assert driver.observe().state["grip"] == 1.5
