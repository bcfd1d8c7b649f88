"""Two senders under one robot's name."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import zmq

from nori_bus import BusError, Failure, Image, Message, State
from nori_bus.errors import NameTakenError
from nori_bus.node.topics.senders import ALIVE_FOR_S, Senders
from nori_bus.node.topics.store import Store
from tests.support import plain
from tests.support.adapters import Script
from tests.support.bus import eventually, solid

STREAMER = """
import sys, time
from nori_bus import Client
with Client(sys.argv[1], sys.argv[2]) as bus:
    while True:
        bus.publish_state([1] * 6)
        time.sleep(0.02)
"""


class Bench:
    """Senders are numbers, which are their connections' too."""

    def __init__(self):
        self.store, self.open, self._seq = Store(), {1, 2, 3}, 0
        self.senders = Senders(self.store, lambda: self.open)

    def send(self, sender, topic, now_s):
        reading = {"image": Image.of(solid())} if "camera" in topic else {"state": State(values=np.zeros(1))}
        self._seq += 1
        message = Message(topic=f"arm/{topic}", sender=str(sender), seq=self._seq, captured_s=now_s, **reading)
        if refusal := self.senders.hear_message(message, sender, now_s):
            return refusal.code
        return self.store.put(message, 10, now_s)

    def held(self):
        return {name.removeprefix("arm/"): int(topic.newest.sender) for name, topic in self.store.topics("arm").items()}


def test_the_second_sender_is_told_to_wait_and_then_that_it_is_wrong_and_nothing_of_it_stays():
    bench = Bench()
    assert [bench.send(*sent) for sent in [(1, "state", 0.0), (3, "camera/wrist", 0.0), (2, "camera/top", 0.1)]] == [
        None
    ] * 3
    assert bench.send(2, "state", 0.1) == "busy"
    bench.send(1, "state", 0.2)
    assert bench.send(2, "camera/top", 0.3) == bench.senders.hear_call("arm", "2", 0.3).code == "forbidden"
    assert bench.held() == {"state": 1, "camera/wrist": 3}
    assert bench.senders.hear_call("arm", "1", 0.3) is None


def test_a_second_robots_frame_never_replaces_a_bridges():
    bench = Bench()
    bench.send(3, "camera/wrist", 0.0)
    assert (bench.send(2, "camera/wrist", 0.1), bench.held()) == ("busy", {"camera/wrist": 3})


@pytest.mark.parametrize(("still_open", "later_s"), [({2, 3}, 0.0), ({1, 2, 3}, ALIVE_FOR_S)])
def test_the_name_passes_on_once_the_first_has_hung_up_or_is_silent_and_its_frames_go(still_open, later_s):
    bench = Bench()
    for sender, topic in [(1, "state"), (1, "camera/top"), (3, "camera/wrist"), (2, "state")]:
        bench.send(sender, topic, 0.0)
    bench.open = still_open
    assert (bench.send(2, "state", later_s), bench.held()) == (None, {"state": 2, "camera/wrist": 3})
    assert bench.send(1, "state", later_s) == "busy"


def test_of_two_that_start_together_one_gets_every_topic():
    bench = Bench()
    for tick in range(3):
        for sender, topic in [(1, "camera/wrist"), (2, "state"), (1, "state"), (2, "camera/wrist")]:
            bench.send(sender, topic, tick / 30)
    assert bench.held() == {"state": 2, "camera/wrist": 2}


def act_on(bus, number):
    bus.publish_image("wrist", solid((number, 0, 0)), encoding="raw")
    bus.publish_state([number] * 6)
    return bus.act()


def test_a_second_robot_is_refused_by_name_and_the_first_sees_only_its_own_inputs(rig):
    script = Script()
    node = script.serve(rig)
    first, second = rig.client(node), rig.client(node)
    for _ in range(20):
        act_on(first, 1)
        with pytest.raises(
            BusError, match=r"another sender is already publishing arm1/.* share the name arm1"
        ) as caught:
            act_on(second, 2)
        first.act()
    assert caught.value.code == "forbidden"
    assert {(seen.images["wrist"][0, 0, 0], seen.state[0]) for seen in script.seen} == {(1, 1)}


def test_a_taken_name_is_told_from_a_busy_node_without_reading_the_message(rig):
    node = Script().serve(rig)
    first, second = rig.client(node), rig.client(node)
    act_on(first, 1)
    with pytest.raises(NameTakenError):
        act_on(second, 2)
    assert type(Failure.of(BusError("busy", "another sender")).as_error()) is BusError


def test_one_client_after_another_is_served_at_once(rig):
    node = Script().serve(rig)
    for number in range(8):
        with rig.client(node) as bus:
            assert act_on(bus, number).actions[0, 0] == number


def test_a_robot_is_served_at_once_after_its_last_run_was_killed(rig):
    node = Script().serve(rig)
    bus = rig.client(node)
    with subprocess.Popen([sys.executable, "-c", STREAMER, node.address, rig.bundle("arm1")]) as run:
        try:
            eventually(lambda: bus.act(images=[solid()]), 60)
        finally:
            run.kill()
    assert act_on(bus, 2).actions[0, 0] == 2


def test_a_plain_pub_socket_holds_its_topic_until_it_closes(rig):
    node = Script().serve(rig)
    bus, is_done = rig.client(node), threading.Event()
    publisher = plain.plain_socket(rig, str(node.node.pub_address), rig.bundle("arm1"), zmq.PUB)

    def stream():
        with publisher:
            for seq in range(1, 6000):
                plain.send_state(publisher, "arm1", seq)
                if is_done.wait(0.01):
                    return

    (thread := threading.Thread(target=stream)).start()
    rig.callback(is_done.set)
    eventually(lambda: bus.act(images=[solid()]))
    with pytest.raises(BusError, match="another sender"):
        act_on(bus, 2)
    is_done.set()
    thread.join()
    assert act_on(rig.client(node), 3).actions[0, 0] == 3


def test_a_refused_twin_cannot_reset_the_real_robots_session(rig):
    def count(observation):
        observation.memory["calls"] = observation.memory.get("calls", 0) + 1
        return np.full((4, 6), observation.memory["calls"])

    node = Script(count).serve(rig)
    first, twin = rig.client(node), rig.client(node)
    act_on(first, 1)
    for attempt in (lambda: act_on(twin, 2), twin.reset):
        with pytest.raises(BusError, match="another sender"):
            attempt()
    assert act_on(first, 1).actions[0, 0] == 2
