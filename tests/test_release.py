"""The promise that released programs keep working: the first release beside today's code, both ways round."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.bus import eventually, free_port
from tests.support.commands import REACH_POLICY
from tests.support.release import install_first_release

pytestmark = pytest.mark.slow

PROGRAM = """
import sys, time
import numpy as np
from nori_bus import BusError, Client

address, keys, admin_keys = sys.argv[1:]
with Client(address, keys) as bus, Client(address, admin_keys) as admin:
    latch, meta = bus.obey(), bus.wait_ready()
    frame, state = np.zeros((64, 64, 3), np.uint8), np.full(meta.state_dim, 45.0)
    with admin.subscribe("arm1/*", depth=8) as topics:
        bus.publish_image(meta.cameras[0], frame, encoding="raw")
        bus.publish_state(state)
        chunk = bus.act(seed=1)
        assert {topics.get(20).topic.split("/")[1] for _ in range(3)} == {"camera", "state", "calls"}
    assert (bus.act(images=[frame], state=state, encoding="raw", seed=1).actions == chunk.actions).all()
    bus.reset()

    assert admin.set_task("wave", "arm1", timeout_s=20).acknowledged == ["arm1"] and latch.task.text == "wave"
    assert admin.stop(reason="lunch", timeout_s=20).acknowledged == ["arm1"] and latch.stop.reason == "lunch"
    try:
        bus.act(images=[frame], state=state)
        sys.exit("a stopped robot was served")
    except BusError as error:
        assert error.code == "stopped"
    assert admin.resume(timeout_s=20).acknowledged == ["arm1"] and not latch.stop

    for order, stopped_by in ((lambda: latch.stop_here("a key"), "the robot"), (latch.resume_here, None)):
        order()
        while admin.stats().robots[0].stopped_by != stopped_by:
            time.sleep(0.05)
print("done")
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return install_first_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(params=["a released client", "a released node"])
def pair(request, released, rig):
    """The client's Python, and the address of a node of the other release."""
    client, node = (released, sys.executable) if request.param == "a released client" else (sys.executable, released)
    address = f"tcp://127.0.0.1:{free_port()}"
    flags = "--kind", "onnx", "--model", REACH_POLICY, "--keys", rig.keys.path, "--bind", address, "--max-age-s", "5"
    with running(rig, node, "node", *flags):
        yield client, address


@contextmanager
def running(rig, python, *arguments):
    with subprocess.Popen([python, "-m", "nori_bus", *arguments], cwd=rig.folder, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def run(rig, *argv):
    done = subprocess.run(argv, cwd=rig.folder, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_release_is_not_todays_code(released, rig):
    assert str(released.parents[1]) in run(rig, released, "-c", "import nori_bus; print(nori_bus.__file__)")


def test_a_program_is_served(pair, rig):
    python, address = pair
    assert run(rig, python, "-c", PROGRAM, address, rig.bundle("arm1"), rig.keys.path) == "done\n"


def test_a_robot_reaches_its_targets(pair, rig):
    python, address = pair
    flags = "--driver", "sim", "--episodes", "3", "--json", "--node", address, "--keys", rig.bundle("arm1")
    assert json.loads(run(rig, python, "-m", "nori_bus", "robot", *flags))["successes"] == 3


def test_either_releases_commands_stop_and_resume_a_robot(pair, released, rig):
    python, address = pair
    admin, flags = rig.client(address, "ops", "admin"), ("--node", address, "--keys", rig.bundle("arm1"))
    with running(rig, python, "robot", "--driver", "sim", "--set", "endless=true", *flags):
        for tool in (released, sys.executable):
            calls = sum(robot.calls for robot in admin.stats().robots)
            eventually(lambda calls=calls: sum(robot.calls for robot in admin.stats().robots) > calls + 2, 60)
            assert "arm1 acknowledged the stop" in run(rig, tool, "-m", "nori_bus", "stop", *flags)
            assert "STOPPED by arm1" in run(rig, tool, "-m", "nori_bus", "status", *flags)
            assert "arm1 acknowledged the resume" in run(rig, tool, "-m", "nori_bus", "resume", *flags)
