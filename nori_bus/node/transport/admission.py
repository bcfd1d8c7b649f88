"""Which keys get in. The key folder is read on a thread of its own, so a slow disk holds up no listed key."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from zmq.utils import z85

from nori_bus.keys.access import ANYONE, Identity
from nori_bus.keys.allow_list import AllowList
from nori_bus.keys.folder import KeyFolder
from nori_bus.process.throttle import Throttle
from nori_bus.wire.sockets import Socket, send_now

log = logging.getLogger(__name__)

OnLoop = Callable[[Callable[[], None]], None]  # runs a function on the loop's thread, soon

_MAX_WAITING = 1024  # past it, the oldest handshake is left to time out
_REFUSAL_LOG_INTERVAL_S = 10.0


class _Handshake(NamedTuple):
    envelope: Sequence[bytes]
    public_key: str
    host: str


class Admission:
    """`authenticator` is the ROUTER that gets each handshake's ZAP request (ZeroMQ RFC 27)."""

    def __init__(self, authenticator: Socket, keys: KeyFolder | None, on_loop: OnLoop) -> None:
        self._authenticator, self._on_loop = authenticator, on_loop
        self._allow_list = AllowList(keys) if keys else None
        self._waiting: deque[_Handshake] = deque(maxlen=_MAX_WAITING)
        self._is_reading = False
        self._refusal_log = Throttle(_REFUSAL_LOG_INTERVAL_S)

    def identity(self, public_key: str) -> Identity | None:
        return self._allow_list.get(public_key) if self._allow_list else ANYONE

    def authenticate(self) -> None:
        route, gap, version, request_id, _, host, _, mechanism, *credentials = self._authenticator.recv_multipart()
        public_key = z85.encode(credentials[0]).decode() if mechanism == b"CURVE" else ""
        handshake = _Handshake((route, gap, version, request_id), public_key, host.decode(errors="replace"))
        if self.identity(public_key):
            return self._answer(handshake)
        self._waiting.append(handshake)  # its key may have been added a moment ago
        self.refresh()

    def refresh(self) -> None:
        if self._allow_list and not self._is_reading:
            reader = threading.Thread(
                target=self._read, args=(self._allow_list, list(self._waiting)), name="nori-bus-keys", daemon=True
            )
            reader.start()
            self._is_reading = True
            self._waiting.clear()

    def _read(self, allow_list: AllowList, handshakes: list[_Handshake]) -> None:
        try:
            allow_list.refresh()
        finally:
            self._on_loop(partial(self._after_reading, handshakes))

    def _after_reading(self, handshakes: list[_Handshake]) -> None:
        self._is_reading = False
        for handshake in handshakes:
            self._answer(handshake)
        if self._waiting:
            self.refresh()

    def _answer(self, handshake: _Handshake) -> None:
        is_listed = self.identity(handshake.public_key) is not None
        if not is_listed and self._refusal_log.allows(time.monotonic()):
            log.warning("refused the unlisted key %s from %s", handshake.public_key, handshake.host)
        status = b"200" if is_listed else b"400"
        send_now(self._authenticator, [*handshake.envelope, status, b"", handshake.public_key.encode(), b""])
