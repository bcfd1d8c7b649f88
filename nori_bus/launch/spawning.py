"""What everything that starts a child process needs: how to run our own modules, and how to follow a child's output."""

import sys
import threading
from collections.abc import Callable
from typing import IO

MAX_LINE_CHARS = 16_384  # a longer line comes in pieces
HUNG_STATUS = 70  # the exit status of a node whose model hangs, or has failed for good


def module_argv(module: str) -> list[str]:
    # -P keeps the working folder off the front of sys.path, where a user's file could shadow a library.
    return [sys.executable, *(["-P"] if sys.version_info >= (3, 11) else []), "-m", module]


def follow_lines(
    output: IO[str], on_line: Callable[[str], None], on_end: Callable[[], None] = lambda: None
) -> threading.Thread:
    """Read on a thread until the last writer is gone, then close `output`."""

    def read() -> None:
        with output:
            while line := output.readline(MAX_LINE_CHARS):
                on_line(line.rstrip())
        on_end()

    thread = threading.Thread(target=read, name="nori-bus-child-output", daemon=True)
    thread.start()
    return thread
