"""The promise that released programs keep working: the first release beside today's code, both ways round."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from nori_bus.sim.driver import SimDriver
from tests.support.adapters import Script
from tests.support.bus import eventually, free_port, refused, rough_depth, solid
from tests.support.commands import REACH_POLICY, ROOT
from tests.support.lab import Lab
from tests.support.recordings import SAMPLE, read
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


class SimWithDepth(SimDriver):
    def observe(self):
        return replace(super().observe(), depths={"wrist": rough_depth()})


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


def test_a_robot_with_depth_runs_and_no_released_program_is_sent_any(pair, released, rig):
    _, address = pair
    arm, flags = rig.client(address), ("--node", address, "--keys", rig.keys.path)
    meta = arm.description.meta
    with running(rig, released, "record", "run.mcap", *flags), arm.subscribe("arm1/*", depth=64) as heard:
        eventually(lambda: (rig.folder / "run.mcap").exists(), 60)

        def has_recorded_a_call():
            arm.publish_depth("wrist", rough_depth())
            arm.publish_state(np.full(meta.state_dim, 45.0))
            assert arm.act(images=[solid(height=64, width=64)], depths={"wrist": rough_depth()}).actions.size
            return read(rig.folder / "run.mcap", "arm1/calls")

        eventually(has_recorded_a_call, 60)
        topics = {heard.get(20).topic for _ in range(2)}
    assert ("arm1/depth/wrist" in topics) == (pair[0] == released)
    assert {stored.topic for stored in read(rig.folder / "run.mcap")} == {"arm1/state", "arm1/calls"}
    flags = "--driver", f"{__name__}:SimWithDepth", "--episodes", "2", "--json", "--node", address
    command = sys.executable, "-m", "nori_bus", "robot", *flags, "--keys", rig.bundle("arm2")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL)
    assert json.loads(done.stdout)["successes"] == 2, done.stderr
    assert done.stderr.count("too old to take depth") == (pair[0] != released)


def test_a_released_subscriber_reads_the_calls_of_a_policy_that_takes_depth(released, rig):
    node = Script(depths=("wrist",)).serve(rig)
    arm, flags = rig.client(node), ("--node", node.address, "--keys", rig.keys.path)
    with running(rig, released, "record", "run.mcap", *flags):
        eventually(lambda: (rig.folder / "run.mcap").exists(), 60)
        inputs = {"images": [solid()], "state": np.zeros(6), "depths": {"wrist": rough_depth()}}
        (first, *_) = eventually(lambda: arm.act(**inputs) and read(rig.folder / "run.mcap", "arm1/calls"), 60)
    assert (first.call.chunk.actions.shape, first.call.request.depths) == ((4, 6), None)


def test_the_release_opens_a_recording_with_depth(released, rig):
    info = json.loads(run(rig, released, "-m", "nori_bus", "info", SAMPLE.with_name("version-1-depth.mcap"), "--json"))
    assert (info["acts"], info["faults"], [*info["topics"]]) == (2, [], ["arm1/calls"])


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


def test_a_released_robot_is_refused_deltas_before_it_moves(released, rig):
    node = rig.node("onnx", model=REACH_POLICY, action_kinds="delta")
    command = (
        released,
        "-m",
        "nori_bus",
        "robot",
        "--driver",
        "sim",
        "--node",
        node.address,
        "--keys",
        rig.bundle("arm1"),
    )
    done = subprocess.run(
        command, cwd=rig.folder, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 1
    assert "the policy gives deltas for shoulder, elbow" in done.stderr
    assert "the robot is ready" not in done.stderr


def test_a_released_robot_gets_the_default_policy_and_takes_a_new_version_only_after_a_resume(released, rig):
    lab = Lab(rig)
    lab.save("pick", [40, 80]), lab.save("place", [40, 90])
    lab.declare("place", pick={}, place={})
    lab.serve()
    flags = "--node", lab.node.address, "--keys", rig.bundle("arm1"), "--max-age-s=30", "--resume-within-s=60"

    def robot():
        return next(iter(lab.admin.stats(60).robots), None)

    with running(rig, released, "robot", "--driver=sim", "--set=endless=true", *flags):
        eventually(lambda: robot() and robot().calls > 2, 120)
        lab.save("place", [40, 100])
        lab.admin.reload()
        calls = robot().calls
        eventually(lambda: robot().calls > calls + 1, 60)
        assert (robot().policy, robot().version, robot().stopped_by) == ("place", 1, None)
        lab.admin.set_task("again", "arm1", timeout_s=20)
        eventually(lambda: robot().stopped_by, 60)
        lab.admin.resume(timeout_s=20)
        calls = robot().calls
        eventually(lambda: robot().calls > calls + 1, 60)
        assert (robot().version, robot().stopped_by) == (2, None)


def test_a_released_node_refuses_a_named_policy(released, rig):
    address = f"tcp://127.0.0.1:{free_port()}"
    with running(rig, released, "node", "--kind=fake", "--keys", rig.keys.path, "--bind", address):
        bus = rig.client(address, "ops", "admin")
        for attempt in (lambda: bus.act(images=[solid()], state=np.zeros(6), policy="pick"), bus.reload):
            with refused("unsupported", "serves one policy"):
                attempt()
