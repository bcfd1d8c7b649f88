"""Topics out: each subscriber gets what it asked for and may read, at its own pace."""

from dataclasses import dataclass

from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.keys.access import Identity
from nori_bus.node.transport.sockets import Peer, Transport
from nori_bus.wire import topics
from nori_bus.wire.depth import UNDERSTANDS_DEPTH
from nori_bus.wire.messages import Message, Subscribe
from nori_bus.wire.outbox import Outbox

MAX_SUBSCRIPTIONS_PER_KEY = 64
LEASE_S = 10.0
_FIRST_ENCODINGS = ("jpeg", "raw")  # all that a client which names none can read


@dataclass
class _Subscriber:
    patterns: list[str]
    understands: tuple[str, ...]
    outbox: Outbox
    heard_s: float


class Exchange:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._subscribers: dict[Peer, _Subscriber] = {}

    def subscribe(self, peer: Peer, identity: Identity, request: Subscribe, now_s: float) -> None:
        """Start or renew a connection's subscription."""
        for pattern in request.topics:
            topics.check_pattern(pattern)
            if "*" not in (robot := topics.robot_of(pattern)):
                identity.require("read", robot)
        if subscriber := self._subscribers.get(peer):
            subscriber.patterns, subscriber.heard_s = request.topics, now_s
            return
        self.drop_lapsed(now_s)
        if sum(other.public_key == peer.public_key for other in self._subscribers) >= MAX_SUBSCRIPTIONS_PER_KEY:
            raise BusError("busy", f"key {identity.name} is at its limit of {MAX_SUBSCRIPTIONS_PER_KEY} subscriptions")
        understands = request.understands or _FIRST_ENCODINGS
        self._subscribers[peer] = _Subscriber(request.topics, understands, Outbox(request.window_bytes), now_s)

    def acknowledge(self, peer: Peer, now_s: float) -> None:
        if subscriber := self._subscribers.get(peer):
            subscriber.heard_s = now_s
            subscriber.outbox.acknowledge()
            self._flush(peer, subscriber)

    def is_read(self, topic: str) -> bool:
        return any(self._wants(peer, subscriber, topic) for peer, subscriber in self._subscribers.items())

    def publish(self, message: Message, size_bytes: int, policy: str = "") -> None:
        """A message about a `policy` goes only to keys that may call that."""
        for peer, subscriber in list(self._subscribers.items()):
            if not (self._wants(peer, subscriber, message.topic) and self._may_call(peer, policy)):
                continue
            if part := _understood(message, subscriber.understands):
                subscriber.outbox.put(part, size_bytes)
                self._flush(peer, subscriber)

    def drop_lapsed(self, now_s: float) -> None:
        connections = self._transport.open_connections()
        self._subscribers = {
            peer: subscriber
            for peer, subscriber in self._subscribers.items()
            if now_s - subscriber.heard_s < LEASE_S
            and peer.connection in connections
            and self._transport.identity(peer)
        }

    def _wants(self, peer: Peer, subscriber: _Subscriber, topic: str) -> bool:
        return self._may_read(peer, topic) and topics.matches(topic, subscriber.patterns)

    def _may_read(self, peer: Peer, topic: str) -> bool:
        identity = self._transport.identity(peer)
        return identity is not None and identity.may("read", topics.robot_of(topic))

    def _may_call(self, peer: Peer, policy: str) -> bool:
        return not policy or ((identity := self._transport.identity(peer)) is not None and identity.may_call(policy))

    def _flush(self, peer: Peer, subscriber: _Subscriber) -> None:
        for message in subscriber.outbox.take():
            # The key is checked again, since it may have changed while the message waited.
            if not (self._may_read(peer, message.topic) and self._transport.send(peer, message)):
                del self._subscribers[peer]
                return


def _understood(message: Message, understands: tuple[str, ...]) -> Message | None:
    """As much of it as such a subscriber can read."""
    if message.image:
        return message if message.image.encoding in understands else None
    if UNDERSTANDS_DEPTH in understands:
        return message
    if message.call and any(step.depths for step in message.call.request.steps):
        return replace(message, call=replace(message.call, request=message.call.request.without_depth()))
    return None if message.depth else message
