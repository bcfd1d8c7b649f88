"""Notices a driver's call that does not return, from a thread of its own.

It counts its own looks, not the time: if the whole process is paused, no call is blamed for that.
"""

import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nori_bus.errors import printable
from nori_bus.process.stderr import exit_now

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.1
_EXIT_PATIENCE_S = 2.0  # for a call that may rightly be slow, once a signal has come
_LAST_DEEDS_WITHIN_S = 0.5
_PLACES_SHOWN = 3


@dataclass
class _DriverCall:
    method: str
    timeout_s: float
    thread_id: int
    looks: int = 0
    problem: str = ""
    has_returned: threading.Event | None = None


class Watchdog:
    def __init__(self, rescue: Callable[[threading.Event], None]) -> None:
        """`rescue` does what can still be done, on a new thread, until its event says that the call has returned."""
        self.on_hang: Callable[[str], None] = lambda problem: None  # at each look, and the call waits for it to end
        self._rescue = rescue
        self._rescuer: threading.Thread | None = None
        self._call: _DriverCall | None = None
        self._lock = threading.Lock()

    @property
    def is_rescuing(self) -> bool:
        return self._rescuer is not None and self._rescuer.is_alive()

    @contextmanager
    def timing(self, method: str, timeout_s: float) -> Iterator[None]:
        call = self._call = _DriverCall(method, timeout_s, threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._call = None
            if call.has_returned:
                call.has_returned.set()

    @contextmanager
    def running(self, has_exit_signal: Callable[[], bool], before_exit: Callable[[], None]) -> Iterator[None]:
        """If a call hangs once a signal has asked for an exit, this ends the process, with status 1."""

        def watch() -> None:
            while not is_over.wait(_LOOK_EVERY_S):
                with self._lock:
                    if self._call and self._look(self._call, has_exit_signal()):
                        self._exit(before_exit)

        is_over = threading.Event()
        (thread := threading.Thread(target=watch, name="nori-bus-watchdog", daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _look(self, call: _DriverCall, is_exiting: bool) -> bool:
        """Whether to give the process up."""
        timeout_s = min(call.timeout_s, _EXIT_PATIENCE_S) if is_exiting else call.timeout_s
        call.looks += 1
        if (call.looks - 1) * _LOOK_EVERY_S < timeout_s:
            return False
        if not call.has_returned:
            where = place(traceback.extract_stack(sys._current_frames()[call.thread_id], _PLACES_SHOWN))
            call.problem = f"the driver's {call.method}() has not returned in {timeout_s:g} s"
            log.error("%s: it hangs at %s", call.problem, where)
            call.has_returned = threading.Event()
            self._rescuer = threading.Thread(target=self._rescue, args=[call.has_returned], daemon=True)
            self._rescuer.start()
        self.on_hang(call.problem)
        return is_exiting

    def _exit(self, before_exit: Callable[[], None]) -> None:
        log.error("exiting without the driver; torque is left on: support the arm before you cut its power")
        (leaving := threading.Thread(target=before_exit, daemon=True)).start()
        for thread in filter(None, (self._rescuer, leaving)):
            thread.join(_LAST_DEEDS_WITHIN_S)
        exit_now(1)


def place(frames: traceback.StackSummary) -> str:
    """Innermost first."""
    return printable(", from ".join(f"{Path(at.filename).name}:{at.lineno} in {at.name}" for at in reversed(frames)))
