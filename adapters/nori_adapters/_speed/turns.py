"""Who uses a model next. Calls always come first: other work waits for a quiet spell, and ends when a call comes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nori_adapters._speed.steps import GiveWay

QUIET_S = 2.0  # longer than a moving robot usually leaves between two calls
_MAX_QUIET_S = 16.0
_POLL_S = 0.05


class _Interrupted(BaseException):
    """No `except Exception` in a model may swallow it."""


class Turns:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._calls: list[None] = []  # waiting or running; a list, since `append` and `pop` are atomic
        self._last_call_s = time.monotonic()
        self._has_work = False

    @contextmanager
    def call(self) -> Iterator[None]:
        self._calls.append(None)
        try:
            with self._lock:
                yield
        finally:
            self._last_call_s = time.monotonic()
            self._calls.pop()

    def when_quiet(self, work: Callable[[GiveWay], None]) -> None:
        """From within a call. `work` is begun again until it returns."""
        if not self._has_work:
            self._has_work = True
            # Not a daemon: one that is inside torch when Python exits aborts the process.
            threading.Thread(target=self._work, args=(work,), name="recorder", daemon=False).start()

    def _work(self, work: Callable[[GiveWay], None]) -> None:
        quiet_s = QUIET_S
        while threading.main_thread().is_alive():
            time.sleep(_POLL_S)
            if self._calls or time.monotonic() - self._last_call_s < quiet_s:
                continue
            with self._lock:
                try:
                    work(self._give_way)
                except _Interrupted:
                    quiet_s = min(2 * quiet_s, _MAX_QUIET_S)
                else:
                    self._has_work = False
                    return

    def _give_way(self) -> None:
        if self._calls or not threading.main_thread().is_alive():
            raise _Interrupted
