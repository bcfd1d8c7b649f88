"""The terminal: a line of progress, a table, and keys as they are pressed."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest

from nori_bus.errors import printable

_REDRAW_EVERY_S = 0.25
_LOG_EVERY_S = 10.0


class Progress:
    """One line on standard error: redrawn on a terminal, and repeated now and then in a log. Quick work shows none."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._is_terminal = sys.stderr.isatty()
        self._every_s = _REDRAW_EVERY_S if self._is_terminal else _LOG_EVERY_S
        self._due_s = time.monotonic() + self._every_s

    def __call__(self, done: float) -> None:
        if time.monotonic() >= self._due_s:
            self.show(f"{done:.0%}")

    def show(self, text: str) -> None:
        if time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + self._every_s
            line = f"{self._doing}: {text}"
            print(f"{line}\x1b[K\r" if self._is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()


def has_terminal() -> bool:
    """Whether someone can type to us. A pipe is no operator: a stray newline in it must not start a robot."""
    if sys.platform == "win32" or not (sys.stdin and sys.stdin.isatty()):  # Windows has no termios
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()  # a background job would be suspended for reading
    except OSError:
        return True  # not our controlling terminal, so there is no job control


@contextmanager
def mode_kept(terminal: int) -> Iterator[None]:
    """Afterwards the terminal is as it was, and keys that were meant for us do not reach the shell."""
    import termios

    before = termios.tcgetattr(terminal)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSANOW, before)  # TCSAFLUSH would wait for a paused terminal
            termios.tcflush(terminal, termios.TCIFLUSH)


@contextmanager
def single_keys(terminal: int) -> Iterator[None]:
    import tty

    with mode_kept(terminal):
        tty.setcbreak(terminal)  # it also discards what was typed ahead
        yield
