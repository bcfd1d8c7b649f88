"""A call that the node has yet to answer, and the limits on how many there can be."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nori_bus.errors import BusError
from nori_bus.node.policies.inputs import Wanted
from nori_bus.node.policies.sessions import SessionId
from nori_bus.node.transport.sockets import Peer
from nori_bus.wire.messages import Call, Source

MAX_CALLS_PER_KEY = 128
MAX_CALLS = 2048
MAX_BYTES_PER_KEY = 2**29


@dataclass(eq=False)
class OpenCall:
    peer: Peer
    session: SessionId
    request: Call  # as it came; from the model's start, as the model sees it
    size_bytes: int
    arrived_s: float
    sent_s: float = 0.0
    deadline_s: float = 0.0
    upload_s: float = 0.0  # how long it waited for its frames
    wanted: Wanted = field(default_factory=Wanted)
    arranged: Call | None = None  # an inline call's request, which waiting cannot change
    started_s: float | None = None
    sources: list[Source] = field(default_factory=list)
    memory: dict[str, Any] = field(default_factory=dict)  # its session's, from the model's start
    is_answered: bool = False


class Quota:
    """One for the whole node, whichever policies a key calls."""

    def __init__(self) -> None:
        self._calls = 0
        self._calls_by_key: Counter[str] = Counter()
        self._bytes_by_key: Counter[str] = Counter()

    def take(self, key: str, size_bytes: int) -> None:
        if self._calls_by_key[key] >= MAX_CALLS_PER_KEY or self._bytes_by_key[key] + size_bytes > MAX_BYTES_PER_KEY:
            raise BusError(
                "busy", f"key {key} is at its limit of {MAX_CALLS_PER_KEY} open calls or {MAX_BYTES_PER_KEY} bytes"
            )
        if self._calls >= MAX_CALLS:
            raise BusError("busy", f"the node is at its limit of {MAX_CALLS} open calls")
        self._calls += 1
        self._calls_by_key[key] += 1
        self._bytes_by_key[key] += size_bytes

    def give_back(self, key: str, size_bytes: int) -> None:
        self._calls -= 1
        self._calls_by_key[key] -= 1
        self._bytes_by_key[key] -= size_bytes
