"""The client over far links, port forwards and slow name services, all on loopback."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nori_bus import Client
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.wire.addresses import Address
from tests.support.adapters import Script
from tests.support.bus import eventually, free_port, refused, solid
from tests.support.relay import Relay

INLINE = {"images": [solid()], "state": np.zeros(6)}
FAR = [0.5, pytest.param(1.0, marks=pytest.mark.slow)]


@contextlib.contextmanager
def filming(bus):
    """Two cameras of 58 kB a frame, and state, at 30 Hz."""
    done = threading.Event()

    def film():
        while not done.wait(1 / 30):
            bus.publish_state(np.zeros(6))
            for camera in ("wrist", "third_person"):
                bus.publish_image(camera, solid(height=120, width=160), encoding="raw")

    with ThreadPoolExecutor() as pool:
        camera = pool.submit(film)
        try:
            yield
        finally:
            done.set()
    camera.result()


@pytest.mark.parametrize("round_trip_s", FAR)
def test_a_new_clients_first_request_gets_through_a_far_link_in_its_default_time(rig, round_trip_s):
    node = rig.node()
    relay = rig.enter_context(Relay(node.port, round_trip_s=round_trip_s))
    robot = rig.client(node)
    latch = robot.obey()
    eventually(lambda: robot.has_orders)
    requests = [lambda bus: bus.stop("arm1"), Client.describe, Client.stats, lambda bus: bus.subscribe("*")]
    clients = [rig.client(relay.address, "ops", "admin", ready=False) for _ in requests]
    with ThreadPoolExecutor() as pool:
        receipt, description, stats, _ = pool.map(lambda request, bus: request(bus), requests, clients)
    assert (receipt.acknowledged, description.status, stats.status) == (["arm1"], "ready", "ready")
    assert latch.stop.by == "ops"


@pytest.mark.slow
def test_a_stop_is_acknowledged_with_both_ends_a_second_away(rig):
    relay = rig.enter_context(Relay(rig.node().port))
    robot, admin = rig.client(relay.address), rig.client(relay.address, "ops", "admin")
    latch = robot.obey()
    eventually(lambda: robot.has_orders)
    relay.round_trip_s = 1.0  # which neither has yet seen
    assert admin.stop("arm1").acknowledged == ["arm1"]
    assert admin.resume("arm1").acknowledged == ["arm1"]
    assert latch.stop is None


def test_a_call_that_timed_out_leaves_the_next_no_handshake_to_pay(rig):
    script = Script(cameras=())
    relay = rig.enter_context(Relay(script.serve(rig).port))
    bus = rig.client(relay.address)
    relay.round_trip_s = 0.2
    eventually(lambda: len(bus._caller._pool._idle) >= 3)
    with relay.refusing():
        for _ in range(2):
            with refused("timeout"):
                bus.act(state=[1] * 6, timeout_s=0.05)
        assert bus.act(state=[2] * 6).actions[0, 0] == 2


@pytest.mark.parametrize("round_trip_s", FAR)
def test_frames_keep_their_rate_as_the_round_trip_rises_and_falls(rig, round_trip_s):
    node = rig.node()
    relay = rig.enter_context(Relay(node.port))
    bus, frames = rig.client(relay.address), rig.client(node, "eye", "viewer").subscribe("*/camera/wrist", depth=999)

    def loses_none_of_twenty():
        numbers = [frames.get(20).seq for _ in range(20)]
        return numbers[-1] - numbers[0] == 19

    with filming(bus):
        for relay.round_trip_s in (round_trip_s, 0.0):
            eventually(lambda: abs(bus.round_trip_s - relay.round_trip_s) < 0.2)
            eventually(loses_none_of_twenty)
            oldest_s = max(source.age_s for source in bus.act().sources)
            assert relay.round_trip_s / 2 - 0.05 < oldest_s < relay.round_trip_s / 2 + 1
    assert bus._link.outages == 0


@pytest.mark.slow
def test_no_backlog_stands_on_a_link_that_is_far_and_narrow(rig):
    relay = rig.enter_context(Relay(rig.node().port, 2_000_000, round_trip_s=0.4))
    with filming(bus := rig.client(relay.address)):
        time.sleep(6)
        ages_s = [max(source.age_s for source in bus.act().sources) for _ in range(9)]
    assert np.median(ages_s) < 0.45


@pytest.mark.slow
def test_a_far_link_that_is_cut_comes_back(rig):
    relay = rig.enter_context(Relay(rig.node().port, round_trip_s=1.0))
    bus = rig.client(relay.address)
    with relay.cut():
        eventually(lambda: bus.link_error)
    with filming(bus):
        assert eventually(bus.act).sources


def test_time_outs_hold_where_nothing_shows_that_the_node_is_far(rig):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        bus = rig.client(f"127.0.0.1:{mute.getsockname()[1]}", ready=False)
        started_s = time.monotonic()
        with refused("unreachable", "no connection"):
            bus.stop(timeout_s=0.2)
    assert time.monotonic() - started_s < 2.5  # a dial is given up after 3


@pytest.mark.parametrize("has_keys", [True, False])
def test_a_port_forward_may_start_before_the_node(rig, has_keys):
    relay = rig.enter_context(Relay(port := free_port()))
    keys = {"keys": rig.bundle("arm1")} if has_keys else {"insecure": True}
    with Client(relay.address, **keys) as bus, ThreadPoolExecutor() as pool:
        waiting = pool.submit(bus.wait_ready, 60)
        with refused("unreachable", "port forward"):
            bus.describe(0.8)
        rig.node(port=port, insecure=not has_keys)
        assert waiting.result().kind == "fake"


def test_a_wrong_key_is_still_named_through_a_port_forward(rig):
    relay = rig.enter_context(Relay(rig.node().port, round_trip_s=0.05))
    bus = rig.enter_context(Client(relay.address, KeyFolder.create(rig.folder / "other").path))
    with refused("handshake_failed", "another node's"):
        bus.wait_ready(20)


class Names(dict):
    """Stands in for the name service: a name's addresses, after `delay_s`. It never asks the real one for a name."""

    delay_s = 0.0

    def __init__(self):
        self._numeric = socket.getaddrinfo

    def __call__(self, host, port, *arguments, **options):
        if not host.endswith(".test"):
            return self._numeric(host, port, *arguments, **{**options, "flags": socket.AI_NUMERICHOST})
        time.sleep(self.delay_s)
        if host not in self:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [found for address in self[host] for found in self(address, port, *arguments, **options)]


