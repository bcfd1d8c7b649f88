"""What a node tells of itself, and what it does when it is in trouble."""

import json
import os
import re
import socket
import sys
import time
import urllib.request

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from nori_bus import Client
from nori_bus.launch.node import NodeProcess
from nori_bus.node.telemetry.meter import Rate
from tests.support.bus import JOINTS, eventually, refused, solid


def publish(bus, colour=(9, 9, 9)):
    bus.publish_image("wrist", solid(colour), encoding="raw")
    bus.publish_state(dict.fromkeys(JOINTS, 0.0))


def test_a_rate_is_true_while_steady_and_falls_in_a_silence():
    rate = Rate()
    for tick in range(100):
        rate.add(1000, tick / 30)
    assert rate.per_s(99 / 30 + 0.02) == pytest.approx((30, 30_000))
    assert rate.per_s(100)[0] < 1


def test_stats_show_a_key_only_the_robots_that_it_may_read(rig):
    node = rig.node(joints=JOINTS)
    arm1, arm2 = rig.client(node), rig.client(node, "arm2")
    publish(arm1)
    arm1.act()
    with refused("missing_input"):
        arm2.act()
    arm2.stop(timeout_s=1.0)
    (robot,) = arm1.stats().robots
    camera, state = robot.topics
    assert (robot.robot, robot.calls, robot.errors, robot.latency_p50_ms > 0) == ("arm1", 1, {}, True)
    assert (camera.topic, camera.image, state.state_names) == ("arm1/camera/wrist", ("raw", 24, 32), JOINTS)
    assert 0 <= camera.age_s < 60
    other = rig.client(node, "watcher", "viewer").stats().robots[1]
    assert (other.errors, other.stopped_by) == ({"missing_input": 1}, "arm2")


def test_metrics_and_json_logs(rig):
    arguments = ["--kind", "fake", "--metrics-port", "0"]
    node = rig.process(*arguments, env={**os.environ, "NORI_BUS_LOG_FORMAT": "json"})
    rig.client(node).act(images=[solid()], state=np.zeros(6))
    messages = [json.loads(line)["message"] for line in list(node.log)]
    port = re.search(r"metrics are on port (\d+)", "\n".join(messages))[1]
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics")
    text = page.read().decode()
    assert {"nori_bus_ready 1.0", 'nori_bus_calls_total{robot="arm1"} 1.0'} <= set(text.splitlines())
    (latency,) = (family for family in text_string_to_metric_families(text) if "latency" in family.name)
    samples = {(sample.name, sample.labels.get("quantile")): sample.value for sample in latency.samples}
    assert (latency.type, samples["nori_bus_latency_seconds_count", None]) == ("summary", 1)
    assert samples["nori_bus_latency_seconds", "0.5"] == samples["nori_bus_latency_seconds_sum", None] > 0


def test_a_node_whose_model_hangs_says_so_and_exits(rig):
    node = rig.process("--kind", "fake", "--set", "compute_ms=1000000", "--hang-after-s", "0.5")
    with refused("unreachable"):
        rig.client(node).act(images=[solid()], state=np.zeros(6), timeout_s=60)
    assert node.process.wait(30) == 70
    eventually(lambda: any("the model hangs" in line for line in list(node.log)))


def test_a_second_node_acts_on_the_first_ones_topics_and_knows_their_age(rig):
    first = rig.node()
    flags = ["--topics-from", first.address, "--topics-keys", rig.bundle("shadow", "viewer"), "--max-age-s", "5"]
    second = rig.process("--kind", "fake", "--max-skew-s", "5", *flags)
    robot, asker = rig.client(first), rig.client(second)

    def act():
        robot.publish_image("wrist", solid())
        robot.publish_state(np.full(6, 2.0))
        return asker.act()

    assert eventually(act).actions[0] == pytest.approx([2.1] * 6)
    robot.publish_image("wrist", solid(), captured_s=time.monotonic() - 60)
    eventually(lambda: asker.stats().robots[0].topics[0].age_s >= 59)
    with refused("stale_input", "arm1/camera/wrist"):
        asker.act()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's count of a connection's bytes")
def test_an_endless_message_is_cut_and_others_are_served(rig):
    node = rig.enter_context(NodeProcess(["--kind=fake", "--insecure"]))
    bus = rig.enter_context(Client(node.address, insecure=True))
    bus.wait_ready()
    # libzmq sends no part of a message before its end, so this speaks ZMTP 3.0 itself.
    sock = rig.enter_context(socket.create_connection(("127.0.0.1", int(node.address.rpartition(":")[2]))))
    ready = b"\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER"
    sock.sendall(b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0") + bytes([4, len(ready)]) + ready)
    more_follows = b"\x03" + (2**20).to_bytes(8, "big") + bytes(2**20)
    sock.settimeout(30)
    with pytest.raises(ConnectionError):
        for _ in range(4096):
            sock.sendall(more_follows)
    assert bus.act(images=[solid()], state=np.zeros(6)).actions.shape == (5, 6)
    eventually(lambda: bus.stats().memory_bytes < 200e6)
    eventually(lambda: any("no whole message" in line for line in list(node.log)))
