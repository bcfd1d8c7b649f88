"""Clearing up that must be done even if the node is killed."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

_WAIT_THEN_RUN = 'trap "" HUP INT TERM; read line; "$@"'


@contextmanager
def run_afterward(*argv: str) -> Iterator[None]:
    """Run a command when the block ends, or this process does. A shell waits on a pipe for either."""
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _WAIT_THEN_RUN, "nori-bus-cleanup", *argv],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        shell.communicate(b"\n")
