"""The node under a slow model, several robots, and peers that talk nonsense."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given, settings

from nori_bus import Adapter, BusError, Meta
from nori_bus.node.policies.open_call import MAX_CALLS_PER_KEY
from nori_bus.wire import limits
from tests.support import fuzz, plain
from tests.support.adapters import Script
from tests.support.bus import eventually, refused, solid
from tests.support.relay import Relay

INLINE = {"images": [solid()], "state": np.zeros(6)}
BARE = {"timeout_s": 30, "state": {"values": [0] * 6}}


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


class SlowToWarm(Adapter):
    meta = Meta(horizon=1, dof=1)

    def __init__(self, warm):
        self._warm = warm

    def act(self, observation):
        self._warm.wait(30)
        return [[0]]


def test_the_port_answers_while_loading_and_ready_means_warm(rig):
    warm = threading.Event()
    bus = rig.client(rig.node(f"{__name__}:SlowToWarm", warm=warm), ready=False)
    assert (bus.describe().status, bus.describe().meta) == ("loading", None)
    with refused("loading"):
        bus.act(state=[0])
    with refused("loading"):
        bus.wait_ready(timeout_s=0.5)
    warm.set()
    assert bus.wait_ready().dof == 1


def test_a_load_error_is_served_to_whoever_asks(rig):
    bus = rig.client(rig.node(compute="1"), ready=False)
    with refused("load_failed", "did you mean compute_ms"):
        bus.wait_ready()
    with refused("load_failed", "compute_ms"):
        bus.act(**INLINE)
    assert bus.describe().status == "error"


def test_a_stuck_model_holds_up_no_handshake_and_expired_calls_are_never_computed(rig, background):
    script = Script()
    node = script.serve(rig)
    script.hold()
    stuck = background(rig.client(node).act, "first", **INLINE, timeout_s=30)
    eventually(lambda: script.seen)
    other = rig.client(node, "arm2")
    assert other.describe().status == "ready"
    with refused("timeout"):
        other.act("expires", **INLINE, timeout_s=0.2)
    answer = plain.ask(
        plain.plain_socket(rig, node.address, rig.bundle("arm2"), zmq.REQ),
        "act",
        b"abcdef",
        id="q",
        **{**BARE, "timeout_s": 0.2},
        images=[fuzz.IMAGE],
    )
    assert (answer["id"], answer["code"]) == ("q", "timeout")
    assert "not computed" in answer["message"]
    script.may_finish.set()
    assert stuck.result().actions.shape == (4, 6)
    other.act("last", **INLINE)
    assert [seen.instruction for seen in script.seen] == ["first", "last"]


def test_a_call_that_waited_gets_the_newest_frames_or_is_refused(rig, background):
    script = Script(cameras=())
    node = script.serve(rig, max_age_s=1.5)
    streaming, frozen = (plain.plain_socket(rig, node.address, rig.bundle(name)) for name in ("arm2", "arm3"))
    script.hold()
    background(rig.client(node).act, state=np.zeros(6))
    eventually(lambda: script.seen)
    for sock, robot in ((streaming, "arm2"), (frozen, "arm3")):
        plain.send_state(sock, robot, 1, [1] * 6)
        plain.send(sock, "act", timeout_s=30)
    time.sleep(1.6)
    plain.send_state(streaming, "arm2", 2, [2] * 6)
    assert plain.ask(streaming, "ping")["op"] == "pong"
    script.may_finish.set()
    assert plain.receive(streaming)["sources"][0]["seq"] == 2
    assert plain.receive(frozen)["code"] == "stale_input"


def test_what_sat_in_the_links_buffers_is_as_old_as_it_really_is(rig):
    script = Script(cameras=())
    node = script.serve(rig, max_age_s=0.5)
    direct = rig.client(node)
    relay = rig.enter_context(Relay(node.port))
    slow = plain.plain_socket(rig, relay.address, rig.bundle("arm1"))
    assert plain.ask(slow, "ping")["op"] == "pong"
    relay.pause()
    for seq in range(1, 21):
        plain.send_state(slow, "arm1", seq)
    plain.send(slow, "act", **{**BARE, "timeout_s": 0.5}, now_s=time.monotonic(), offset_s=0.0)
    time.sleep(0.7)
    relay.flow()
    assert plain.receive(slow)["code"] == "timeout"
    with refused("stale_input", "arm1/state"):
        direct.act()
    assert not script.seen


def test_robots_never_get_each_others_frames_or_memory(rig, background):
    def echo(observation):
        observation.memory["calls"] = observation.memory.get("calls", 0) + 1
        return [[observation.images["wrist"][0, 0, 0], observation.state[0], observation.memory["calls"], 0, 0, 0]]

    node = Script(echo).serve(rig)

    def drive(bus, number):
        rows = []
        for _ in range(30):
            bus.publish_image("wrist", solid((number, 0, 0)), encoding="raw")
            bus.publish_state([number] * 6)
            rows.append(bus.act().actions[0, :3].tolist())
        return rows

    runs = [background(drive, rig.client(node, f"arm{number}"), number) for number in range(4)]
    for number, run in enumerate(runs):
        assert run.result() == [[number, number, calls] for calls in range(1, 31)]


def test_a_key_with_many_sessions_gets_no_more_turns_than_a_robot(rig):
    script = Script(cameras=())
    node = script.serve(rig)
    rig.client(node)
    bridge, robot = (
        plain.plain_socket(rig, node.address, b) for b in (rig.bundle("web", "service"), rig.bundle("arm1"))
    )
    script.hold()
    for sock, sessions in ((bridge, "xaaabb"), (robot, "rrr")):
        for session in sessions:
            plain.send(sock, "act", **BARE, session=session, instruction=session)
        assert plain.ask(sock, "ping")["op"] == "pong"
    script.may_finish.set()
    eventually(lambda: len(script.seen) == 9)
    assert "".join(seen.instruction for seen in script.seen) == "xarbrarba"


def test_one_keys_flood_is_refused_quickly_and_spares_the_others(rig, background):
    script = Script(cameras=())
    node = script.serve(rig)
    other = rig.client(node, "arm2")
    flood = plain.plain_socket(rig, node.address, rig.bundle("arm1"))
    script.hold()
    for number in range(MAX_CALLS_PER_KEY + 1):
        plain.send(flood, "act", **BARE, id=number)
    answer = plain.receive(flood)
    assert (answer["id"], answer["code"], answer["retryable"]) == (MAX_CALLS_PER_KEY, "busy", True)
    waiting = background(other.act, state=np.ones(6))
    script.may_finish.set()
    assert waiting.result().actions.all()
    assert [plain.receive(flood)["id"] for _ in range(MAX_CALLS_PER_KEY)] == list(range(MAX_CALLS_PER_KEY))


def test_reset_cancels_its_own_sessions_calls_and_memory_only(rig, background):
    script = Script(lambda seen: [[seen.memory.setdefault("first", seen.state[0])] * 6], cameras=())
    bus = rig.client(script.serve(rig))
    bus.act(state=[1] * 6, session="right")
    script.hold()
    running = background(bus.act, state=[2] * 6, session="left")
    eventually(lambda: len(script.seen) == 2)
    bus.reset("left")
    with refused("cancelled"):
        running.result()
    script.may_finish.set()
    assert [bus.act(state=[3] * 6, session=name).actions[0, 0] for name in ("left", "right")] == [3, 1]


class Talker(Adapter):
    meta = Meta(state_dim=0)
    concurrency = 2
    both_running = threading.Barrier(2)

    def chat(self, observation):
        yield from observation.instruction.split()
        return {"cameras": list(observation.images)}

    def point(self, observation):
        return self.both_running.wait(20)


def test_other_abilities_stream_read_live_cameras_and_run_at_once(rig, background):
    bus, parts = rig.client(rig.node(f"{__name__}:Talker")), []
    bus.publish_image("top", solid())
    result = bus.call("chat", "one two", cameras=["top"], on_part=parts.append)
    assert (parts, result.data, result.sources[0].topic) == (["one", "two"], {"cameras": ["top"]}, "arm1/camera/top")
    assert {call.result().data for call in [background(bus.call, "point") for _ in range(2)]} == {0, 1}
    with refused("unsupported", "cannot act"):
        bus.act()


def test_no_frames_crash_or_wedge_the_node(rig):
    node = rig.node()
    bus = rig.client(node, "arm2")
    rig.client(node, "guest", "viewer").subscribe("*")
    sock = plain.plain_socket(rig, node.address, rig.bundle("arm1"))
    publisher = plain.plain_socket(rig, str(node.node.pub_address), rig.bundle("arm1"), zmq.PUB)

    @settings(max_examples=600)
    @given(fuzz.frame_sequences)
    def send(frames):
        publisher.send_multipart(frames)
        sock.send_multipart(frames)
        plain.send(sock, "ping", id="after")
        while msgpack.packb("after") not in b"".join(sock.recv_multipart()):
            pass

    send()
    assert bus.act(**INLINE).actions.shape == (5, 6)


@pytest.mark.parametrize("options", [{}, {"req_correlate": 1, "req_relaxed": 1}])
def test_a_req_socket_gets_an_answer_even_to_nonsense(rig, options):
    sock = plain.plain_socket(rig, rig.node().address, rig.bundle("arm1"), zmq.REQ, **options)
    for frames in ([b""], [b"\xc1"], [b"1234", b""], [b"x"] * 500):
        sock.send_multipart(frames)
        assert plain.receive(sock)["op"] == "error"
    assert plain.ask(sock, "describe")["key"] == "arm1"


def test_an_oversized_frame_costs_only_its_connection(rig):
    node = rig.node()
    bus = rig.client(node)
    sock = plain.plain_socket(rig, node.address, rig.bundle("arm2"))
    with sock.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        sock.send(bytes(limits.MAX_FRAME_BYTES + 1000))
        assert monitor.poll(20_000)
        sock.disable_monitor()
    with pytest.raises(BusError, match="over the limit"):
        bus.publish("blob", bytes(limits.MAX_HEADER_BYTES))
    assert bus.act(**INLINE).actions.shape == (5, 6)
