"""One run of one process, seen from the launcher: its reaper, its output and its signs of readiness."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress

import psutil

from nori_bus.launch import reaper
from nori_bus.launch.process import Process
from nori_bus.launch.spawning import follow_lines, module_argv
from nori_bus.process.readiness import Announcements
from nori_bus.wire.addresses import Address

_LAST_LINES_S = 1.0
_CONNECT_S = 0.2


class Child:
    """`robots` is the pipe that the reapers of robots hold open. No method waits for long."""

    def __init__(
        self, process: Process, argv: list[str], on_line: Callable[[str], None], robots: tuple[int, int], stdin: int
    ) -> None:
        self.pid: int | None = None
        self._announcements = Announcements()
        self._ready, self._on_line = process.ready, on_line
        self._has_logged = process.ready.log is None
        self._answers = self._unsent = b""
        self._socket, theirs = socket.socketpair()
        log_fd, output_fd = os.pipe()
        try:
            self._reaper = subprocess.Popen(
                [*module_argv(reaper.__name__), str(theirs.fileno())],
                stdin=stdin,
                stdout=output_fd,
                stderr=output_fd,
                pass_fds=(theirs.fileno(), log_fd, robots[1] if process.robot else robots[0]),
                start_new_session=True,  # Ctrl-C is for the launcher alone, which knows the order
            )
        finally:
            theirs.close()
            os.close(output_fd)
        self._reader = follow_lines(os.fdopen(log_fd, encoding="utf-8", errors="replace"), self._read)
        spec = reaper.ChildSpec(
            argv=argv,
            folder=str(process.folder),
            env={**process.env, **self._announcements.variables},
            stop_within_s=process.stop_within_s,
            log_fd=log_fd,
            robots_fd=None if process.robot else robots[0],
        )
        self._send(json.dumps(spec).encode() + b"\n")

    @property
    def has_failed(self) -> bool:
        return "failed" in self._announcements.heard()

    def is_ready(self) -> bool:
        ready = self._ready
        if self.pid is None or ready.exit or not self._has_logged:
            return False
        if ready.announces and "ready" not in self._announcements.heard():
            return False
        is_open = ready.port is None or Address("localhost", ready.port).probe(_CONNECT_S) is None
        return is_open and (not ready.listens or _listens(self.pid))

    def stop(self) -> None:
        self._unsent += reaper.STOP

    def kill(self) -> None:
        self._unsent += reaper.KILL

    def poll(self) -> int | None:
        """The exit status, or minus the signal, once the process and all that it started are gone."""
        has_ended = self._reaper.poll() is not None
        with suppress(BlockingIOError, ConnectionError):
            self._answers += self._socket.recv(64, socket.MSG_DONTWAIT)
        answers = [int(line) for line in self._answers.split(b"\n")[:-1]]
        self.pid = answers[0] if answers else None
        if not has_ended:
            if self.pid and self._unsent:  # any sooner, it could be read as part of the spec
                self._send(self._unsent)
                self._unsent = b""
            return None
        if self.pid and len(answers) == 1:  # someone killed the reaper
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._socket.close()
        self._announcements.close()
        self._reader.join(_LAST_LINES_S)
        return answers[1] if len(answers) > 1 else self._reaper.returncode or 1

    def _send(self, data: bytes) -> None:
        with suppress(ConnectionError):
            self._socket.sendall(data)

    def _read(self, line: str) -> None:
        self._on_line(line)
        self._has_logged = self._has_logged or (self._ready.log or "") in line


def _listens(pid: int) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        connections = getattr(process, "net_connections", None) or process.connections  # renamed in psutil 6
        return any(connection.status == psutil.CONN_LISTEN for connection in connections("tcp"))
    return False
