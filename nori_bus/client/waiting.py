"""For commands: a wait for the node that says so."""

import logging

from nori_bus.client.client import Client
from nori_bus.errors import BusError, printable
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

_QUIET_S = 3.0


def wait_aloud(bus: Client, timeout_s: float) -> Meta:
    try:
        return bus.wait_ready(min(timeout_s, _QUIET_S))
    except BusError as error:
        if not error.retryable or timeout_s <= _QUIET_S:
            raise
        log.warning("waiting up to %g s for the node: %s", timeout_s, printable(error.message))
    return bus.wait_ready(timeout_s)
