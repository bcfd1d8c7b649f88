"""Real nodes and clients for tests. The `rig` fixture hands out a Rig."""

import contextlib
import os
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from nori_bus import BusError, Client
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.server import Node
from nori_bus.wire.addresses import Address

ROOT = Path(__file__).parents[2]
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


class ThreadNode:
    """A node on a thread of the test process, behind real sockets."""

    def __init__(self, settings, keys, port, **options):
        self.node = Node(settings, Address("127.0.0.1", port), keys, **options)
        self.address = str(self.node.address)
        self.port = self.node.address.port
        self._thread = threading.Thread(target=self.node.serve, daemon=True)
        self._thread.start()

    def close(self):
        self.node.stop()
        self._thread.join(10)
        assert not self._thread.is_alive(), "the node did not stop"


class Rig(contextlib.ExitStack):
    """One key folder, and the nodes and clients that use it. All are closed with the rig."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.keys = KeyFolder.create(folder / "keys")

    def bundle(self, name, role="robot", robots=(), policies=()):
        path = self.folder / f"{name}-keys"
        if not path.exists():
            self.keys.add(name, role, path, robots=robots, policies=policies)
        return path

    def node(self, kind="fake", *, port=0, cameras=None, max_age_s=5.0, max_skew_s=5.0, insecure=False, **settings):
        """The age limits are wide, so that a busy machine fails no test that is not about them."""
        policy = PolicySettings(
            kind=kind,
            adapter_settings=settings,
            cameras=cameras or {},
            max_age_s=max_age_s,
            max_skew_s=max_skew_s,
        )
        node = ThreadNode(policy, None if insecure else self.keys, port)
        self.callback(node.close)
        return node

    def process(self, *arguments, env=os.environ, cwd=None):
        """A `nori-bus node` child with this rig's keys. It finds adapters in `cwd`, or else in the checkout."""
        if cwd is None:  # a node looks in its working folder last, and draccus installs a package named `tests` too
            env = {**env, "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))}
        return self.enter_context(NodeProcess(["--keys", self.keys.path, *arguments], env=env, cwd=cwd))

    def client(self, node, name="arm1", role="robot", *, robots=(), robot=None, ready=True):
        address = node if isinstance(node, str) else node.address
        client = self.enter_context(Client(address, self.bundle(name, role, robots), robot))
        if ready:
            client.wait_ready(timeout_s=120)
        return client


@contextlib.contextmanager
def refused(code, *words):
    """The block must raise a BusError with this code, whose message has all the words."""
    with pytest.raises(BusError) as caught:
        yield
    assert caught.value.code == code, caught.value
    for word in words:
        assert word in caught.value.message, caught.value


def eventually(condition, timeout_s=20.0):
    """The condition's first true value. A retryable BusError counts as not yet."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            if value := condition():
                return value
        except BusError as error:
            if not error.retryable or time.monotonic() > deadline_s:
                raise
        assert time.monotonic() < deadline_s, "the condition never came true"
        time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def solid(colour=(128, 128, 128), height=24, width=32):
    return np.full((height, width, 3), colour, np.uint8)


def rough_depth(seed=0, height=24, width=32):
    """Millimetres that no lossy step would keep: noise over the whole range, with both of its ends."""
    values = np.random.default_rng(seed).integers(0, 2**16, (height, width), np.uint16)
    values[0, :2] = 0, 65535
    return values
