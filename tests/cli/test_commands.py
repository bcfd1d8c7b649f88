"""`keys`, `node`, `stop` and the frame around them."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.bus import refused, solid
from tests.support.commands import nori_bus


def test_keys_are_made_listed_and_revoked(tmp_path):
    keys = tmp_path / "keys"
    assert nori_bus("keys", "init", keys).returncode == 0
    assert (
        nori_bus(
            "keys", "add", keys, "plan", "--role", "service", "--robot", "arm1", "--out", tmp_path / "p"
        ).returncode
        == 0
    )
    listed = json.loads(nori_bus("keys", "list", keys, "--json").stdout)
    assert [(key["name"], key["role"], key["robots"]) for key in listed] == [
        ("admin", "admin", []),
        ("plan", "service", ["arm1"]),
    ]
    assert "give one NAME" in nori_bus("keys", "revoke", keys, "plan", "admin").stderr
    assert "did you mean plan" in nori_bus("keys", "revoke", keys, "plam").stderr
    assert nori_bus("keys", "revoke", keys, "plan").returncode == 0
    assert "plan" not in nori_bus("keys", "list", keys).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--kind", "fake"], "--insecure"),
        (["--kind", "fkae", "--insecure"], "did you mean fake"),
        (["--kind", "fake", "--insecure", "--bind", "http://x"], "tcp://HOST:PORT"),
        (["--kind", "fake", "--insecure", "--bind", "7450"], "tcp://HOST:PORT"),
        (["--kind", "./arm.py:Policy", "--insecure"], "as in arm:Policy"),
        (["--kind", "fake", "--insecure", "--set", "oops"], "KEY=VALUE"),
        (["--kind", "fake", "--insecure", "--max-age-s", "nan"], "not a finite number"),
    ],
)
def test_a_node_that_cannot_start_says_why(arguments, words):
    done = nori_bus("node", *arguments)
    assert done.returncode != 0
    assert words in done.stderr


def test_a_taken_port_is_named(rig):
    address = rig.node().address
    said = nori_bus("node", "--kind", "fake", "--insecure", "--bind", address).stderr
    assert f"cannot bind {address}" in said and "another port" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_node_in_mid_call(rig, number):
    node = rig.process("--kind", "fake", "--set", "compute_ms=100000")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(rig.client(node).act, images=[solid()], state=np.zeros(6), timeout_s=100)
        time.sleep(0.3)
        node.process.send_signal(number)
        assert node.process.wait(20) == 0
        with refused("unreachable"):
            call.result()


def test_stop_exits_non_zero_if_a_robot_is_silent(rig):
    node = rig.node()
    latch = rig.client(node).obey()
    flags = ["--node", node.address, "--keys", rig.keys.path]
    done = nori_bus("stop", "arm1", "arm2", *flags)
    assert (done.returncode, bool(latch.stop)) == (1, True)
    assert "arm1 acknowledged" in done.stdout
    assert "arm2 DID NOT" in done.stdout
    done = nori_bus("resume", "--json", "--timeout-s", 20, *flags)
    assert (done.returncode, json.loads(done.stdout), latch.stop) == (0, {"acknowledged": ["arm1"], "silent": []}, None)
    assert nori_bus("task", "wave", "arm1", "--timeout-s", 20, *flags).returncode == 0
    assert latch.task.text == "wave"


@pytest.mark.parametrize("group", [[], ["bridge"]])
def test_help_loads_every_command_and_no_heavy_library(group):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nori_bus", *group, "-h"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert ("Commands:" if group else "Serve a policy:") in done.stdout
    assert "cannot be imported" not in done.stdout
    assert not imported & {"numpy", "zmq", "PIL", "torch", "uvicorn", "mcap"}


def test_inspect_needs_no_model_for_a_kind_that_takes_none():
    assert json.loads(nori_bus("inspect", "--kind", "fake", "--json").stdout)["kind"] == "fake"
    assert "this kind needs --model" in nori_bus("inspect", "--kind", "lerobot").stderr
    assert "give a MODEL" in nori_bus("inspect").stderr
