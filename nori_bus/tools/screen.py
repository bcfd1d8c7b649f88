"""A full-screen display that leaves the terminal as it found it."""

import os
import re
import select
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from nori_bus.process.terminal import has_terminal, single_keys

_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"  # the other screen, no cursor, no wrapping
_LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l"
_ALARM = re.compile(r"\b(STALE|STOPPED|NO ANSWER)\b")


class Screen:
    def __init__(self, has_keys: bool) -> None:
        self._has_keys = has_keys
        self._first_line = 0
        self._lines: Sequence[str] = ()

    def show(self, lines: Sequence[str]) -> None:
        """The lines must be printable."""
        self._lines = lines
        columns, rows = shutil.get_terminal_size()
        room = max(1, rows - 1)
        self._first_line = first = max(0, min(self._first_line, len(lines) - room))
        more = f"; lines {first + 1} to {first + room} of {len(lines)}, j and k scroll" if len(lines) > room else ""
        shown = [line[:columns] for line in (*lines[first : first + room], f"q quits{more}")]
        if not os.environ.get("NO_COLOR"):
            shown = [_ALARM.sub("\x1b[1;31m\\1\x1b[0m", line) for line in shown]
        print("\x1b[H" + "\n".join(f"\x1b[2K{line}" for line in shown), end="\x1b[J", flush=True)

    def wait(self, seconds: float) -> bool:
        """False once the user has quit."""
        end_s = time.monotonic() + seconds
        while select.select([0] if self._has_keys else [], [], [], max(0.0, end_s - time.monotonic()))[0]:
            keys = os.read(0, 1024)
            if not keys or b"q" in keys.lower():
                return False
            self._first_line += sum(map(keys.count, (b"j", b"[B"))) - sum(map(keys.count, (b"k", b"[A")))
            self.show(self._lines)
        return True


@contextmanager
def full_screen() -> Iterator[Screen]:
    with ExitStack() as stack:
        if has_keys := has_terminal():
            stack.enter_context(single_keys(0))
        stack.callback(print, _LEAVE, end="", flush=True)
        print(_ENTER, end="")
        yield Screen(has_keys)
