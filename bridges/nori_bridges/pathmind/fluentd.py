"""Records to Fluentd's forward input. Whoever hands one over never waits."""

import logging
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from nori_bus import printable

log = logging.getLogger(__name__)

MAX_WAITING = 10_000  # past it, the oldest are dropped
_PATIENCE_S = 3.0
_RETRY_S = 0.5
_FLUSH_AT_CLOSE_S = 1.0


class Fluentd:
    def __init__(self, address: tuple[str, int]) -> None:
        self._address = address
        self._waiting: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._has_news = threading.Event()
        self._is_closed = threading.Event()
        self._connection: socket.socket | None = None
        self._is_down = False
        self._thread = threading.Thread(target=self._forward, name="nori-fluentd", daemon=True)
        self._thread.start()

    def emit(self, tag: str, record: dict[str, Any]) -> None:
        self._waiting.append(msgspec.msgpack.encode([tag, int(time.time()), record]))
        self._has_news.set()

    def close(self) -> None:
        self._is_closed.set()
        self._has_news.set()
        self._thread.join(_FLUSH_AT_CLOSE_S)

    def _forward(self) -> None:
        while self._waiting or not self._is_closed.is_set():
            if not self._waiting:
                self._has_news.wait()
                self._has_news.clear()
                continue
            event = self._waiting.popleft()
            while not self._send(event):
                if self._is_closed.wait(_RETRY_S):
                    return
        self._hang_up()

    def _send(self, event: bytes) -> bool:
        try:
            if self._connection and _has_ended(self._connection):
                self._hang_up()
            self._connection = self._connection or socket.create_connection(self._address, _PATIENCE_S)
            self._connection.settimeout(_PATIENCE_S)
            self._connection.sendall(event)
        except OSError as error:
            self._hang_up()
            if not self._is_down:
                log.warning(
                    "Fluentd takes nothing (%s); the newest %d records wait", printable(str(error)), MAX_WAITING
                )
            self._is_down = True
            return False
        if self._is_down:
            log.info("Fluentd takes records again")
        self._is_down = False
        return True

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _has_ended(connection: socket.socket) -> bool:
    """The first write to a Fluentd that has restarted would succeed, and be lost."""
    connection.setblocking(False)
    with suppress(BlockingIOError):
        return not connection.recv(4096)
    return False
