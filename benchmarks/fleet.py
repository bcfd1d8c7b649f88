"""32 robots on one node with the demo's policy: batched, beside the same node at batch size 1.

Each robot has its own key, and asks again as soon as it is answered. One light thread plays them all, with new
inline frames in each call, so that the cores go to the node.
"""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count

import click
import numpy as np
import zmq

from benchmarks.support import KeyedNode, Spread, keyed_node, photos
from nori_bus import Client, Image
from nori_bus.client.connection import Connection, Destination
from nori_bus.keys.folder import Credentials, KeyFolder
from nori_bus.sim import POLICY
from nori_bus.wire import codec
from nori_bus.wire.addresses import Address
from nori_bus.wire.messages import Call, State

_CHUNK_HEADER = b"\xa2op\xa5chunk"


@dataclass
class Fleet:
    sockets: list[zmq.Socket[bytes]]
    answered: Counter[zmq.Socket[bytes]] = field(default_factory=Counter)
    latencies_s: list[float] = field(default_factory=list)
    ran_s: float = 0.0

    def run(self, requests: list[list[codec.Frame]], seconds: float) -> None:
        poller, asked_s, numbers = zmq.Poller(), {}, count()

        def ask(sock: zmq.Socket[bytes]) -> None:
            asked_s[sock] = time.perf_counter()
            sock.send_multipart(requests[next(numbers) % len(requests)])

        started_s = time.perf_counter()
        for sock in self.sockets:
            poller.register(sock, zmq.POLLIN)
            ask(sock)
        while asked_s:
            for sock, _ in poller.poll():
                assert _CHUNK_HEADER in (reply := sock.recv()), reply
                self.answered[sock] += 1
                self.latencies_s.append(time.perf_counter() - asked_s.pop(sock))
                if time.perf_counter() < started_s + seconds:
                    ask(sock)
        self.ran_s += time.perf_counter() - started_s

    @property
    def acts_per_s(self) -> float:
        return self.answered.total() / self.ran_s


def _connect(stack: ExitStack, node: KeyedNode, robots: int) -> Fleet:
    with Client(node.address, node.keys) as bus:
        bus.wait_ready()
    context, sockets = stack.enter_context(zmq.Context()), []
    for number in range(robots):
        KeyFolder(node.keys).add(f"arm{number}", "robot", bundle := node.keys.parent / f"arm{number}")
        connection = Connection(Destination(context, Address.parse(node.address), Credentials.read(bundle)))
        stack.callback(connection.close)
        sockets.append(connection.socket)
    return Fleet(sockets)


@click.command()
@click.option("--robots", default=32)
@click.option("--turns", default=5)
def main(robots: int, turns: int) -> None:
    state = State(values=np.array([30, 90], np.float32))
    calls = [Call(timeout_s=30, images=[Image.of(frame, "raw")], state=state) for frame in photos(37, 64, 64)]
    requests = [codec.encode(call) for call in calls]
    with ExitStack() as stack:
        fleets = {}
        for name, flags in (("batch size 1", ["--set", "max_batch=1"]), ("batched", [])):
            node = stack.enter_context(keyed_node("--kind", "onnx", "--model", str(POLICY), *flags))
            fleets[name] = _connect(stack, node, robots)
            Fleet(fleets[name].sockets).run(requests, 0.5)
        for _ in range(turns):
            for fleet in fleets.values():
                fleet.run(requests, 2.0)
    for name, fleet in fleets.items():
        share = min(fleet.answered[sock] for sock in fleet.sockets) * robots / fleet.answered.total()
        latency = Spread.of(fleet.latencies_s)
        print(
            f"{name:<14}{fleet.acts_per_s:6.0f} acts/s, latency {latency}; the least served has {share:.0%} of a share"
        )
    print(f"ratio {fleets['batched'].acts_per_s / fleets['batch size 1'].acts_per_s:.2f}")


if __name__ == "__main__":
    main()
