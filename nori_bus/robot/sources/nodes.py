"""The robot's nodes: one is in use, and the others stand by. Nothing that a tick calls here waits."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from nori_bus.client.client import Client
from nori_bus.client.latch import Latch
from nori_bus.errors import BusError, NameTakenError, printable
from nori_bus.robot.control.tick import PlannedCall
from nori_bus.robot.sources.starting import first_ready
from nori_bus.robot.sources.versions import OtherContract
from nori_bus.wire.limits import MAX_TIMEOUT_S
from nori_bus.wire.messages import Chunk, Done, Reset
from nori_bus.wire.meta import Meta
from nori_bus.wire.topics import camera_topic

log = logging.getLogger(__name__)

_MAX_OPEN_CALLS = 32
_POLL_S = 0.02
_DIAL_ROUND_TRIPS = 6  # TCP's handshake and CURVE's, then the request
NODE_TROUBLE = ("unreachable", "timeout", "loading", "busy")

Answers = dict[PlannedCall, Chunk | BusError]


class Nodes:
    def __init__(self, clients: Sequence[Client]) -> None:
        self.latch = Latch(confirms=True)
        self.bus = clients[0]  # the one in use
        self._clients = list(clients)
        self._checkpoint: str | None = None
        self._is_in_trouble = False
        self._workers = ThreadPoolExecutor(_MAX_OPEN_CALLS, "nori-bus-call")
        self._publisher = ThreadPoolExecutor(1, "nori-bus-publish")
        self._open: dict[PlannedCall, Future[Chunk]] = {}
        self._latest: dict[tuple[Client, str], Future[Chunk]] = {}  # by node and session
        self._last_played: dict[str, tuple[str, str]] = {}  # policy -> the node's id, and the checkpoint
        for client in clients:
            client.obey(self.latch)  # a stop sent to a standby counts too

    @property
    def meta(self) -> Meta | None:
        return _ready_meta(self.bus)

    @property
    def standbys(self) -> list[Client]:
        return [client for client in self._clients if client is not self.bus]

    def choose(self, policy: str) -> None:
        for client in self._clients:
            client.policy = policy

    def wait_ready(self, timeout_s: float, is_cancelled: Callable[[], bool] = lambda: False) -> Meta:
        """Use the first node that is ready, once the standing orders of all that can be reached are heard."""

        def pause() -> None:
            self.latch.confirm(self.latch.stop)  # nothing has been sent to the motors
            if is_cancelled():
                raise BusError("cancelled", "interrupted while waiting for a node")
            time.sleep(_POLL_S)

        waits = {client: self._workers.submit(client.wait_ready, timeout_s) for client in self._clients}
        self.bus = first_ready(waits, pause)
        meta = waits[self.bus].result()
        if self.bus is not self._clients[0]:
            log.warning("starting on the standby %s, with %s", self.bus.address, printable(meta.checkpoint))
        self._checkpoint = meta.checkpoint
        return meta

    def answers(self) -> Answers:
        """What has come back since the last tick. This is also when another node takes over."""
        answers = {call: _outcome(self._open.pop(call)) for call in [*self._open] if self._open[call].done()}
        for answer in answers.values():
            self._is_in_trouble = isinstance(answer, BusError) and _is_nodes_fault(answer)
            if isinstance(answer, Chunk):
                self._checkpoint = answer.meta.checkpoint
        if standby := self._standby():
            log.warning("the node at %s is not answering: switching to %s", self.bus.address, standby.address)
            for call in [*self._open]:  # one by one, since `send` may be adding another
                del self._open[call]
                answers[call] = BusError("unreachable", f"the node at {self.bus.address} is out of reach")
            self.bus, self._is_in_trouble, self._latest = standby, False, {}
        return answers

    def off_tick(self, work: Callable[[], None]) -> None:
        """Do it soon, in order, on the thread that publishes."""
        self._publisher.submit(work)

    def aside(self, work: Callable[[], None]) -> None:
        """Do it soon, on a thread of its own. It may run the driver's code, so no exit waits for it."""
        self.off_tick(threading.Thread(target=work, name="nori-bus-translate", daemon=True).start)

    def send(self, call: PlannedCall, own_cameras: Collection[str] = ()) -> None:
        """On the thread that publishes."""
        bus = self.bus
        future = self._workers.submit(self._call, bus, call, self._latest.get((bus, call.session)), own_cameras)
        self._open[call] = self._latest[bus, call.session] = future

    def close(self) -> None:
        self._publisher.shutdown()
        self._workers.shutdown(wait=False, cancel_futures=True)  # closing the clients ends the open calls

    def _standby(self) -> Client | None:
        """The next ready node in turn. One with another checkpoint needs a resume, so it is the last resort."""
        if self.meta and not self._is_in_trouble:
            return None
        at = self._clients.index(self.bus)
        ready = {other: meta for other in self._clients[at + 1 :] + self._clients[:at] if (meta := _ready_meta(other))}
        alike = [other for other, meta in ready.items() if meta.checkpoint == self._checkpoint]
        return next(iter(alike or (ready if self.latch.stop and not self.meta else ())), None)

    def _call(
        self, bus: Client, call: PlannedCall, previous: Future[Chunk] | None, own_cameras: Collection[str]
    ) -> Chunk:
        """On a worker's thread."""
        round_trip_s = bus.round_trip_s or 0.0
        reset_timeout_s = min(call.timeout_s + _DIAL_ROUND_TRIPS * round_trip_s, MAX_TIMEOUT_S)
        policy = bus.policy
        reset = Reset(
            session=call.session, policy=policy, version=call.version, checkpoint=call.binding.meta.checkpoint
        )
        # Over a far link, a call ends by itself sooner than it can be cancelled.
        if previous and not wait([previous], 2 * round_trip_s).done:
            bus._reset(reset, reset_timeout_s)  # cancels it; it must be over before the reset that counts
            wait([previous], call.timeout_s)
        if call.reset_first or previous is None:
            self._check_contract(call, policy, bus._reset(reset, reset_timeout_s))
        chunk = bus.act(
            call.task,
            continuation=call.continuation,
            session=call.session,
            cameras=call.cameras,
            state_topic=call.state_topic,
            timeout_s=call.timeout_s,
            policy=policy,
        )
        own_topics = {f"{bus.robot}/{call.state_topic}", *(camera_topic(bus.robot, name) for name in own_cameras)}
        for source in chunk.sources:
            if source.topic in own_topics and source.sender != bus.sender:
                raise BusError(
                    "forbidden",
                    f"the model saw {printable(source.topic)} from another sender, so two robots are named "
                    f"{bus.robot}: give each a key of its own, or its own --robot",
                )
        return chunk

    def _check_contract(self, call: PlannedCall, policy: str, pinned: Done) -> None:
        """A node that tells no meta is judged by its chunk."""
        if (meta := pinned.meta) is None:
            return
        if not call.binding.fits(meta):
            node, checkpoint = self._last_played.get(policy, (pinned.node, ""))
            raise OtherContract(meta, is_meant=node == pinned.node or checkpoint == meta.checkpoint)
        self._last_played[policy] = pinned.node, meta.checkpoint


def _ready_meta(bus: Client) -> Meta | None:
    description = bus.description
    return description.meta if description and description.status == "ready" and bus.has_orders else None


def _is_nodes_fault(error: BusError) -> bool:
    """A robot whose name is taken must not look for a node that would have it."""
    return error.code in NODE_TROUBLE and not isinstance(error, NameTakenError)


def _outcome(future: Future[Chunk]) -> Chunk | BusError:
    try:
        return future.result()
    except BusError as error:
        return error
