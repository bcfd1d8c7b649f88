"""Who gets in, and what each key may do there."""

import contextlib
import shutil

import numpy as np
import psutil
import pytest
import zmq

from nori_bus import BusError, Client
from nori_bus.keys.folder import KeyFolder
from tests.support import plain
from tests.support.adapters import Script
from tests.support.bus import eventually, free_port, refused, solid
from tests.support.relay import Relay

INLINE = {"images": [solid()], "state": np.zeros(6)}


def stranger(rig, *, knows_node):
    """An unlisted key: with our node's public key, or with another node's."""
    other = KeyFolder.create(rig.folder / f"other-{knows_node}").path
    if knows_node:
        shutil.copy(rig.keys.path / "node.key", other / "node.key")
    return other


def failure_of(address, keys, timeout_s=20, **options):
    with Client(address, keys, **options) as bus, pytest.raises(BusError) as caught:
        bus.wait_ready(timeout_s)
    return caught.value


def test_each_way_of_not_getting_in_has_its_own_message(rig):
    node, open_node = rig.node(), rig.node(insecure=True)
    failures = {
        "does not list the key": failure_of(node.address, stranger(rig, knows_node=True)),
        "another node's": failure_of(node.address, stranger(rig, knows_node=False)),
        "without keys": failure_of(node.address, None, insecure=True),
        "--insecure": failure_of(open_node.address, rig.keys.path),
        "nothing answers": failure_of(f"tcp://127.0.0.1:{free_port()}", rig.keys.path, timeout_s=0.5),
    }
    assert [error.code for error in failures.values()] == ["unauthorized", *["handshake_failed"] * 3, "unreachable"]
    for words, error in failures.items():
        assert words in error.message


def test_strangers_get_nothing_onto_either_port(rig):
    node = rig.node()
    everything = rig.client(node, "ops", "admin").subscribe("*", depth=100)
    pub_address = str(node.node.pub_address)
    strangers = [
        plain.plain_socket(rig, address, bundle, kind, sndtimeo=0)
        for bundle in (stranger(rig, knows_node=True), stranger(rig, knows_node=False), None)
        for address, kind in ((pub_address, zmq.PUB), (node.address, zmq.DEALER))
    ]
    friend = plain.plain_socket(rig, pub_address, rig.bundle("arm1"), zmq.PUB)
    heard = []
    for seq in range(1, 1000):
        for sock in strangers:
            with contextlib.suppress(zmq.Again):  # it has been turned away
                plain.send_state(sock, "admin", seq)
        plain.send_state(friend, "arm1", seq)
        try:
            heard.append(everything.get(0.05).topic)
        except BusError:
            continue
        if len(heard) == 20:
            break
    assert heard == ["arm1/state"] * 20
    assert not any(sock.poll(0) for sock in strangers)


def test_an_empty_key_folder_admits_nobody(rig):
    shutil.rmtree(rig.keys.clients_path)
    assert failure_of(rig.node().address, rig.keys.path).code == "unauthorized"


def test_without_its_authenticator_the_node_still_serves_no_stranger(rig):
    node = rig.node()
    node.node._post(lambda: node.node._transport.authenticator.unbind("inproc://zeromq.zap.01"))
    eventually(lambda: not node.node._posted)
    assert failure_of(node.address, stranger(rig, knows_node=True)).code in ("unauthorized", "handshake_failed")


def test_keys_are_added_and_revoked_on_a_live_node(rig):
    node = rig.node()
    admin = rig.client(node, "ops", "admin")
    robot, viewer = rig.client(node), rig.client(node, "guest", "viewer")
    sock = plain.plain_socket(rig, node.address, rig.bundle("arm1"))
    watched, everything = viewer.subscribe("*"), admin.subscribe("*/state", depth=100)
    assert plain.ask(sock, "ping")["op"] == "pong"

    rig.keys.revoke("arm1")
    rig.keys.revoke("guest")
    eventually(lambda: plain.ask(sock, "ping").get("code") == "unauthorized")
    with refused("unauthorized"):
        robot.act(**INLINE)
    plain.send_state(sock, "arm1", 1)
    assert plain.receive(sock)["code"] == "unauthorized"
    admin.publish_state(np.zeros(6))
    assert everything.get(20).topic == "ops/state"
    with refused("unauthorized"):
        watched.get(20)


def test_a_call_in_progress_is_not_answered_to_a_revoked_key(rig):
    script = Script(cameras=())
    sock = plain.plain_socket(rig, script.serve(rig).address, rig.bundle("arm1"))
    eventually(lambda: plain.ask(sock, "ping")["status"] == "ready")
    script.hold()
    plain.send(sock, "act", timeout_s=30, state={"values": [0] * 6})
    eventually(lambda: script.seen)
    rig.keys.revoke("arm1")
    assert plain.receive(sock)["code"] == "unauthorized"


