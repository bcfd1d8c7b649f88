"""Which node a robot starts on, and when: not before it has heard the standing orders of every node within reach."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from nori_bus.client.client import Client
from nori_bus.errors import printable
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

FAILING_NODE_PATIENCE_S = 2.0
SILENT_NODE_PATIENCE_S = 15.0  # at a round trip of 1 s, the orders take about 7
_TELL_AFTER_S = 2.0


def first_ready(waits: Mapping[Client, Future[Meta]], pause: Callable[[], None]) -> Client:
    """`waits` are each client's `wait_ready`. A node that is away or loading is waited for; one that failed is not."""
    started_s, told = time.monotonic(), set()

    def ready() -> list[Client]:
        return [client for client, wait in waits.items() if wait.done() and not wait.exception()]

    while not ready():
        if all(wait.done() for wait in waits.values()):
            next(iter(waits.values())).result()  # raises, unless it has just become ready
        for client in waits if time.monotonic() - started_s > _TELL_AFTER_S else ():
            if (why := _why_not_ready(client)) not in told:
                told.add(why)
                log.info("waiting for a node: %s", why)
        pause()
    ready_s = time.monotonic()
    while any(_is_worth_waiting_for(*each, time.monotonic() - ready_s) for each in waits.items()):
        pause()
    for client in (client for client in waits if not client.has_orders):
        log.warning(
            "starting without the node at %s, which cannot be reached: a stop given there will not hold this robot "
            "until that node answers (%s)",
            client.address,
            _why_not_ready(client),
        )
    return ready()[0]


def _is_worth_waiting_for(client: Client, wait: Future[Meta], waited_s: float) -> bool:
    if waited_s > (FAILING_NODE_PATIENCE_S if client.link_error else SILENT_NODE_PATIENCE_S):
        return False
    description = client.description
    is_about_to_be_ready = not wait.done() and (description is None or description.status == "ready")
    return not client.has_orders or is_about_to_be_ready


def _why_not_ready(client: Client) -> str:
    if error := client.link_error:
        return printable(error.message)
    if (description := client.description) and description.status != "ready":
        return f"the status of {client.address} is {description.status}"
    return f"{client.address} has not answered yet"
