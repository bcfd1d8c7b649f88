"""The operator's keys and the process's signals. Neither needs a node, and reading them never waits."""

import logging
import os
import queue
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener

from nori_bus.client.latch import Latch
from nori_bus.signals import handling
from nori_bus.terminal import has_terminal, single_keys

ENTER = "\n"

_ERASE = ("\x7f", "\b")
_ESCAPE = "\x1b"


class Console:
    """Without `attached`, nobody is there: no key is ever pressed."""

    def __init__(self) -> None:
        self.terminal: int | None = None
        self.exit_signal: str | None = None
        self._typed = b""

    def keys(self) -> str:
        if self.terminal is None or not select.select([self.terminal], [], [], 0)[0]:
            return ""
        try:
            data = os.read(self.terminal, 1024)
        except OSError:
            data = b""
        if not data:
            self.terminal, self.exit_signal = None, "the terminal's closing"
        return data.decode(errors="surrogateescape").replace("\r", ENTER)

    def type(self, key: str) -> str | None:
        """Add a key to the line being typed. Enter returns the line, and Escape returns an empty one."""
        line = self._typed.decode(errors="ignore")
        if key in (ENTER, _ESCAPE):
            self._typed = b""
            self._echo(b"\n")
            return line.strip() if key == ENTER else ""
        if key in _ERASE:
            self._typed = line[:-1].encode()
            self._echo(b"\b \b" if line else b"")
        elif key >= " ":
            self._typed += (data := key.encode(errors="surrogateescape"))
            self._echo(data)
        return None

    @contextmanager
    def attached(self, latch: Latch) -> Iterator["Console"]:
        with ExitStack() as stack:
            stack.enter_context(handling(self._on_exit_signal, "SIGINT", "SIGTERM", "SIGQUIT", "SIGHUP"))
            # Suspended, the loop could neither hold nor zero a velocity, so Ctrl-Z is a stop as well.
            stack.enter_context(handling(lambda number: latch.stop_here(number.name), "SIGUSR1", "SIGTSTP"))
            if has_terminal():
                self.terminal = sys.stdin.fileno()
                stack.enter_context(single_keys(self.terminal))
            stack.enter_context(_logging_off_thread())
            yield self

    def _on_exit_signal(self, number: signal.Signals) -> None:
        if self.exit_signal and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C: the driver may be stuck
        self.exit_signal = number.name

    def _echo(self, data: bytes) -> None:
        if self.terminal is not None and select.select([], [self.terminal], [], 0)[1]:
            with suppress(OSError):
                os.write(self.terminal, data)


@contextmanager
def _logging_off_thread() -> Iterator[None]:
    """A paused terminal or a full pipe must not hold up a tick."""
    logger = logging.getLogger("nori_bus")
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    handlers, logger.handlers = logger.handlers, [QueueHandler(records)]
    listener = QueueListener(records, *handlers)
    listener.start()
    try:
        yield
    finally:
        logger.handlers = handlers
        listener.stop()
