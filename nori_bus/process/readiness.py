"""How a process tells the one that started it how far it has come.

The parent puts a loopback port and a secret in the child's environment, and the child sends a datagram there. That
works on every system, through any wrapper, and while nobody reads the child's output.
"""

import os
import secrets
import socket
from contextlib import suppress
from typing import Literal

Stage = Literal["listening", "ready", "failed"]

_VARIABLE = "NORI_BUS_ANNOUNCE_TO"
_LOOPBACK = "127.0.0.1"


def announce(stage: Stage, address: str = "") -> None:
    """It never waits, and does nothing in a process that nobody is waiting for."""
    port, _, secret = os.environ.get(_VARIABLE, "").partition(":")
    if secret:
        with suppress(OSError, ValueError, OverflowError), socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.sendto(f"{secret} {stage} {address}".encode(), (_LOOPBACK, int(port)))


class Announcements:
    """The parent's end, for one child. Add `variables` to its environment."""

    def __init__(self) -> None:
        self._stages: dict[str, str] = {}
        self._secret = secrets.token_hex(16)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((_LOOPBACK, 0))
        self._socket.setblocking(False)
        self.variables = {_VARIABLE: f"{self._socket.getsockname()[1]}:{self._secret}"}

    def heard(self) -> dict[str, str]:
        """Each stage so far, with the address that came with it. It never waits."""
        with suppress(OSError):
            while True:
                match self._socket.recv(1024).decode(errors="replace").split(" "):
                    case [self._secret, stage, address]:
                        self._stages[stage] = address
        return self._stages

    def close(self) -> None:
        self.heard()
        self._socket.close()
