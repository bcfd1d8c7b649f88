"""The operator's keys and the process's signals. Neither needs a node, and reading them never waits."""

import codecs
import logging
import os
import re
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from nori_bus.client.latch import Latch
from nori_bus.process.signals import handling, noticing
from nori_bus.process.terminal import has_terminal, single_keys

log = logging.getLogger(__name__)

ENTER = "\n"

_EXIT_SIGNALS = ("SIGINT", "SIGTERM", "SIGQUIT", "SIGHUP")
_ERASE = ("\x7f", "\b")
_ESCAPE = "\x1b"
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_KEY = re.compile(r"\x1b[\[O]([A-D])|.", re.DOTALL)


def split_keys(typed: str) -> list[str]:
    """Each is a character, or an arrow's name."""
    return [_ARROWS[key[1]] if key[1] else key[0] for key in _KEY.finditer(typed)]


class Console:
    """Without `attached`, nobody is there: no key is ever pressed."""

    def __init__(self) -> None:
        self.terminal: int | None = None
        self.exit_signal: str | None = None
        self._typed = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")  # a read may end in mid-character
        self._terminal_mode = ExitStack()
        self._has_noticed_exit: Callable[[], bool] = lambda: False

    def keys(self) -> str:
        if self.terminal is None or not select.select([self.terminal], [], [], 0)[0]:
            return ""
        try:
            data = os.read(self.terminal, 1024)
        except OSError:
            data = b""
        if not data:
            self.terminal, self.exit_signal = None, "the terminal's closing"
        return self._decoder.decode(data).replace("\r", ENTER)

    def type(self, key: str) -> str | None:
        """Add a key to the line being typed. Enter returns the line, and Escape returns an empty one."""
        line = self._typed
        if key in (ENTER, _ESCAPE):
            self._typed = ""
            self._echo("\n")
            return line.strip() if key == ENTER else ""
        if key in _ERASE:
            self._typed = line[:-1]
            self._echo("\b \b" if line else "")
        elif key >= " " and len(key) == 1:
            self._typed += key
            self._echo(key)
        return None

    def has_exit_signal(self) -> bool:
        """For another thread: it knows even while the main one, which runs the handlers, is stuck in C."""
        return bool(self.exit_signal) or self._has_noticed_exit()

    def restore_terminal(self) -> None:
        self._terminal_mode.close()

    @contextmanager
    def attached(self, latch: Latch) -> Iterator["Console"]:
        with ExitStack() as stack:
            stack.enter_context(handling(self._on_exit_signal, *_EXIT_SIGNALS))
            self._has_noticed_exit = stack.enter_context(noticing(*_EXIT_SIGNALS))
            # Suspended, the loop could neither hold nor zero a velocity, so Ctrl-Z is a stop as well.
            stack.enter_context(handling(lambda number: latch.stop_here(number.name), "SIGUSR1", "SIGTSTP"))
            stack.callback(self.restore_terminal)
            if has_terminal():
                self.terminal = sys.stdin.fileno()
                self._terminal_mode.enter_context(single_keys(self.terminal))
            elif sys.platform == "win32":
                log.warning("keys are not read on Windows: use Ctrl-C, `nori-bus stop` and `nori-bus resume`")
            yield self

    def _on_exit_signal(self, number: signal.Signals) -> None:
        if self.exit_signal and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C: the driver may be stuck
        self.exit_signal = number.name

    def _echo(self, text: str) -> None:
        if self.terminal is not None and select.select([], [self.terminal], [], 0)[1]:
            with suppress(OSError):
                os.write(self.terminal, text.encode())
