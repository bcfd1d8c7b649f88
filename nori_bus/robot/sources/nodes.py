"""The robot's nodes: one is in use, and the others stand by. Nothing that a tick calls here waits."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from nori_bus.client.client import Client
from nori_bus.client.latch import Latch
from nori_bus.errors import BusError, printable
from nori_bus.robot.control.tick import Ask
from nori_bus.wire.messages import Chunk
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

_MAX_OPEN_CALLS = 32
_READY_POLL_S = 2.0
NODE_TROUBLE = ("unreachable", "timeout", "loading", "busy")

Replies = dict[Ask, Chunk | BusError]


class Nodes:
    def __init__(self, clients: Sequence[Client]) -> None:
        self.latch = Latch()
        self.bus = clients[0]  # the one in use
        self._clients = list(clients)
        self._checkpoint: str | None = None
        self._is_in_trouble = False
        self._workers = ThreadPoolExecutor(_MAX_OPEN_CALLS, "nori-bus-ask")
        self._open: dict[Ask, Future[Chunk]] = {}
        self._latest: dict[str, Future[Chunk]] = {}  # by session, on the node in use
        for client in clients:
            client.obey(self.latch)  # a stop sent to a standby counts too

    @property
    def meta(self) -> Meta | None:
        return _ready_meta(self.bus)

    def wait_ready(self, timeout_s: float, is_cancelled: Callable[[], bool] = lambda: False) -> Meta:
        """Use the first node that is ready. One that is away or loading is waited for; one that failed is not."""
        deadline_s, hopefuls, told = time.monotonic() + timeout_s, list(self._clients), set()
        while True:
            for client in list(hopefuls):
                try:
                    meta = client.wait_ready(_READY_POLL_S)
                except BusError as error:
                    if not error.retryable:
                        hopefuls.remove(client)
                    if not hopefuls or time.monotonic() > deadline_s or is_cancelled():
                        raise
                    if (client, error.code) not in told:
                        told.add((client, error.code))
                        log.info("waiting for a node: %s", printable(error.message))
                else:
                    if client is not self._clients[0]:
                        log.warning("starting on the standby %s, with %s", client.address, printable(meta.checkpoint))
                    self.bus, self._checkpoint = client, meta.checkpoint
                    return meta

    def replies(self) -> Replies:
        """What has come back since the last tick. This is also when another node takes over."""
        replies = {ask: _outcome(self._open.pop(ask)) for ask in [*self._open] if self._open[ask].done()}
        for reply in replies.values():
            self._is_in_trouble = isinstance(reply, BusError) and reply.code in NODE_TROUBLE
            if isinstance(reply, Chunk):
                self._checkpoint = reply.meta.checkpoint
        if standby := self._standby():
            log.warning("the node at %s is not answering: going over to %s", self.bus.address, standby.address)
            replies |= dict.fromkeys(self._open, BusError("unreachable", f"the node at {self.bus.address} is away"))
            self.bus, self._is_in_trouble, self._open, self._latest = standby, False, {}, {}
        return replies

    def send(self, ask: Ask) -> None:
        call = self._workers.submit(self._call, self.bus, ask, self._latest.get(ask.session))
        self._open[ask] = self._latest[ask.session] = call

    def close(self) -> None:
        self._workers.shutdown(wait=False, cancel_futures=True)  # closing the clients ends the open calls

    def _standby(self) -> Client | None:
        """The next ready node in turn. One with another checkpoint needs a resume, so it is the last resort."""
        if self.meta and not self._is_in_trouble:
            return None
        at = self._clients.index(self.bus)
        ready = {other: meta for other in self._clients[at + 1 :] + self._clients[:at] if (meta := _ready_meta(other))}
        alike = [other for other, meta in ready.items() if meta.checkpoint == self._checkpoint]
        return next(iter(alike or (ready if self.latch.stop and not self.meta else ())), None)

    def _call(self, bus: Client, ask: Ask, previous: Future[Chunk] | None) -> Chunk:
        """On a worker's thread."""
        if previous and not previous.done():
            bus.reset(ask.session, ask.timeout_s)  # cancels it; it must be over before the reset that counts
            wait([previous], ask.timeout_s)
        if ask.reset_first or previous is None:
            bus.reset(ask.session, ask.timeout_s)
        return bus.act(
            ask.task,
            continuation=ask.continuation,
            session=ask.session,
            cameras=ask.cameras,
            state_topic=ask.state_topic,
            timeout_s=ask.timeout_s,
        )


def _ready_meta(bus: Client) -> Meta | None:
    description = bus.description
    return description.meta if description and description.status == "ready" else None


def _outcome(call: Future[Chunk]) -> Chunk | BusError:
    try:
        return call.result()
    except BusError as error:
        return error
