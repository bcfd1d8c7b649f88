"""The demo's two ends: a node in a child process, and the simulated robot on the loop that all robots use."""

import random
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

from nori_bus.client.client import Client
from nori_bus.errors import BusError
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.robot.app import Robot, build, limits_for
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.control.hardware import Hardware
from nori_bus.robot.control.report import EventLog
from nori_bus.robot.control.tick import PlannedCall
from nori_bus.robot.driver import Driver
from nori_bus.robot.lockstep import LockstepClient, LockstepNodes, lockstep_clock
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.preview import dry_run
from nori_bus.robot.sources.nodes import Answers, Nodes
from nori_bus.robot.sources.player import Playback
from nori_bus.wire.messages import Chunk

_ROBOT = "sim"
_LOAD_TIMEOUT_S = 600.0
_LOAD_POLL_S = 2.0


class Scored(Protocol):
    @property
    def success_s(self) -> float | None:
        """How long this episode took to succeed, if it has."""


@contextmanager
def private_nodes(
    kind: str, settings: Mapping[str, object], driver: Driver, delay_s: float, jitter_s: float, seed: int
) -> Iterator["DelayedNodes"]:
    """For this driver's clock."""
    clock = lockstep_clock(driver)
    with private_bus(kind, settings, LockstepClient if clock else Client) as bus:
        nodes = (_DelayedInLockstep if clock else DelayedNodes)(bus, delay_s, jitter_s, seed, clock or time.monotonic)
        with closing(nodes):
            yield nodes


@contextmanager
def private_bus(kind: str, settings: Mapping[str, object], client_type: type[Client] = Client) -> Iterator[Client]:
    """A robot's client of a ready node. The node and both keys last only as long as the block."""
    with tempfile.TemporaryDirectory(prefix="nori-bus-demo-") as folder:
        node_keys, robot_keys = Path(folder, "node"), Path(folder, "robot")
        KeyFolder.create(node_keys).add(_ROBOT, "robot", robot_keys)
        flags = [f"--set={name}={value}" for name, value in settings.items()]
        with (
            NodeProcess([f"--kind={kind}", f"--keys={node_keys}", *flags]) as node,
            client_type(node.address, robot_keys) as bus,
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

    def __init__(self, bus: Client, delay_s: float, jitter_s: float, seed: int, clock: Callable[[], float]) -> None:
        super().__init__([bus])
        self._clock = clock
        self.round_trips_ms: list[float] = []
        self.computes_ms: list[float] = []
        self._delay_s, self._jitter_s, self._random = delay_s, jitter_s, random.Random(seed)
        self._due_s: WeakKeyDictionary[PlannedCall, float] = WeakKeyDictionary()
        self._held: Answers = {}

    def answers(self) -> Answers:
        self._held |= super().answers()
        now_s = self._clock()
        return {call: self._held.pop(call) for call in [*self._held] if self._due_s.get(call, now_s) <= now_s}

    def _call(
        self, bus: Client, call: PlannedCall, previous: Future[Chunk] | None, own_cameras: Collection[str]
    ) -> Chunk:
        sent_s, chunk = time.monotonic(), super()._call(bus, call, previous, own_cameras)
        round_trip_s, answered_s = self._timing_s(call, sent_s)
        self.round_trips_ms.append(round_trip_s * 1e3)
        self.computes_ms.append(chunk.timing.compute_ms)
        self._due_s[call] = answered_s + self._delay_s + self._random.uniform(0, self._jitter_s)
        return chunk

    def _timing_s(self, call: PlannedCall, sent_s: float) -> tuple[float, float]:
        """The round trip on the wall's clock, and when it ended on the robot's."""
        now_s = time.monotonic()
        return now_s - call.asked_s, now_s


class _DelayedInLockstep(DelayedNodes, LockstepNodes):
    def _timing_s(self, call: PlannedCall, sent_s: float) -> tuple[float, float]:
        return time.monotonic() - sent_s, call.asked_s - 1e-6  # a delay of whole ticks must not hang on rounding


def ready_robot(driver: Driver, nodes: Nodes, instruction: str) -> Robot:
    """It raises, before any episode, if the policy does not fit the arm."""
    meta, arms = nodes.wait_ready(_LOAD_TIMEOUT_S), [Arm(task=instruction)]
    hardware = Hardware(driver, clock=lockstep_clock(driver))
    robot = build(hardware, limits_for(driver, None), nodes, meta, arms, Playback(), listeners=[EventLog()])
    dry_run(*robot, Console())
    return robot


def play_episode(robot: Robot, driver: Scored) -> float | None:
    """How long success took, if it came. A fault ends the episode. The next one is then set up."""
    while (tick := robot.play()).reading.success is None and tick.motion != "stopped":
        pass
    if robot.policy.nodes.meta is None:
        robot.policy.nodes.bus.describe(_LOAD_POLL_S)  # raises if the node is gone
    success_s = driver.success_s
    robot.loop.latch.resume_here()
    robot.policy.forget_outage()
    robot.loop.reset()
    return success_s
