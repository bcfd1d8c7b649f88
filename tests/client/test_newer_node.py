"""A node of a later release says things that today's client has never heard of."""

import threading
import time

import msgpack
import msgspec
import pytest
import zmq

from nori_bus import Client, Meta
from tests.support.bus import eventually, refused


class NewerNode(threading.Thread):
    """It speaks the wire by hand, and puts a message of an unknown kind before each answer."""

    def __init__(self):
        super().__init__(daemon=True)
        self.status, self.checkpoint, self.requests, self.is_over = "ready", "first", [], False
        self._socket = zmq.Context.instance().socket(zmq.ROUTER)
        self.address = f"tcp://127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"

    def run(self):
        while not self.is_over:
            if self._socket.poll(50):
                peer, header = self._socket.recv_multipart()
                self.requests.append(request := msgpack.unpackb(header))
                for fields in ({"op": "weather"}, *self._answers(request)) if request["op"] != "ack" else ():
                    self._socket.send_multipart([peer, msgpack.packb({"v": 1, **fields}), b"rgb"])
        self._socket.close(linger=0)

    def _answers(self, request):
        own = {"id": request.get("id", 0), "node": "n", "status": self.status}
        if request["op"] == "ping":
            yield {"op": "pong", **own, "now_s": time.monotonic(), "meta_id": self.checkpoint}
        elif request["op"] == "describe":
            meta = msgspec.to_builtins(Meta(checkpoint=self.checkpoint))
            limits = {"pub_port": 1, "max_age_s": 1, "max_skew_s": 1}
            yield {
                "op": "description",
                **own,
                **limits,
                "kind": "k",
                "error": None,
                "meta": meta,
                "key": "",
                "role": "",
            }
        elif request["op"] == "subscribe":
            yield {"op": "done"}
            for seq, encoding in enumerate(["av1", "raw"]):
                image = {"encoding": encoding, "height": 1, "width": 1, "frame": 1}
                stamp = {"sender": "s", "seq": seq, "captured_s": 0, "ack": True}
                yield {"op": "message", "topic": f"arm/camera/{encoding}", "image": image, **stamp}


@pytest.fixture
def node():
    (node := NewerNode()).start()
    yield node
    node.is_over = True
    node.join()


@pytest.fixture
def bus(node):
    with Client(node.address, insecure=True) as bus:
        yield bus


def test_an_unknown_status_is_not_ready(node, bus):
    node.status = "draining"
    assert bus.describe().status == "draining"
    with refused("loading"):
        bus.wait_ready(0.5)
    node.status = "ready"
    assert bus.wait_ready().checkpoint == "first"


def test_a_changed_meta_is_noticed_while_the_node_stays_ready(node, bus):
    bus.wait_ready()
    node.checkpoint = "second"
    assert eventually(lambda: bus.description.meta.checkpoint == "second")


def test_an_unknown_encoding_is_acknowledged_and_passed_over(node, bus):
    with bus.subscribe("arm/*") as subscription:
        assert subscription.get(20).topic == "arm/camera/raw"
        eventually(lambda: sum(request["op"] == "ack" for request in node.requests) >= 2)
    asked = [request for request in node.requests if request["op"] != "ack"]
    assert all(request["understands"] == ["jpeg", "raw", "unknown", "depth"] for request in asked)
