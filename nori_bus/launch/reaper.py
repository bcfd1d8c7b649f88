"""The small process between the launcher and each child, which ends the child's whole tree whatever becomes of either.

On one socket the launcher sends a `ChildSpec`, then perhaps STOP and KILL. The reaper answers with the child's pid, and
with its status once nothing that the child started is left. The socket's closing is the launcher's death, and means
STOP. Robots go first even then: their reapers hold a pipe open, and the other reapers wait for its end.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import TypedDict

STOP, KILL = b"s", b"k"

_TERM_GRACE_S = 2.0
_KILL_GRACE_S = 5.0  # a process stuck in a device driver may never go
_POLL_S = 0.02
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class ChildSpec(TypedDict):
    argv: list[str]
    folder: str
    env: dict[str, str]
    stop_within_s: float
    log_fd: int  # the reading end of the child's output
    robots_fd: int | None  # ends when no robot is left; None in a robot's own reaper


class _Reaper:
    def __init__(self, launcher: socket.socket, spec: ChildSpec) -> None:
        self.status: int | None = None
        self._launcher, self._spec = launcher, spec
        self._is_orphan = self._is_stopping = self._is_hurried = False
        self._wakeup, ring = os.pipe()
        os.set_blocking(ring, False)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        # Only the launcher ends a reaper. The child does not inherit a handler, as it would an ignored signal.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a daemon that detaches itself becomes our child, and not init's
        self.child = subprocess.Popen(
            spec["argv"],
            cwd=spec["folder"],
            env=spec["env"],
            start_new_session=True,
            preexec_fn=die_with_parent,
        )

    def run(self) -> None:
        while not self._is_stopping and self._is_anything_left() and self.status is None:
            self._listen(None)
        if self.status is None:  # as Ctrl-C would: to the group, which may end its own children in its own order
            self._signal_group(signal.SIGINT)
            self._signal_group(signal.SIGCONT)
            self._wait(self._spec["stop_within_s"])
        if self._is_anything_left() and not self._is_hurried:
            self._signal_tree(signal.SIGTERM)
            self._wait(_TERM_GRACE_S)
        deadline_s = time.monotonic() + _KILL_GRACE_S
        while self._is_anything_left() and time.monotonic() < deadline_s:
            self._signal_tree(signal.SIGKILL)
            time.sleep(_POLL_S)

    def _wait(self, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while self._is_anything_left() and not self._is_hurried and time.monotonic() < deadline_s:
            self._listen(_POLL_S)

    def _listen(self, timeout_s: float | None) -> None:
        log_fd, robots_fd = self._spec["log_fd"], self._spec["robots_fd"]
        # An orphan reads the output away: a child that parks an arm must not block on a print, or die of one.
        sources = [self._wakeup, log_fd if self._is_orphan else self._launcher.fileno()]
        if self._is_orphan and robots_fd is not None and not self._is_stopping:
            sources.append(robots_fd)
        for source in select.select(sources, [], [], timeout_s)[0]:
            data = b""
            with suppress(ConnectionError):
                data = os.read(source, 65536)
            if source == robots_fd:
                self._is_stopping = True
            elif source == self._launcher.fileno():
                self._is_orphan = not data
                self._is_stopping |= bool(data) or robots_fd is None
                self._is_hurried |= KILL in data

    def _is_anything_left(self) -> bool:
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self.child.pid:
                    self.status = self.child.returncode = os.waitstatus_to_exitcode(reaped[1])
            return True
        return sys.platform != "linux" and self._signal_group(0)

    def _signal_group(self, number: int) -> bool:
        with suppress(OSError):
            os.killpg(self.child.pid, number)
            return True
        return False

    def _signal_tree(self, number: int) -> None:
        import psutil

        descendants = psutil.Process().children(recursive=True)
        self._signal_group(number)
        for descendant in descendants:
            with suppress(psutil.Error, OSError):
                if os.getpgid(descendant.pid) != self.child.pid:
                    descendant.send_signal(number)


def die_with_parent() -> None:
    """On Linux, have the system kill this process when the thread that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _tell(launcher: socket.socket, number: int) -> None:
    with suppress(OSError):
        launcher.sendall(b"%d\n" % number)


def main() -> None:
    launcher = socket.socket(fileno=int(sys.argv[1]))
    with launcher.makefile("rb") as lines:
        if not (line := lines.readline()).endswith(b"\n"):
            return
    try:
        reaper = _Reaper(launcher, json.loads(line))
    except OSError as error:
        sys.exit(f"cannot be started: {error}")
    _tell(launcher, reaper.child.pid)
    reaper.run()
    _tell(launcher, -signal.SIGKILL if reaper.status is None else reaper.status)


if __name__ == "__main__":
    main()
