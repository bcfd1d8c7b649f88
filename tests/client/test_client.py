"""The client through threads, time-outs, outages and exits."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from nori_bus import Client
from nori_bus.wire.addresses import Address
from tests.support import plain
from tests.support.adapters import Script
from tests.support.bus import eventually, free_port, refused, solid
from tests.support.relay import Relay

INLINE = {"images": [solid()], "state": np.zeros(6)}


def test_camera_threads_publish_while_other_threads_act(rig):
    bus, done = rig.client(rig.node()), threading.Event()

    def film(camera):
        while not done.wait(0.005):
            bus.publish_image(camera, solid())

    def act(number):
        return [float(bus.act(state=[number] * 6).actions[0, 0]) for _ in range(15)]

    bus.publish_image("wrist", solid())
    with ThreadPoolExecutor(10) as pool:
        cameras = [pool.submit(film, camera) for camera in ("wrist", "third_person")]
        try:
            answers = list(pool.map(act, range(8)))
        finally:
            done.set()
    assert [camera.exception() for camera in cameras] == [None, None]
    assert answers == [[pytest.approx(number + 0.1)] * 15 for number in range(8)]


def test_a_late_reply_never_answers_the_next_call(rig):
    script = Script(cameras=())
    bus = rig.client(script.serve(rig))
    script.hold()
    with refused("timeout"):
        bus.act(state=[1] * 6, timeout_s=0.3)
    script.may_finish.set()
    assert bus.act(state=[2] * 6).actions[0, 0] == 2


def test_publishing_with_no_node_neither_blocks_nor_piles_up(rig):
    port = free_port()
    bus = rig.client(f"tcp://127.0.0.1:{port}", ready=False)
    before_bytes = psutil.Process().memory_info().rss
    for number in range(400):
        bus.publish_image("wrist", solid((number % 256, 0, 0), 720, 1280), encoding="raw")
    assert psutil.Process().memory_info().rss - before_bytes < 100e6
    with refused("unreachable"):
        bus.act(timeout_s=0.3)
    rig.node(port=port, max_age_s=60)
    bus.wait_ready()
    assert bus.act(state=np.zeros(6)).sources[0].seq == 400


def test_a_killed_node_fails_calls_at_once_and_its_successor_serves(rig):
    arguments = ["--kind", "fake", "--bind", f"127.0.0.1:{free_port()}", "--max-age-s", "5", "--max-skew-s", "5"]
    node = rig.process(*arguments, "--set", "compute_ms=60000")
    bus = rig.client(node)
    states = bus.subscribe("arm1/state")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(bus.act, **INLINE, timeout_s=100)
        time.sleep(0.3)
        node.process.kill()
        with refused("unreachable"):
            call.result(30)
    rig.process(*arguments)
    bus.wait_ready()
    bus.publish_image("wrist", solid())
    bus.publish_state(np.ones(6))
    assert bus.act().actions[0, 0] == pytest.approx(1.1)
    assert eventually(lambda: bus.publish_state(np.ones(6)) and states.get(0.2)).topic == "arm1/state"


def test_a_link_that_goes_silent_is_noticed_and_replaced(rig):
    node = rig.node()
    relay = rig.enter_context(Relay(node.port))
    bus, other = rig.client(relay.address), rig.client(node)
    states = bus.subscribe("arm1/state")
    relay.go_silent()
    with refused("unreachable", "lost"):
        bus.act(**INLINE, timeout_s=60)
    assert eventually(lambda: other.publish_state(np.ones(6)) and states.get(0.2)).topic == "arm1/state"
    bus.publish_image("wrist", solid())
    assert bus.act(state=np.zeros(6)).sources[0].topic == "arm1/camera/wrist"


def test_a_paused_node_computes_nothing_that_expired_meanwhile(rig):
    node = rig.process("--kind", "fake")
    bus = rig.client(node)
    calls = bus.subscribe("arm1/calls")
    node.process.send_signal(signal.SIGSTOP)
    try:
        with refused("timeout"):
            bus.act(**INLINE, timeout_s=0.2)
        time.sleep(0.2)
    finally:
        node.process.send_signal(signal.SIGCONT)
    assert "not computed" in calls.get(20).call.error.message


def test_on_a_slow_link_old_frames_give_way(rig):
    node = rig.node()
    frames = rig.client(node, "guest", "viewer").subscribe("arm1/camera/*", depth=1000)
    bus = rig.client(rig.enter_context(Relay(node.port, bytes_per_s=2_500_000)).address)
    for _ in range(100):
        last = bus.publish_image("wrist", solid(height=240, width=320), encoding="raw")
        time.sleep(0.005)
    arrived = list(iter(lambda: frames.get(20).seq, last))
    assert 0 < len(arrived) < 50


def test_every_subscriber_gets_the_newest_of_every_topic(rig):
    node = rig.node()
    bus = rig.client(node)
    readers = [rig.client(node, name, "viewer") for name in ("one", "two")]
    subscriptions = [reader.subscribe("arm1/*") for reader in readers]
    for number in range(1, 51):
        for camera in ("wrist", "front"):
            bus.publish_image(camera, solid((number, 0, 0)), encoding="raw")
        bus.publish_state({"elbow": number})
    for subscription in subscriptions:
        newest = {}
        while [message.seq for message in newest.values()] != [50] * 3:
            message = subscription.get(20)
            newest[message.topic] = message
        assert newest["arm1/camera/front"].image.to_rgb()[0, 0, 0] == newest["arm1/state"].state.values[0] == 50
        assert 0 <= readers[0].age_s(newest["arm1/state"]) < 20


def test_a_deep_subscription_gets_everything_in_order_and_a_shallow_one_counts_its_losses(rig):
    bus = rig.client(rig.node())
    deep, shallow = bus.subscribe("arm1/log", depth=500), bus.subscribe("arm1/log")
    data = {"rows": np.zeros(2)}
    for number in range(200):
        data["rows"][0] = number
        bus.publish("log", data)
    assert [deep.get(20).data["rows"][0] for _ in range(200)] == list(range(200))
    eventually(lambda: shallow.dropped == 199)
    assert (shallow.get().seq, deep.dropped) == (200, 0)
    deep.close()
    assert list(deep) == []


def test_a_stalled_subscriber_costs_little_and_starves_nobody(rig):
    node = rig.process("--kind", "fake", "--max-age-s", "5", "--max-skew-s", "5")
    bus = rig.client(node)
    stalled = plain.plain_socket(rig, node.address, rig.bundle("guest", "viewer"), rcvhwm=1)
    assert plain.ask(stalled, "subscribe", topics=["*/camera/*"])["op"] == "done"
    for number in range(1, 151):
        bus.publish_image("wrist", solid(height=720, width=1280), encoding="raw")
        assert bus.act(state=np.zeros(6)).sources[0].seq == number
    assert psutil.Process(node.process.pid).memory_info().rss < 150e6


def test_close_ends_calls_and_subscriptions_and_frees_everything(rig):
    script = Script(cameras=())
    node = script.serve(rig)
    rig.client(node)
    descriptors = psutil.Process().num_fds()
    bus = rig.client(node)
    subscription = bus.subscribe("arm1/state")
    script.hold()
    with ThreadPoolExecutor() as pool:
        call, reading = pool.submit(bus.act, state=np.zeros(6), timeout_s=100), pool.submit(list, subscription)
        eventually(lambda: script.seen)
        bus.close()
        with refused("closed"):
            call.result(20)
        assert reading.result(20) == []
    with refused("closed"):
        bus.publish_state([0])
    eventually(lambda: psutil.Process().num_fds() <= descriptors)


@pytest.mark.parametrize(("round_trip_s", "paused_s"), [(0, 0), (0, 0.3), (0.6, 0)])
def test_closing_right_after_a_burst_loses_none_of_it(rig, caplog, round_trip_s, paused_s):
    node = rig.process("--kind", "fake")
    heard = rig.client(node, "ops", "viewer").subscribe("arm1/count", depth=1000)
    relay = rig.enter_context(Relay(Address.parse(node.address).port, round_trip_s=round_trip_s))
    bus = rig.client(relay.address if round_trip_s else node)
    bus.publish("count", 0)
    assert heard.get(20).data == 0
    if paused_s:
        node.process.send_signal(signal.SIGSTOP)
        threading.Timer(paused_s, node.process.send_signal, [signal.SIGCONT]).start()
    for number in range(1, 200):
        bus.publish("count", number)
    bus.close()
    assert [heard.get(20).data for _ in range(1, 200)] == [*range(1, 200)]
    assert "may be lost" not in caplog.text


def test_closing_says_so_when_the_node_may_not_have_the_last_messages(rig, caplog):
    node = rig.node()
    heard = rig.client(node, "ops", "viewer").subscribe("arm1/count")
    relay = rig.enter_context(Relay(node.port))
    bus = rig.client(relay.address)
    bus.publish("count", 0)
    heard.get(20)
    relay.pause()
    bus.publish("count", 1)
    bus.close()
    assert "may be lost" in caplog.text


NEVER_CLOSES = """
import logging, sys, threading
sys.modules["torch"] = None
import numpy, nori_bus
bus = nori_bus.Client()
threading.Thread(target=bus.wait_ready, daemon=True).start()
bus.publish_state(numpy.ones(6))
assert not logging.getLogger().handlers
"""


@pytest.mark.parametrize("node_is", ["up", "away", "silent"])
def test_a_program_without_torch_that_never_closes_still_exits(rig, node_is):
    node = rig.node()
    states = rig.client(node).subscribe("arm1/state")
    relay = rig.enter_context(Relay(node.port))
    relay.pause()
    address = {"up": node.address, "away": f"127.0.0.1:{free_port()}", "silent": relay.address}[node_is]
    env = {**os.environ, "NORI_BUS_NODE": address, "NORI_BUS_KEYS": str(rig.bundle("arm1"))}
    assert subprocess.run([sys.executable, "-c", NEVER_CLOSES], env=env, timeout=30).returncode == 0
    if node_is == "up":
        assert states.get(20).state.values.tolist() == [1] * 6


def test_no_keys_means_no_encryption_on_loopback_only(rig):
    with Client(rig.node(insecure=True).address) as bus:
        assert bus.wait_ready().kind == "fake"
    with refused("bad_keys", "keys init"):
        Client("tcp://gpu-box.invalid:7450")


@pytest.mark.parametrize(
    ("misuse", "code", "words"),
    [
        (lambda bus: bus.publish_image("left wrist", solid()), "bad_request", "not a name"),
        (lambda bus: bus.publish_state(np.zeros((1, 6))), "bad_input", "flat vector"),
        (lambda bus: bus.publish_state({"a": "1"}), "bad_input", "numbers"),
        (lambda bus: bus.publish_state([0], captured_s=time.time()), "bad_input", "monotonic"),
        (lambda bus: bus.publish("calls", 1), "forbidden", "only the node"),
        (lambda bus: bus.publish("state", 1), "bad_request", "only state"),
        (lambda bus: bus.subscribe("state"), "bad_request", "arm1/state"),
        (lambda bus: bus.act(images=solid()), "bad_input", "dict"),
        (lambda bus: bus.act(timeout_s=0), "bad_request", "timeout_s"),
        (lambda bus: bus.act(**INLINE, seed=-1), "bad_request", "seed"),
        (lambda bus: bus.act(**INLINE, options={"a": object()}), "bad_request", "plain data"),
    ],
)
def test_misuse_is_refused_by_name(rig, misuse, code, words):
    bus = rig.client(rig.node())
    with refused(code, words):
        misuse(bus)
    assert bus.act(**INLINE, seed=np.int64(3)).seed == 3
