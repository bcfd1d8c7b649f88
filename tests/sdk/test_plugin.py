"""examples/plugin, built and installed as a third party's package, and used through the command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zmq

from tests.support.commands import ROOT, Child, bus_variables, nori_bus

RAMP = 0.01 * np.arange(1, 31)[:, None]
SMOOTHED = np.vstack([[0.01], RAMP[1:] - 0.005])
SMOOTH_CREEP = ("--set", "inner=acme.creep:Creep")


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable, "--no-deps"]
    subprocess.run([*install, "--target", folder / "site", source], check=True)
    return {**os.environ, "PYTHONPATH": str(folder / "site")}


def test_the_driver_reaches_its_goal_under_the_wrapped_policy(rig, env):
    node = rig.process("--kind=smooth", *SMOOTH_CREEP, "--max-age-s=30", env=env)
    bus = rig.client(node, "viewer")
    np.testing.assert_allclose(bus.act(state=[2.0]).actions, 2 + SMOOTHED, atol=1e-6)
    assert bus.wait_ready().checkpoint.startswith("smooth:acme.creep:Creep")

    flags = ("--driver=acme", "--set=goal=0.2", "--task=slide", "--episodes=1", "--max-age-s=30", "--json")
    done = nori_bus("robot", *flags, env=env | bus_variables(rig, node))
    assert json.loads(done.stdout)["successes"] == 1, done.stderr


def test_the_replay_source_passes_the_right_policy_and_fails_another(tmp_path, env):
    steps = [{"state": [x], "actions": (x + RAMP).tolist()} for x in (0.0, 0.5, 1.0)]
    (path := tmp_path / "steps.json").write_text(json.dumps(steps), "utf-8-sig")
    replay = ("replay", f"acme:{path}", "--kind=acme.creep:Creep", "--json")
    right, wrong = nori_bus(*replay, "--from-s=1", env=env), nori_bus(*replay, "--set=step=0.02", env=env)
    assert (right.returncode, json.loads(right.stdout)["acts"]) == (0, 2)
    assert (wrong.returncode, json.loads(wrong.stdout)["acts"]) == (1, 3)


def test_the_bridge_answers_through_a_node_of_its_own(env):
    with (
        Child("nori-bus", "bridge", "acme", "smooth", *SMOOTH_CREEP, "--port=0", env=env) as bridge,
        zmq.Context() as context,
        context.socket(zmq.REQ) as controller,
    ):
        controller.rcvtimeo, controller.linger = 60_000, 0
        controller.connect(bridge.wait_for(r"^listening on (tcp\S+)")[0])
        controller.send_json([1.0, 2.0])
        assert "[bad_input]" in controller.recv_json()["error"]
        controller.send_json([1.0])
        np.testing.assert_allclose(controller.recv_json()["actions"], 1 + SMOOTHED, atol=1e-6)
        assert bridge.stop() == 0
