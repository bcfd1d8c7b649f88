"""Topics into a client. The link drains the connection all the time, so a slow reader skips ahead."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import msgspec

from nori_bus.client.deadline import Deadline
from nori_bus.client.link import Channel, Link
from nori_bus.errors import BusError, listing
from nori_bus.wire.codec import UNDERSTOOD
from nori_bus.wire.messages import Ack, CallRecord, Done, Failure, Message, Subscribe, Unknown
from nori_bus.wire.sensors import reading_bytes

_RENEW_INTERVAL_S = 2.0
_SILENCE_LIMIT_S = 15.0
_LIVE_WINDOW_BYTES = 2**18  # little in flight, so the newest is soon here
_DEEP_WINDOW_BYTES = 2**24  # much in flight, so a hiccup loses nothing
_MAX_UNREAD_BYTES = 2**28
_MAX_TOPICS = 4096
_FINAL_CODES = ("bad_request", "closed", "forbidden", "unauthorized")


class Subscription:
    """Unread messages, oldest first: at most `depth` of each topic. Iterating ends when it is closed."""

    def __init__(self, patterns: Sequence[str], depth: int, on_close: Callable[[], None]) -> None:
        self.patterns = tuple(patterns)
        self.dropped = 0  # messages that were skipped, here or on the way
        self.on_drop: Callable[[str, int], None] = lambda topic, count: None  # runs on the link's thread
        self._depth = depth
        self._on_close = on_close
        self._arrived = threading.Condition()
        self._turns = count()
        self._unread: dict[str, deque[tuple[int, Message]]] = {}
        self._unread_bytes = 0
        self._last: dict[str, tuple[str, int]] = {}  # topic -> sender and sequence number
        self._ended: BusError | None = None

    def get(self, timeout_s: float = 1.0) -> Message:
        """Raises `timeout` if nothing comes, and `closed` or the node's refusal once nothing more can."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._unread or self._ended, timeout_s)
            if self._unread:
                return self._pop(min(self._unread, key=lambda topic: self._unread[topic][0][0]))
        if self._ended:
            raise self._ended
        raise BusError("timeout", f"nothing came on {listing(self.patterns)} in {timeout_s:g} s")

    def __iter__(self) -> Iterator[Message]:
        while True:
            try:
                yield self.get()
            except BusError as error:
                if error.code == "closed":
                    return
                if error.code != "timeout":
                    raise

    def close(self) -> None:
        self._end(BusError("closed", "the subscription is closed"))

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _end(self, error: BusError) -> None:
        with self._arrived:
            self._ended = self._ended or error
            self._arrived.notify_all()
        self._on_close()

    def _put(self, message: Message) -> None:
        with self._arrived:
            sender, seq = self._last.pop(message.topic, ("", 0))
            if sender == message.sender and message.seq > seq + 1:
                self._count_drops(message.topic, message.seq - seq - 1)
            self._last[message.topic] = message.sender, message.seq
            if len(self._last) > _MAX_TOPICS:
                del self._last[next(iter(self._last))]

            queue = self._unread.setdefault(message.topic, deque())
            queue.append((next(self._turns), message))
            self._unread_bytes += _rough_bytes(message)
            if len(queue) > self._depth:
                self._skip(message.topic)
            while self._unread_bytes > max(_MAX_UNREAD_BYTES, _rough_bytes(message)):
                self._skip(min(self._unread, key=lambda topic: self._unread[topic][0][0]))
            self._arrived.notify()

    def _skip(self, topic: str) -> None:
        self._pop(topic)
        self._count_drops(topic, 1)

    def _count_drops(self, topic: str, count: int) -> None:
        self.dropped += count
        self.on_drop(topic, count)

    def _pop(self, topic: str) -> Message:
        _, message = self._unread[topic].popleft()
        if not self._unread[topic]:
            del self._unread[topic]
        self._unread_bytes -= _rough_bytes(message)
        return message


class Subscriber(Channel):
    """Keeps one subscription alive at the node, through restarts, and fills it."""

    def __init__(self, patterns: Sequence[str], depth: int) -> None:
        super().__init__()
        self.subscription = Subscription(patterns, depth, self._finish)
        self.is_confirmed = False
        self.refusal: BusError | None = None
        self._request = Subscribe(
            topics=list(patterns),
            window_bytes=_LIVE_WINDOW_BYTES if depth == 1 else _DEEP_WINDOW_BYTES,
            understands=UNDERSTOOD,
        )
        self._renew_s = self._heard_s = -math.inf

    def start(self, link: Link, deadline: Deadline) -> Subscription:
        """On the caller's thread. It returns once the node has confirmed."""
        link.add(self)
        link.wait_for(lambda: self.is_confirmed or self.refusal, deadline.left_s + link.destination.route.connecting_s)
        if not self.is_confirmed:
            error = self.refusal or self.failure or BusError("timeout", f"no subscription in {deadline.timeout_s:g} s")
            self.subscription.close()
            raise error
        return self.subscription

    def on_up(self, now_s: float) -> None:
        self._renew_s = self._heard_s = now_s

    def on_turn(self, now_s: float) -> None:
        if now_s - self._heard_s > _SILENCE_LIMIT_S:
            raise BusError("unreachable", "the node has stopped answering this subscription")
        if now_s >= self._renew_s:
            self._renew_s = now_s + _RENEW_INTERVAL_S
            self.send(self._request)

    def on_message(self, message: msgspec.Struct, now_s: float) -> None:
        self._heard_s = now_s
        if isinstance(message, Message | Unknown) and message.ack:
            self.send(Ack())
        if isinstance(message, Message):
            self.subscription._put(message)
        elif isinstance(message, Done):
            self.is_confirmed = True
        elif isinstance(message, Failure):
            raise message.as_error()

    def on_down(self) -> None:
        if self.failure and not self.refusal and self.failure.code in _FINAL_CODES:
            self.refusal = self.failure
            self.subscription._end(self.failure)

    def _finish(self) -> None:
        self.is_finished = True


def _rough_bytes(message: Message) -> int:
    return 4096 + (_call_bytes(message.call) if message.call else reading_bytes(message))


def _call_bytes(record: CallRecord) -> int:
    groups = [group for step in record.request.steps for group in (step.images, step.depths) if group]
    return sum(len(image.data) for group in groups for image in (group.values() if isinstance(group, dict) else group))
