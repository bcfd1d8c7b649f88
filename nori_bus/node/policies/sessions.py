"""The little state that a session keeps in the node. It is bounded for each key, so no key evicts another's."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nori_bus.node.transport.connections import CLOSED

MAX_SESSIONS_PER_KEY = 1024


class SessionId(NamedTuple):
    key: str
    robot: str
    name: str
    public_key: str = ""  # a new key under an old name inherits nothing


@dataclass
class Session:
    reset_s: float = -math.inf
    memory: dict[str, Any] = field(default_factory=dict)  # the adapter's
    version: int = 0  # of the policy, since its first call
    is_for_default: bool = False  # it named no policy, so it stays with this one if the default changes
    sender: str = ""  # this and the next two: of its last call
    connection: int = CLOSED
    used_s: float = -math.inf


class Sessions:
    def __init__(self) -> None:
        self._by_key: dict[str, dict[SessionId, Session]] = {}

    def __iter__(self) -> Iterator[tuple[SessionId, Session]]:
        return (each for sessions in self._by_key.values() for each in sessions.items())

    def find(self, session_id: SessionId) -> Session | None:
        return self._by_key.get(session_id.key, {}).get(session_id)

    def get(self, session_id: SessionId) -> Session:
        return self._put(session_id, self.find(session_id) or Session())

    def reset(self, session_id: SessionId, now_s: float) -> None:
        """A call that is running keeps the old memory, so it cannot write into the new one."""
        self._put(session_id, Session(reset_s=now_s))

    def forget(self, has_left: Callable[[SessionId], bool]) -> None:
        for key, sessions in list(self._by_key.items()):
            for session_id in list(filter(has_left, sessions)):
                del sessions[session_id]
            if not sessions:
                del self._by_key[key]

    def _put(self, session_id: SessionId, session: Session) -> Session:
        sessions = self._by_key.setdefault(session_id.key, {})
        sessions.pop(session_id, None)
        sessions[session_id] = session
        if len(sessions) > MAX_SESSIONS_PER_KEY:
            del sessions[next(iter(sessions))]  # the least recently used
        return session