RIGHTS = {
    "publish": {"own", "admin"},
    "subscribe": {"own", "admin", "viewer", "granted"},
    "act": {"own", "admin", "granted"},
    "reset": {"own", "admin", "granted"},
    "task": {"own", "admin", "granted"},
    "stop": {"own", "admin", "viewer", "granted"},
    "resume": {"own", "admin"},
    "obey": {"own", "admin"},
}


def test_what_each_role_may_do_to_a_robot(rig):
    node = rig.node()
    bundles = {
        "own": rig.bundle("arm1"),
        "other robot": rig.bundle("arm2"),
        "granted": rig.bundle("planner", "service", ["arm1"]),
        "service": rig.bundle("bridge", "service"),
        "viewer": rig.bundle("guest", "viewer"),
        "admin": rig.keys.path,
    }
    message = {"topic": "arm1/note", "sender": "s", "seq": 1, "captured_s": 0}
    requests = {
        "publish": ("message", message),
        "subscribe": ("subscribe", {"topics": ["arm1/state"]}),
        "act": ("act", {"robot": "arm1", "timeout_s": 5}),
        "reset": ("reset", {"robot": "arm1"}),
        **{a: ("command", {"action": a, "robots": ["arm1"], "timeout_s": 0}) for a in ("task", "stop", "resume")},
        "obey": ("obey", {"robot": "arm1"}),
    }
    allowed = {right: set() for right in RIGHTS}
    for who, bundle in bundles.items():
        sock = plain.plain_socket(rig, node.address, bundle)
        for right, (op, fields) in requests.items():
            plain.send(sock, op, **fields)
            plain.send(sock, "ping")
            answers = list(iter(lambda sock=sock: (a := plain.receive(sock)).get("code", a["op"]), "pong"))
            if "forbidden" not in answers:
                allowed[right].add(who)
    assert allowed == RIGHTS


def test_a_wildcard_brings_only_what_the_key_may_read(rig):
    node = rig.node()
    one, two = rig.client(node), rig.client(node, "arm2")
    seen_by_one, seen_by_all = one.subscribe("*", depth=9), rig.client(node, "guest", "viewer").subscribe("*", depth=9)
    two.publish_state([2] * 6)
    assert seen_by_all.get(20).topic == "arm2/state"
    one.publish_state([1] * 6)
    assert seen_by_one.get(20).topic == "arm1/state"
    with refused("forbidden", "arm1", "arm2"):
        one.subscribe("arm2/state")
    with refused("forbidden", "arm1", "arm2"):
        rig.client(node, "arm1", robot="arm2")


def test_a_viewer_cannot_act_and_a_service_has_many_sessions(rig):
    node = rig.node()
    with refused("forbidden", "viewer"):
        rig.client(node, "guest", "viewer").act(**INLINE)
    bridge = rig.client(node, "bridge", "service")
    assert all(bridge.act(**INLINE, session=f"laptop {number}").actions.any() for number in range(20))


def test_a_chosen_routing_id_carries_no_grant(rig):
    sock = plain.plain_socket(rig, rig.node().address, rig.bundle("arm1"), routing_id=b"arm1")
    assert "routing id" in plain.ask(sock, "subscribe", topics=["*"])["message"]


def test_nothing_readable_crosses_the_link(rig):
    relay = rig.enter_context(Relay(rig.node().port))
    rig.client(relay.address).act("a secret instruction", **INLINE)
    assert b"CURVE" in relay.overheard
    assert b"a secret instruction" not in relay.overheard


def test_every_port_is_bound_where_the_flag_says(rig):
    node = rig.process("--kind", "fake")
    sockets = psutil.Process(node.process.pid).net_connections()
    assert [sock.laddr.ip for sock in sockets if sock.status == "LISTEN"] == ["127.0.0.1"] * 2


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_NOFILE"), reason="needs Linux's prlimit")
def test_a_node_that_is_out_of_file_descriptors_serves_its_robots_and_still_revokes(rig):
    node = rig.process("--kind", "fake")
    kept, revoked = rig.client(node), rig.client(node, "arm2")
    for bus in (kept, revoked):
        bus.act(**INLINE)
    psutil.Process(node.process.pid).rlimit(psutil.RLIMIT_NOFILE, (8, 8))
    rig.keys.revoke("arm2")
    with refused("unauthorized"):
        eventually(lambda: revoked.act(**INLINE) is None)
    kept.act(**INLINE)
    assert not [line for line in node.log if "internal error" in line]