@pytest.fixture
def names(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", names := Names())
    return names


def test_a_name_that_takes_longer_to_look_up_than_a_stop_may_take(rig, names):
    names["box.test"], names.delay_s = ["127.0.0.1"], 1.0
    assert rig.client(f"box.test:{rig.node().port}", "ops", "admin", ready=False).stop(timeout_s=0.9).silent == []


def test_a_name_service_that_hangs_delays_neither_a_reconnection_nor_close(rig, names):
    names["box.test"] = ["127.0.0.1"]
    relay = rig.enter_context(Relay(rig.node().port))
    bus = rig.client(f"box.test:{Address.parse(relay.address).port}")
    names.delay_s = 100
    time.sleep(1)  # the name is due to be looked up again
    relay.hang_up()
    eventually(lambda: bus._link.outages)
    assert bus.stop(timeout_s=20).silent == []
    stuck = rig.client("other.test", ready=False)
    with refused("unreachable", "still being looked up"):
        stuck.act(timeout_s=0.1)
    stuck.close()
    assert not stuck._link._thread.is_alive()


def test_a_mistyped_name_is_reported_and_one_that_appears_later_is_found(rig, names):
    bus = rig.client(f"box.test:{rig.node().port}", ready=False)
    with refused("unreachable", "there is no host box.test"):
        bus.describe(0.3)
    assert "there is no host" in bus.link_error.message
    names["box.test"] = ["127.0.0.1"]  # as when a VPN comes up
    assert bus.wait_ready().kind == "fake"


def _has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.skipif(not _has_ipv6(), reason="needs IPv6 on loopback")
def test_a_node_on_ipv6_is_reached_by_a_name_with_or_without_an_ipv4_address(rig, names):
    node = rig.enter_context(NodeProcess(["--keys", rig.keys.path, "--kind", "fake", "--bind", "[::1]:0"]))
    names.update({"six.test": ["::1"], "both.test": ["127.0.0.1", "::1"]})
    for name in names:
        assert rig.client(f"{name}:{Address.parse(node.address).port}").act(**INLINE).actions.any()


def test_a_name_that_moves_to_another_address_is_followed(rig, names):
    names["box.test"] = ["127.0.0.2"]
    bus = rig.client(f"box.test:{rig.node().port}", ready=False)
    with refused("unreachable"):
        bus.describe(0.2)
    names["box.test"] = ["127.0.0.1"]
    assert bus.wait_ready().kind == "fake"


def test_after_a_reset_a_camera_that_the_node_has_lost_is_not_awaited(rig):
    first = rig.node(port=(port := free_port()))
    bus = rig.client(first)
    for camera in ("wrist", "third_person"):
        bus.publish_image(camera, solid())
    assert len(bus.act(state=np.zeros(6)).sources) == 2
    first.close()
    rig.node(port=port)
    time.sleep(0.3)

    def cameras_after_reset():
        bus.reset()
        bus.publish_image("wrist", solid())
        return [source.topic for source in bus.act(state=np.zeros(6), timeout_s=1).sources]

    assert eventually(cameras_after_reset) == ["arm1/camera/wrist"]
