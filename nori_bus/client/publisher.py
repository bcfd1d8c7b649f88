"""Topics out of a client. Any thread may hand a message over; none of them ever waits for the network."""

import logging
import secrets
import threading
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from nori_bus.client.connection import MAX_QUEUED_MESSAGES
from nori_bus.client.control import Control
from nori_bus.client.flow import Flow
from nori_bus.client.link import Channel, Link
from nori_bus.errors import BusError, listing, printable
from nori_bus.process.throttle import Throttle
from nori_bus.wire import codec, topics
from nori_bus.wire.depth import UNDERSTANDS_DEPTH
from nori_bus.wire.messages import Ack, Failure, Message, Pong
from nori_bus.wire.outbox import Outbox
from nori_bus.wire.sensors import sensor_of

log = logging.getLogger(__name__)

_BACKLOG_KEPT_S = 0.5
_SILENT_AFTER_S = 0.25
_ACK_PATIENCE_S = 5.0
_SLOWEST_BYTES_PER_S = 50_000
_WARNING_INTERVAL_S = 5.0
_FINISH_WITHIN_S = 2.0  # and what the route allows


class Publisher(Channel):
    def __init__(self, control: Control) -> None:
        super().__init__()
        self.sender = secrets.token_hex(8)
        self._control = control
        self._lock = threading.Lock()
        self._outbox = Outbox(0, MAX_QUEUED_MESSAGES)
        self._flow: Flow | None = None
        self._last_seq: dict[str, int] = {}
        self._marks: dict[str, int] = {}
        self._marked_s: dict[str, float] = {}
        self._progress_s = 0.0
        self._warned_of_depth = self._is_finishing = False
        self._warnings = Throttle(_WARNING_INTERVAL_S)

    def put(self, topic: str, captured_s: float | None, **content: Any) -> int:
        """`content` is one field of a message. Returns its sequence number."""
        now_s = time.monotonic()
        captured_s = now_s if captured_s is None else float(captured_s)
        if not -1e12 < captured_s < now_s + 1.0:
            raise BusError("bad_input", f"captured_s is {captured_s}; use time.monotonic(), which is now {now_s:.0f}")
        message = Message(topic=topic, sender=self.sender, seq=0, captured_s=captured_s, **content)
        topics.check_published(message)
        frames = codec.encode(message)
        codec.check_size(frames)
        if message.data is not None:  # a copy, so that the caller may go on changing its own
            message = codec.decode_at_node(frames)  # type: ignore[assignment]
        with self._lock:
            message.seq = self._last_seq[topic] = self._last_seq.get(topic, 0) + 1
            if sensor_of(message):
                self._marks[topic], self._marked_s[topic] = message.seq, now_s
            self._outbox.put(message, codec.size_bytes(frames))
        return message.seq

    def marks(self) -> dict[str, int]:
        with self._lock:
            return dict(self._marks)

    def forget_silent_topics(self) -> None:
        """Calls stop awaiting topics on which nothing is on its way, such as an unplugged camera's."""
        silent_since_s = time.monotonic() - _SILENT_AFTER_S - (self._control.clock.last_round_trip_s or 0.0)
        with self._lock:
            for topic, marked_s in list(self._marked_s.items()):
                if marked_s < silent_since_s and not self._outbox.holds(topic):
                    del self._marks[topic], self._marked_s[topic]

    def is_drained(self) -> bool:
        with self._lock:
            return not self._outbox

    def finish(self, link: Link) -> None:
        """Wait until the node has read everything: libzmq there drops what is unread when a connection is reset."""
        if self.failure:
            return
        self._is_finishing = True
        link.wake()
        within_s = _FINISH_WITHIN_S + link.destination.route.connecting_s
        link.wait_for(lambda: self._is_delivered() or self.failure, within_s)
        if not self._is_delivered():
            log.warning("the node did not confirm the last topic messages, so they may be lost")

    def _is_delivered(self) -> bool:
        with self._lock:
            return not self._outbox and (not (flow := self._flow) or flow.is_confirmed)

    def on_up(self, now_s: float) -> None:
        self._flow, self._warned_of_depth = None, False
        with self._lock:
            self._outbox.start_over(now_s - _BACKLOG_KEPT_S)

    def on_turn(self, now_s: float) -> None:
        offset_s, round_trip_s = self._control.clock.offset_s, self._control.clock.round_trip_s
        if offset_s is None or round_trip_s is None:
            return
        self._flow = self._flow or Flow(self._outbox, round_trip_s)
        with self._lock:
            # An older node would pass depth on as a message with nothing in it.
            takes_depth = UNDERSTANDS_DEPTH in self._control.node_understands
            unsent = () if takes_depth else self._outbox.drop(lambda message: message.depth is not None)
            if not self._outbox.awaited_acks:
                self._progress_s = now_s
            messages, self.due_s = self._flow.take(now_s, offset_s), self._flow.due_s(now_s)
            if self._is_finishing and not self._outbox:
                messages += self._flow.ask_to_confirm(now_s)
        for message in messages:
            self.send(replace(message, offset_s=offset_s) if isinstance(message, Message) else message)
        if unsent and not self._warned_of_depth:
            self._warned_of_depth = True
            log.warning("the node is too old to take depth, so %s is not sent: upgrade it", listing(unsent))
        if now_s - self._progress_s > _ACK_PATIENCE_S + self._outbox.in_flight_bytes / _SLOWEST_BYTES_PER_S:
            raise BusError("unreachable", "the node has stopped acknowledging topic messages")

    def on_message(self, message: msgspec.Struct, now_s: float) -> None:
        if isinstance(message, Ack) and self._flow:
            self._progress_s = now_s
            with self._lock:
                self._flow.note_ack(now_s)
        elif isinstance(message, Pong) and self._flow:
            self._flow.note_pong(now_s)
        elif isinstance(message, Failure) and self._warnings.allows(now_s):
            log.warning("the node refused a topic message: %s", printable(message.message))
