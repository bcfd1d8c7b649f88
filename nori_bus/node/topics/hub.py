"""A published message's way through the node: checked, kept if it is a sensor's, counted, and passed on."""

import logging
from collections.abc import Iterable
from typing import Protocol

from nori_bus.errors import BusError
from nori_bus.keys.access import Identity
from nori_bus.node.telemetry.meter import Meter
from nori_bus.node.topics.exchange import Exchange
from nori_bus.node.topics.prefetch import Prefetcher
from nori_bus.node.topics.senders import Senders
from nori_bus.node.topics.store import Store
from nori_bus.node.transport.sockets import Transport
from nori_bus.process.throttle import Throttle
from nori_bus.wire import codec, topics
from nori_bus.wire.messages import Message
from nori_bus.wire.sensors import sensor_of

log = logging.getLogger(__name__)

_LOG_INTERVAL_S = 5.0
_RESET_FORGETS_AFTER_S = 2.0  # or once it is stale, if that is later


class Policies(Protocol):
    """Whoever has calls waiting on the store."""

    @property
    def could_use_pixels(self) -> bool: ...

    def on_published(self, robot: str, now_s: float) -> None: ...

    def refuse_sender(self, robot: str, sender: str, refusal: BusError) -> None: ...


class Hub:
    def __init__(self, transport: Transport, meter: Meter) -> None:
        self.store = Store()
        self.senders = Senders(self.store, transport.open_connections)
        self.exchange = Exchange(transport)
        self._prefetcher = Prefetcher()
        self._meter = meter
        self._refusal_log = Throttle(_LOG_INTERVAL_S)

    def accept(
        self, identity: Identity, message: Message, connection: int, size_bytes: int, policies: Policies, now_s: float
    ) -> None:
        topics.check_published(message)
        identity.require("publish for", robot := topics.robot_of(message.topic))
        if message.data is not None:
            codec.encode(message)  # what cannot be passed on is refused here, where its sender hears of it
        if sensor_of(message):
            if refusal := self.senders.hear_message(message, connection, now_s):
                policies.refuse_sender(robot, message.sender, refusal)
                if self._refusal_log.allows(now_s, robot):
                    log.warning("refused a second sender: %s", refusal.message)
                raise refusal
            if message.image:
                has_time = policies.could_use_pixels
                message.image = self._prefetcher.on_arrival(message.topic, message.image, now_s, has_time=has_time)
            self.store.put(message, size_bytes, now_s)
            policies.on_published(robot, now_s)
        self._meter.count_message(robot, message, size_bytes, now_s)
        self.exchange.publish(message, size_bytes)

    def note_call(self, camera_topics: Iterable[str], arrived_s: float) -> None:
        self._prefetcher.note_call(list(filter(self.store.holds, camera_topics)), arrived_s)

    def note_reset(self, robot: str, max_age_s: float, now_s: float) -> None:
        self.store.forget_silent_topics(robot, now_s - max(_RESET_FORGETS_AFTER_S, max_age_s))

    def tidy(self, now_s: float) -> None:
        self.senders.forget_silent(now_s)
        self.exchange.drop_lapsed(now_s)
        self.store.forget_departed_robots(now_s)
        self._prefetcher.forget_idle_topics(now_s)
