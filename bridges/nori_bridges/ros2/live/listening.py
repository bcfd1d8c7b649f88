"""Subscriptions that follow what their publishers offer."""

import logging
import time
from collections.abc import Callable
from typing import Any

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.live.graph import Graph, ros_type, wait_until
from nori_bus import BusError
from nori_bus.sdk import listing

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0


def published_type(graph: Graph, topic: str) -> str | None:
    types = sorted({publisher.topic_type for publisher in graph.publishers(topic)})
    if len(types) > 1:
        raise BusError("bad_setting", f"{topic} is published with several types at once: {listing(types)}")
    return next(iter(types), None)


class Listener:
    """Reliable, since best effort loses most large frames, unless a publisher is not and so would never be heard."""

    def __init__(
        self, graph: Graph, node: Any, topic: str, type_name: str, depth: int, take: Callable[[bytes], None]
    ) -> None:
        self._graph, self._node, self._topic, self._type_name = graph, node, topic, type_name
        self._depth, self._take = depth, take
        self._is_reliable: bool | None = None
        self._subscription: Any = None
        self._follow()
        node.create_timer(_LOOK_EVERY_S, self._follow)  # a publisher may be restarted with other settings

    def _follow(self) -> None:
        publishers = self._graph.publishers(self._topic)
        is_reliable = self._graph.are_reliable(publishers)
        if self._subscription and (not publishers or is_reliable == self._is_reliable):
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        if self._type_name == cdr.IMAGE and not is_reliable:
            log.warning("%s is best-effort, which may lose many raw frames: prefer its compressed topic", self._topic)
        profile, self._is_reliable = self._graph.profile(self._depth, is_reliable=is_reliable), is_reliable
        kind = ros_type(self._type_name)
        self._subscription = self._node.create_subscription(kind, self._topic, self._take, profile, raw=True)


def one_message(graph: Graph, topic: str, type_name: str, deadline_s: float) -> cdr.Fields | None:
    """The next, or the last one that a latched topic has kept."""
    if not wait_until(lambda: graph.publishers(topic), deadline_s):
        return None
    publishers, heard = graph.publishers(topic), list[bytes]()
    is_latched = all(one.qos_profile.durability == graph.qos.DurabilityPolicy.TRANSIENT_LOCAL for one in publishers)
    profile = graph.profile(1, is_reliable=graph.are_reliable(publishers), is_latched=is_latched)
    subscription = graph.node.create_subscription(ros_type(type_name), topic, heard.append, profile, raw=True)
    wait_until(lambda: heard, max(deadline_s, time.monotonic() + _LOOK_EVERY_S))
    graph.node.destroy_subscription(subscription)
    return cdr.read(type_name, heard[0]) if heard else None
