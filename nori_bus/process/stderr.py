"""Standard error that nobody waits for. A paused terminal or a full pipe must not hold up a stop, or a control tick."""

import atexit
import io
import logging
import os
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

log = logging.getLogger(__name__)

_MAX_HELD_WRITES = 10_000
_DRAIN_WITHIN_S = 2.0


class _Spool(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: SimpleQueue[bytes | threading.Event] = SimpleQueue()  # takes no lock, so a signal handler may log
        self._owner_pid = os.getpid()
        self._dropped = 0
        threading.Thread(target=self._pass_on, name="nori-bus-stderr", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        if os.getpid() != self._owner_pid:  # a forked child has no thread
            self._write_all(bytes(data))
        elif self._queue.qsize() < _MAX_HELD_WRITES:
            self._queue.put(bytes(data))
        else:
            self._dropped += 1
        return len(data)

    def drain(self) -> None:
        if os.getpid() == self._owner_pid:
            self._queue.put(reached := threading.Event())
            reached.wait(_DRAIN_WITHIN_S)

    def _pass_on(self) -> None:
        while True:
            if isinstance(item := self._queue.get(), threading.Event):
                item.set()
            else:
                self._write_all(item)
            if self._dropped and self._queue.empty():
                dropped, self._dropped = self._dropped, 0
                log.warning("%d lines of this log were dropped while nobody read it", dropped)

    def _write_all(self, data: bytes) -> None:
        with suppress(OSError):  # nobody reads it any more
            while data:
                data = data[os.write(self._descriptor, data) :]


def spool_stderr() -> None:
    """From here on, a thread of its own writes what any code of this process prints or logs to standard error."""
    if sys.stderr is not None:
        spool: Any = _Spool(sys.stderr.fileno())
        sys.stderr = io.TextIOWrapper(spool, sys.stderr.encoding, "backslashreplace", line_buffering=True)
        atexit.register(drain_stderr)


def drain_stderr() -> None:
    """Give the last lines a moment to be written."""
    if isinstance(spool := getattr(sys.stderr, "buffer", None), _Spool):
        sys.stderr.flush()
        spool.drain()


def exit_now(status: int) -> NoReturn:
    """End the process without waiting for its threads, which may hang in a model or a driver."""
    drain_stderr()
    os._exit(status)
