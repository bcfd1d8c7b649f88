import json
import socket
import time

import numpy as np
import pytest

from nori_bus import Client
from nori_bus.keys.folder import KeyFolder
from nori_bus.tools import fit
from nori_bus.wire.statistics import TopicStatistics
from tests.support.bus import eventually, free_port, solid
from tests.tools.bench import POSE, run


def complaints(*flags, status):
    """Each check's warnings and failures, with their fixes. How quickly a busy machine answers is left out."""
    report = json.loads(run("doctor", "--json", *flags, status=status))
    assert report["ok"] == (status == 0)
    found = {}
    for one in report["findings"]:
        if one["level"] != "ok" and not any(words in one["text"] for words in ("answers in", "too rough", "never arr")):
            found[one["check"]] = found.get(one["check"], "") + "{level}: {text}; {fix}\n".format(**one)
    return found


def test_a_sound_robot_passes_every_check(bench):
    bench.serve().robot(cameras=("top", "spare"))
    flags = bench.flags(bench.rig.bundle("arm1"))
    assert complaints(*flags, status=0) == {}
    checks = {line.split()[1] for line in run("doctor", *flags).splitlines() if line[0] != " "}
    assert checks == {"keys", "link", "clock", "policy", "robot", "cameras", "joints", "age", "call"}
    calls = len(bench.script.seen)
    assert complaints(*flags, "--no-call", status=0) == {}
    assert complaints(*bench.flags(bench.rig.bundle("eye", "viewer")), status=0) == {}
    assert len(bench.script.seen) == calls


def test_keys(bench, rig, tmp_path):
    bench.serve()
    assert "not a key folder" in complaints(*bench.flags(tmp_path), status=1)["keys"]
    assert "another node's" in complaints(*bench.flags(KeyFolder.create(tmp_path / "k").path), status=1)["keys"]
    revoked = rig.bundle("old")
    rig.keys.revoke("old")
    assert "keys add" in complaints(*bench.flags(revoked), status=1)["keys"]

    (own := rig.bundle("arm1")).chmod(0o755)
    assert "cannot see or stand for arm2" in complaints(*bench.flags(own), "--robot", "arm2", status=1)["keys"]
    (own / "client.key_secret").chmod(0o644)
    assert "chmod 600" in complaints(*bench.flags(own), status=0)["keys"]

    with Client((node := rig.node(insecure=True)).address, insecure=True) as bus:
        bus.wait_ready()
    found = complaints("--node", node.address, "--insecure", status=0)
    assert "anyone on this machine" in found["keys"]
    assert "--set joints=" in found["policy"]


def test_link(rig):
    flags = "--keys", rig.keys.path, "--timeout-s", 0.3
    assert "nothing listens" in complaints("--node", f"127.0.0.1:{free_port()}", *flags, status=1)["link"]
    with socket.create_server(("127.0.0.1", 0)) as mute:
        found = complaints("--node", f"127.0.0.1:{mute.getsockname()[1]}", *flags, status=1)
    assert "does not answer as a node" in found["link"]
    assert "tcp://HOST:PORT" in complaints("--node", "http://box", *flags, status=1)["settings"]


def test_a_policy_that_did_not_load(bench, rig):
    bench.node = rig.node("onnx", model="absent.onnx")
    eventually(lambda: "absent.onnx" in complaints(*bench.flags(), status=1)["policy"])


def test_wrong_names_are_all_reported_at_once(bench):
    bench.serve()
    assert "cameras top and state shoulder, elbow" in complaints(*bench.flags(), status=0)["robot"]
    bench.robot(cameras=["front"], state={"shoulder": 0, "elbow_flex": 0})
    found = complaints(*bench.flags(), status=1)
    assert found.keys() == {"cameras", "joints"}
    assert "wants top and the robot has front" in found["cameras"]
    assert "lacks elbow" in found["joints"]
    assert complaints(*bench.flags(), "--camera", "top=front", status=1).keys() == {"joints"}
    assert "did you mean arm1?" in complaints(*bench.flags(), "--robot", "arm_1", status=1)["robot"]


def test_the_nodes_camera_map_and_the_robots_mapped_state_count(bench):
    bench.serve(node={"cameras": {"top": "front"}})
    bench.robot(cameras=["front"], state={"j1": 0}, each_tick=lambda bus: bus.publish_state(POSE, topic="state/policy"))
    assert complaints(*bench.flags(), status=0) == {}
    assert "top from front" in run("doctor", *bench.flags())


def test_a_frozen_camera(bench):
    bench.serve().robot(cameras=()).publish_image("top", solid(), captured_s=time.monotonic() - 60)
    eventually(lambda: bench.messages_on("arm1/camera/top"))
    found = complaints(*bench.flags(), status=1)
    assert found.keys() == {"age"}
    assert "arm1/camera/top is 6" in found["age"]
    assert "it has stopped" in found["age"]


def test_what_works_but_badly_is_a_warning(bench):
    bench.serve(chunk_hz=1e6, image_sizes={"top": (720, 1280)}, state_min=(-90, 35), state_max=(90, 170))
    bench.robot(state={"shoulder": 0.5, "elbow": 1.5})
    found = complaints(*bench.flags(), status=0)
    assert "32x24, and the checkpoint declares 1280x720" in found["cameras"]
    assert "looks like radians" in found["joints"]
    assert "stop-then-move" in found["call"]
    bench.admin.stop("arm1", timeout_s=1.0)
    assert "nori-bus resume arm1" in complaints(*bench.flags(), status=0)["robot"]


def test_a_model_that_fails_on_this_robots_input(bench):
    bench.serve(act=lambda seen: 1 / 0).robot()
    assert "division by zero" in complaints(*bench.flags(), status=1)["call"]


@pytest.mark.parametrize(
    ("changes", "level", "check", "words"),
    [
        ({"age_s": -3600.0}, "fail", "clock", "time.monotonic()"),
        ({"age_s": None}, "warn", "clock", "offset_s"),
        ({"age_s": 2.0}, "fail", "age", "arrives late"),
        ({"hz": 2.0}, "warn", "age", "more often"),
        ({"dropped": 50}, "warn", "link", "too slow"),
    ],
)
def test_a_topics_timing(changes, level, check, words):
    fields = {"topic": "a/state", "hz": 30.0, "bytes_per_s": 1.0, "age_s": 0.01, "messages": 100, "dropped": 0}
    (finding,) = [one for one in fit.of_timing(TopicStatistics(**fields | changes), 0.5) if one.level != "ok"]
    assert finding[:2] == (level, check)
    assert words in finding.fix


@pytest.mark.parametrize("declared", [None, "delta", "absolute"])
def test_undeclared_actions_that_look_like_deltas(bench, declared):
    bench.serve(act=lambda _: np.full((20, 2), 0.5), action_kinds=declared).robot()
    found = complaints(*bench.flags(bench.rig.bundle("arm1")), status=0)
    assert ("look like deltas" in found.get("call", "")) == (declared is None)
