"""The wait until a policy is warm, and the client's own connections are up."""

import time
from collections.abc import Callable
from functools import partial

from nori_bus.client.control import Control
from nori_bus.client.deadline import Deadline
from nori_bus.client.link import Link
from nori_bus.client.publisher import Publisher
from nori_bus.errors import BusError
from nori_bus.wire import messages as m
from nori_bus.wire.limits import MAX_TIMEOUT_S
from nori_bus.wire.meta import Meta

_POLL_S = 0.05


def wait_ready(
    describe: Callable[[Deadline], m.Description],
    link: Link,
    control: Control,
    publisher: Publisher,
    robot: str,
    timeout_s: float,
) -> Meta:
    route = link.destination.route
    deadline = Deadline(min(timeout_s, MAX_TIMEOUT_S), route)
    while True:
        try:
            description = describe(deadline)
        except BusError as error:
            if error.retryable and deadline.left_at_node_s > 4 * _POLL_S:
                continue  # the node went away in mid-request, and may come back
            raise
        if description.status == "error":
            raise BusError("load_failed", f"the node could not load {description.kind}: {description.error}")
        if description.role == "robot" and description.key != robot:
            raise BusError("forbidden", f"the robot key {description.key} cannot be used for robot {robot}")
        meta = description.meta if description.status == "ready" else None
        is_linked = partial(_is_linked, control, publisher, description)
        if meta and link.wait_for(is_linked, min(deadline.left_s, 1.0 + 2 * route.round_trip_s)):
            return meta
        if deadline.left_at_node_s <= 2 * _POLL_S:
            if meta:
                raise control.failure or BusError("timeout", f"topics did not connect in {timeout_s:g} s")
            raise BusError("loading", f"the node is still loading {description.kind} after {timeout_s:g} s")
        time.sleep(_POLL_S)


def _is_linked(control: Control, publisher: Publisher, awaited: m.Description) -> bool:
    held = control.description
    is_described = (held.status == "ready" or held.policy != awaited.policy) if held else bool(control.refusal)
    return is_described and publisher.is_up and (control.has_orders or not control.latch)
