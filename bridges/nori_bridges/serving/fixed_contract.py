"""Foreign clients learn of the policy once, or never, so it must not change under them."""

import logging
import threading
from collections.abc import Callable, Mapping

from nori_bus import BusError, Meta
from nori_bus.sdk import listing

log = logging.getLogger(__name__)


class PolicyChangedError(BusError):
    def __init__(self, message: str) -> None:
        super().__init__("bad_setting", message)


def layout_of(meta: Meta) -> dict[str, object]:
    """What decides the meaning of an observation and of its actions."""
    names = ("kind", "joints", "state_names", "cameras", "chunk_hz", "dof", "units")
    return {name: getattr(meta, name) for name in names}


class FixedContract:
    """The first contract that was seen. A change is final: a client may have read either one."""

    def __init__(self, advice: str, facts_of: Callable[[Meta], Mapping[str, object]] = layout_of) -> None:
        self.meta: Meta | None = None  # the newest that agrees with the first
        self.conflict: str | None = None
        self._advice, self._facts_of = advice, facts_of
        self._lock = threading.Lock()

    def see(self, meta: Meta) -> None:
        with self._lock:
            if self.conflict or meta is self.meta:
                return
            was, now = self._facts_of(self.meta or meta), self._facts_of(meta)
            if changed := [name for name in now if was[name] != now[name]]:
                self.conflict = f"the policy's {listing(changed)} changed while clients were using it: {self._advice}"
                log.error("%s", self.conflict)
            else:
                self.meta = meta

    def check(self, meta: Meta | None = None) -> None:
        if meta:
            self.see(meta)
        if self.conflict:
            raise PolicyChangedError(self.conflict)
