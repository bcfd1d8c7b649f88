"""The demo's two ends: a node in a child process, and the simulated robot on the loop that all robots use."""

import random
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from nori_bus.client.client import Client
from nori_bus.errors import BusError
from nori_bus.keys.folder import KeyFolder
from nori_bus.node.process import NodeProcess
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.control.loop import Loop, limits_for
from nori_bus.robot.control.pilot import Reply
from nori_bus.robot.control.report import EventLog
from nori_bus.robot.control.tick import Ask
from nori_bus.robot.sources.nodes import Nodes
from nori_bus.robot.sources.player import Playback
from nori_bus.sim.driver import SimDriver
from nori_bus.wire.messages import Chunk

_ROBOT = "sim"
_INSTRUCTION = "touch the target"
_LOAD_TIMEOUT_S = 600.0
_LOAD_POLL_S = 2.0


@contextmanager
def private_bus(kind: str, settings: Mapping[str, object]) -> Iterator[Client]:
    """A robot's client of a ready node. The node and both keys last only as long as the block."""
    with tempfile.TemporaryDirectory(prefix="nori-bus-demo-") as folder:
        node_keys, robot_keys = Path(folder, "node"), Path(folder, "robot")
        KeyFolder.create(node_keys).add(_ROBOT, "robot", robot_keys)
        flags = [f"--set={name}={value}" for name, value in settings.items()]
        with (
            NodeProcess([f"--kind={kind}", f"--keys={node_keys}", *flags]) as node,
            Client(node.address, robot_keys) as bus,
        ):
            _wait_ready(bus, node)
            yield bus


def _wait_ready(bus: Client, node: NodeProcess) -> None:
    """Unlike a node on another machine, our child will not come back once it has died."""
    deadline_s = time.monotonic() + _LOAD_TIMEOUT_S
    while (status := node.process.poll()) is None:
        try:
            bus.wait_ready(_LOAD_POLL_S)
            return
        except BusError as error:
            if not error.retryable or time.monotonic() > deadline_s:
                raise
    raise BusError("load_failed", f"the node exited with status {status} while loading: {node.log[-1]}")


class DelayedNodes(Nodes):
    """Times each chunk, then holds it back, as a slower model or link would."""

    def __init__(self, bus: Client, delay_s: float, jitter_s: float, seed: int) -> None:
        super().__init__([bus])
        self.round_trips_ms: list[float] = []
        self.computes_ms: list[float] = []
        self._delay_s, self._jitter_s, self._random = delay_s, jitter_s, random.Random(seed)
        self._due_s: dict[Ask, float] = {}
        self._held: list[Reply] = []

    def replies(self) -> list[Reply]:
        now_s, due, arrived, self._held = time.monotonic(), [], self._held + super().replies(), []
        for ask, reply in arrived:
            if self._due_s.get(ask, now_s) <= now_s:
                self._due_s.pop(ask, None)
                due.append((ask, reply))
            else:
                self._held.append((ask, reply))
        return due

    def _call(self, bus: Client, ask: Ask, previous: Future[Chunk] | None) -> Chunk:
        chunk, now_s = super()._call(bus, ask, previous), time.monotonic()
        self.round_trips_ms.append((now_s - ask.request.asked_s) * 1e3)
        self.computes_ms.append(chunk.timing.compute_ms)
        self._due_s[ask] = now_s + self._delay_s + self._random.uniform(0, self._jitter_s)
        return chunk


def ready_loop(driver: SimDriver, nodes: Nodes) -> Loop:
    """It raises, before any episode, if the policy does not fit the arm."""
    loop = Loop(driver, nodes, limits_for(driver, None), [Arm(task=_INSTRUCTION)], Playback())
    loop.pilot.bind(nodes.wait_ready(_LOAD_TIMEOUT_S))
    loop.preview("")
    loop.observers.append(EventLog())
    return loop


def play_episode(loop: Loop, driver: SimDriver) -> float | None:
    """How long success took, if it came. A fault ends the episode. The next one is then set up."""
    while (tick := loop.play()).reading.success is None and tick.motion != "stopped":
        pass
    if loop.nodes.meta is None:
        loop.nodes.bus.describe(_LOAD_POLL_S)  # raises if the node is gone
    success_s = driver.success_s
    loop.nodes.latch.resume_here()
    loop.pilot.restart(has_moved=driver.reset())
    return success_s
