"""Topic messages on their way to one receiver, from a client to the node or from the node to a subscriber.

ZeroMQ's own queues drop the newest message when full, and TCP hides seconds of backlog. So only a window of
bytes is ever in flight, the rest waits here, and here the oldest is what gives way: a camera keeps one frame,
and its place in the line.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from nori_bus.wire.messages import Message
from nori_bus.wire.sensors import is_frame

MAX_HELD_PER_TOPIC = 256
MAX_HELD_BYTES = 2**26
MAX_HELD_TOPICS = 4096
_ACK_EVERY = 16
_SMALL_BYTES = 4096
_OVERRUN = 8


class _Held(NamedTuple):
    turn: int
    message: Message
    size_bytes: int


class _Sent(NamedTuple):
    topic: str
    size_bytes: int
    wants_ack: bool


class Outbox:
    def __init__(self, window_bytes: int, max_in_flight: int = 256) -> None:
        """`max_in_flight`, in messages, must be below the socket's high-water mark."""
        self.window_bytes = window_bytes
        self._max_in_flight = max_in_flight
        self._turns = count()
        self._held: dict[str, deque[_Held]] = {}
        self._held_bytes = 0
        self._in_flight: deque[_Sent] = deque()
        self.in_flight_bytes = 0
        self.awaited_acks = 0
        self._since_ack_request = self._unasked_bytes = 0

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def __bool__(self) -> bool:
        return bool(self._held)

    def holds(self, topic: str) -> bool:
        return topic in self._held

    def put(self, message: Message, size_bytes: int) -> None:
        queue = self._held.setdefault(message.topic, deque())
        queue.append(_Held(queue[0].turn if queue and is_frame(message) else next(self._turns), message, size_bytes))
        self._held_bytes += size_bytes
        if len(queue) > (1 if is_frame(message) else MAX_HELD_PER_TOPIC):
            self._pop(message.topic)
        if len(self._held) > MAX_HELD_TOPICS:
            self._drop_topic(next(iter(self._held)))
        while self._held_bytes > max(MAX_HELD_BYTES, size_bytes):
            self._pop(max(self._held, key=lambda topic: len(self._held[topic]) * self._held[topic][0].size_bytes))

    def drop(self, is_unwanted: Callable[[Message], bool]) -> list[str]:
        """Empties each topic whose oldest message is unwanted, and returns those topics."""
        topics = [topic for topic, queue in self._held.items() if is_unwanted(queue[0].message)]
        for topic in topics:
            self._drop_topic(topic)
        return topics

    def take(self) -> list[Message]:
        """What may be sent now, oldest first. It counts as in flight from here on."""
        taken = []
        while len(self._in_flight) < self._max_in_flight and (topic := self._next_topic()):
            _, message, size_bytes = self._pop(topic)
            self.in_flight_bytes += size_bytes
            self._since_ack_request += 1
            self._unasked_bytes += size_bytes
            wants_ack = (
                self._unasked_bytes > _SMALL_BYTES
                or self._since_ack_request >= _ACK_EVERY
                or self.in_flight_bytes >= self.window_bytes
            )
            if wants_ack:
                self.awaited_acks += 1
                self._since_ack_request = self._unasked_bytes = 0
            self._in_flight.append(_Sent(topic, size_bytes, wants_ack))
            taken.append(replace(message, ack=wants_ack))
        return taken

    def acknowledge(self) -> int:
        """Returns the size of the message that asked for it."""
        while self.awaited_acks:
            sent = self._in_flight.popleft()
            self.in_flight_bytes -= sent.size_bytes
            if sent.wants_ack:
                self.awaited_acks -= 1
                return sent.size_bytes
        return 0

    def start_over(self, captured_after_s: float) -> None:
        """For a new connection: nothing is in flight, and of an outage's backlog only the newest stays."""
        self._in_flight.clear()
        self.in_flight_bytes = self.awaited_acks = self._since_ack_request = self._unasked_bytes = 0
        for topic, queue in self._held.items():
            while len(queue) > 1 and queue[0].message.captured_s < captured_after_s:
                self._pop(topic)

    def _next_topic(self) -> str | None:
        topics: Iterable[str] = self._held
        if topics and self.awaited_acks and self.in_flight_bytes >= self.window_bytes:
            # Small messages may overrun the window, by a few of each topic, so that state never waits for frames.
            awaiting = Counter(sent.topic for sent in self._in_flight if sent.wants_ack)
            topics = [
                topic
                for topic, queue in self._held.items()
                if queue[0].size_bytes <= _SMALL_BYTES
                and awaiting[topic] < (1 if is_frame(queue[0].message) else _OVERRUN)
            ]
        return min(topics, key=lambda topic: self._held[topic][0].turn, default=None)

    def _pop(self, topic: str) -> _Held:
        held = self._held[topic].popleft()
        self._held_bytes -= held.size_bytes
        if not self._held[topic]:
            del self._held[topic]
        return held

    def _drop_topic(self, topic: str) -> None:
        self._held_bytes -= sum(held.size_bytes for held in self._held.pop(topic))
