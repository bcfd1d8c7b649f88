"""A session keeps its version of a policy until its reset, and some protocols have none. A pause stands in for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PAUSE_S = 5.0
_FORGET_AFTER_S = 600.0  # by when the node lets the version go by itself


@dataclass
class _Use:
    version: str
    ended_s: float = 0.0
    open_calls: int = 0


class UnresetSessions:
    def __init__(self) -> None:
        self._uses: dict[str, _Use] = {}
        self._lock = threading.Lock()

    @contextmanager
    def calling(self, session: str, version: str) -> Iterator[None]:
        """`version` is the one that a new session gets."""
        with self._lock:
            use = self._uses.setdefault(session, _Use(version))
            use.open_calls += 1
        try:
            yield
        finally:
            with self._lock:
                use.open_calls, use.ended_s = use.open_calls - 1, time.monotonic()

    def take_outdated(self, version: str) -> list[str]:
        """Those that have paused on another version. They are to be reset."""
        with self._lock:
            now_s = time.monotonic()
            paused_s = {name: now_s - use.ended_s for name, use in self._uses.items() if not use.open_calls}
            outdated = [name for name in paused_s if paused_s[name] > PAUSE_S and self._uses[name].version != version]
            for name in {*outdated, *(name for name in paused_s if paused_s[name] > _FORGET_AFTER_S)}:
                del self._uses[name]
        return outdated
