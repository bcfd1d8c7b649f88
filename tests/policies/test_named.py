"""Several policies behind one address."""

import json
import re
import urllib.request

import numpy as np
import pytest

from nori_bus import Client
from nori_bus.node.telemetry.metrics import serve_metrics
from tests.support import plain
from tests.support.bus import Rig, refused, solid
from tests.support.lab import Lab, act, value
from tests.support.recordings import run, write


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        lab = Lab(rig)
        lab.save("pick", 1)
        lab.save("place", 2, meta={"cameras": ["wrist"], "depths": ["wrist"], "min_images": 0})
        lab.declare(pick={}, place={}, absent={})
        yield lab.serve()


def command(lab, *words, key=None, **options):
    return run(*words, "--node", lab.node.address, "--keys", key or lab.rig.keys.path, **options).stdout


def test_a_call_gets_the_policy_that_it_or_its_client_names_or_else_the_default(lab):
    bus = lab.client()
    assert (value(bus), act(bus).policy, act(bus).version) == (1, "pick", 1)
    assert bus.describe().policies == ["pick", "place", "absent"]
    with Client(lab.node.address, lab.rig.bundle("arm2"), policy="place") as placer:
        assert placer.wait_ready().depths == ("wrist",)
        assert value(placer, depths={"wrist": np.ones((2, 2), np.uint16)}) == 2
        assert value(placer, policy="pick") == 1
    with refused("bad_request", "no policy pik", "did you mean pick"):
        act(bus, policy="pik")
    with refused("load_failed", "version 1 of absent", "weights.json"):
        act(bus, policy="absent")


def test_a_plain_socket_names_a_policy_in_its_op(lab):
    sock = plain.plain_socket(lab.rig, lab.node.address, lab.rig.bundle("plain"))
    assert [plain.ask(sock, op)["policy"] for op in ("describe", "describe@place")] == ["pick", "place"]


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_frames_depth_and_seed_reach_a_worker_as_they_reach_a_lone_policy(lab, encoding):
    lone = lab.rig.node("tests.support.weighted:Weighted", model=str(lab.folder / "place"))
    pixels = np.random.default_rng(0).integers(0, 256, (480, 641, 3), np.uint8)
    seen = []
    for node, policy in ((lab.node, "place"), (lone, None)):
        with lab.rig.client(node, "seer") as bus:
            for _ in range(5):  # from the third on, the node decodes a JPEG as it arrives
                bus.publish_image("wrist", pixels, encoding=encoding)
                bus.publish_depth("wrist", pixels[..., 0].astype(np.uint16))
                seen.append(act(bus, seed=7, policy=policy).info["seen"])
    assert seen == [seen[-1]] * 10
    assert seen[0]["depths"] == {"wrist": pixels[..., 0].sum()}


def test_a_worker_keeps_each_sessions_memory_streams_parts_and_names_bad_output(lab):
    bus, parts = lab.client("talker"), []
    assert [act(bus, session=session).info["calls"] for session in "aab"] == [1, 2, 1]
    bus.reset("a", policy="place")
    assert act(bus, session="a").info["calls"] == 3
    bus.reset("a")
    assert [act(bus, session=session).info["calls"] for session in "ab"] == [1, 2]
    assert (bus.call("chat", "a b", on_part=parts.append).data, parts) == ({"text": "a b"}, ["a", "b"])
    with refused("bad_output", "object is not plain data"):
        act(bus, "unencodable")


def test_a_limited_key_calls_and_sees_only_its_policies_and_only_an_admin_swaps(lab):
    run("keys", "add", lab.rig.keys.path, "guest", "--role=robot", "--policy=place", "--out", lab.folder / "guest-keys")
    assert "only policies place" in run("keys", "list", lab.rig.keys.path).stdout
    bus = lab.client("guest", ready=False)
    assert bus.wait_ready(policy="place") == bus.wait_ready()
    for policy in ("pick", "", "no-such"):
        with refused("forbidden", "may call only place"):
            act(bus, images={"wrist": solid()}, policy=policy)
    assert "pick" not in command(lab, "status", key=lab.folder / "guest-keys")
    for swap in (bus.reload, lambda: bus.rollback("place")):
        with refused("forbidden", "only an admin"):
            swap()


def test_a_limited_key_hears_nothing_of_a_robots_calls_to_another_policy(lab):
    keys = lab.folder / "planner-keys"
    run("keys", "add", lab.rig.keys.path, "planner", "--role=service", "--robot=seen", "--policy=place", "--out", keys)
    robot = lab.client("seen")
    with Client(lab.node.address, keys) as planner, planner.subscribe("seen/calls", depth=8, timeout_s=60) as calls:
        act(robot)
        assert [(each.calls, each.policy) for each in planner.stats(60).robots if each.robot == "seen"] == [(1, "")]
        act(robot, policy="place", depths={"wrist": np.ones((2, 2), np.uint16)})
        assert calls.get(60).call.policy == "place"


def test_one_stop_holds_for_every_policy(lab):
    bus = lab.client("held")
    lab.admin.stop("held", timeout_s=1.0)
    for policy in ("pick", "place"):
        with refused("stopped"):
            act(bus, policy=policy)


def test_status_metrics_and_call_records_say_which_policy_and_version(lab):
    bus = lab.client("told")
    with bus.subscribe("told/calls") as calls:
        act(bus, policy="pick")
        record = calls.get(30).call
    assert (record.policy, record.version, record.request.policy) == ("pick", 1, "")
    assert re.search(r"^told .* pick v1", command(lab, "status"), re.MULTILINE)
    assert re.search(r"^place +live +1 +ready", command(lab, "top", "--once"), re.MULTILINE)
    listed = json.loads(command(lab, "policy", "list", "--json"))
    assert [(row["policy"], row["status"]) for row in listed] == [
        ("pick", "ready"),
        ("place", "ready"),
        ("absent", "error"),
    ]
    port = serve_metrics("127.0.0.1", 0, lab.node.node.statistics)
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()
    assert b'nori_bus_robot_policy{policy="pick",robot="told",version="1"} 1.0' in page


def test_tools_and_replay_take_a_policy(lab, tmp_path):
    chunk = json.loads(command(lab, "act", "--blank", "--policy=place", "--json"))
    assert (chunk["actions"][0][0], chunk["policy"], chunk["version"]) == (2, "place", 1)
    assert "place, version 1" in command(lab, "status", "--policy=place")
    assert "did you mean place" in command(lab, "doctor", "--policy=plaice", status=1)
    bus = lab.client("replayed")
    with bus.subscribe("replayed/calls") as calls:
        act(bus, policy="place", depths={"wrist": np.ones((2, 2), np.uint16)})
        recording = write(tmp_path / "run.mcap", [calls.get(30)])
    assert "PASSED" in command(lab, "replay", recording, "--policy=place")
    assert "FAILED" in command(lab, "replay", recording, "--check", status=1)
