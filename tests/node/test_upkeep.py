"""What a node lets go of, and when it gives up."""

import threading
import weakref

import numpy as np
import pytest
import zmq

from nori_bus import Adapter, Meta
from nori_bus.keys.allow_list import AllowList
from nori_bus.node.telemetry import meter
from nori_bus.node.topics.exchange import LEASE_S, MAX_SUBSCRIPTIONS_PER_KEY
from nori_bus.policy.health import FAILURES_IN_A_ROW
from tests.support import plain
from tests.support.adapters import Script
from tests.support.bus import eventually, refused, solid

FRAGILE = f"{__name__}:Fragile"


class Fragile(Adapter):
    """A call can fail alone, or break every later one."""

    meta = Meta(chunk_hz=10, horizon=1, dof=1)
    _broken = ""

    def act(self, observation):
        self._broken = observation.options.get("break", self._broken)
        if self._broken == "raises" or observation.instruction == "odd":
            raise RuntimeError("CUDA error: device-side assert triggered")
        if observation.instruction == "give up":
            self.lost_for_good = "its cable is out"
        return [[np.nan if self._broken == "nan" else 0]]


@pytest.mark.parametrize(("how", "code"), [("raises", "model_error"), ("nan", "bad_output")])
def test_a_model_that_fails_for_good_is_reported_as_an_outage_and_ends_the_node(rig, how, code):
    node = rig.node(FRAGILE)
    bus = rig.client(node)
    for _ in range(FAILURES_IN_A_ROW - 1):
        with refused(code):
            bus.act(state=[0], options={"break": how})
    with refused("unreachable", "failed for good"):
        bus.act(state=[0])
    description = bus.describe()
    assert (description.status, description.meta, "failed for good" in description.error) == ("error", None, True)
    eventually(lambda: node.node.has_failed)


def test_no_number_of_one_clients_bad_inputs_ends_the_node(rig):
    node = rig.node(FRAGILE)
    bus = rig.client(node)
    for _ in range(10 * FAILURES_IN_A_ROW):
        with refused("model_error"):
            bus.act("odd", state=[0])
    assert (bus.describe().status, bus.act(state=[0]).actions.item()) == ("ready", 0)


def test_an_adapter_that_knows_it_is_lost_ends_the_process_with_70(rig):
    node = rig.process("--kind", FRAGILE)
    rig.client(node).act("give up", state=[0])
    assert (node.process.wait(30), node.stage) == (70, "failed")
    eventually(lambda: any("its cable is out" in line for line in list(node.log)))


class SlowToLoad(Fragile):
    def __init__(self, may_load):
        self.load = lambda: may_load.wait(30)


def test_a_loading_node_tells_what_its_adapter_knows_and_says_when_that_changes(rig):
    may_load = threading.Event()
    bus = rig.client(rig.node(f"{__name__}:SlowToLoad", joints="a", may_load=may_load), ready=False)
    assert eventually(lambda: bus.describe().early_meta).joints == ("a",)
    early_id = bus.ping().meta_id
    may_load.set()
    bus.wait_ready()
    assert (bus.describe().early_meta, bus.ping().meta_id != early_id) == (None, True)


def test_a_closed_subscription_frees_its_place_at_once(rig):
    bus = rig.client(rig.node())
    subscriptions = [bus.subscribe("arm1/state") for _ in range(MAX_SUBSCRIPTIONS_PER_KEY)]
    for subscription in subscriptions[:8]:
        subscription.close()
        latest = bus.subscribe("arm1/state", timeout_s=LEASE_S / 2)
    bus.publish_state([7])
    assert latest.get(20).state.values.tolist() == [7]


def test_a_subscriber_is_sent_only_the_encodings_that_it_understands(rig):
    node = rig.node()
    bus, sock = rig.client(node), plain.plain_socket(rig, node.address, rig.bundle("arm1"))
    assert plain.ask(sock, "subscribe", topics=["arm1/*"], understands=["raw"])["op"] == "done"
    bus.publish_image("top", solid())
    bus.publish_image("wrist", solid(), encoding="raw")
    assert plain.receive(sock)["topic"] == "arm1/camera/wrist"


@pytest.mark.parametrize("leaves_by", ["revocation", "silence"])
def test_a_sessions_memory_goes_with_its_key_or_its_robot(rig, monkeypatch, leaves_by):
    memories = []

    def remember(observation):
        memories.append(weakref.ref(observation.memory.setdefault("rows", np.zeros((1, 6)))))
        return memories[-1]()

    script = Script(remember, cameras=())
    rig.client(script.serve(rig)).act(state=np.zeros(6))
    script.seen.clear()
    assert memories[0]() is not None
    if leaves_by == "revocation":
        rig.keys.revoke("arm1")
    else:
        monkeypatch.setattr(meter, "FORGET_AFTER_S", 0.0)
    eventually(lambda: memories[0]() is None)


def test_a_disk_that_hangs_holds_up_no_listed_key(rig, monkeypatch):
    listed, is_stuck, may_read = rig.bundle("arm1"), threading.Event(), threading.Event()
    rig.callback(may_read.set)
    refresh = AllowList.refresh
    monkeypatch.setattr(AllowList, "refresh", lambda self: (is_stuck.set(), may_read.wait(60), refresh(self)))
    node = rig.node()
    assert is_stuck.wait(20)
    newcomer = plain.plain_socket(rig, node.address, rig.bundle("arm2"), zmq.REQ)
    plain.send(newcomer, "describe")
    assert plain.ask(plain.plain_socket(rig, node.address, listed), "describe")["key"] == "arm1"
    may_read.set()
    assert plain.receive(newcomer)["key"] == "arm2"
