"""Another node's camera and state topics, brought into this one: for a planner, or a shadow policy."""

import logging
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from nori_bus.client.client import Client
from nori_bus.errors import BusError
from nori_bus.wire.messages import Message
from nori_bus.wire.sensors import SENSORS

log = logging.getLogger(__name__)

_PATTERNS = [f"*/{sensor.word}{rest}" for sensor in SENSORS for rest in ("", "/*")]
_RETRY_AFTER_S = 0.5


def follow(upstream: Client, take: Callable[[Message], None]) -> None:
    """Hands `take` each message that the client's key may read, from a thread of its own, until it is closed."""
    threading.Thread(target=_follow, args=(upstream, take), name="nori-bus-upstream", daemon=True).start()


def _follow(upstream: Client, take: Callable[[Message], None]) -> None:
    said = ""
    while True:
        try:
            with upstream.subscribe(*_PATTERNS) as subscription:
                log.info("reading the topics of %s", upstream.address)
                said = ""
                for message in subscription:
                    take(_on_our_clock(message, upstream.age_s(message)))
            return
        except BusError as error:
            if error.code == "closed":
                return
            if error.code != said:
                said = error.code
                log.warning("cannot read the topics of %s: %s", upstream.address, error)
            time.sleep(_RETRY_AFTER_S)


def _on_our_clock(message: Message, age_s: float | None) -> Message:
    offset_s = None if age_s is None else time.monotonic() - age_s - message.captured_s
    return replace(message, offset_s=offset_s, ack=False)
