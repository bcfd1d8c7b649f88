"""The way to a node: which of its host's addresses to dial, whether ZeroMQ answers there, and how far it is.

libzmq looks a name up on the thread that carries all traffic, tries one address only, and cannot tell a port
forward with nothing behind it from a node with other keys. So short-lived threads look names up, and knock at each
address with a plain connection. Nobody ever waits for them.
"""

import contextlib
import ipaddress
import math
import socket
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from nori_bus.errors import BusError, printable
from nori_bus.wire.addresses import Address

_GREETING = b"\xff"  # what a ZeroMQ socket says first, unasked
_KNOCK_TIMEOUT_S = 3.0
_KNOCK_EVERY_S = 0.2
_LOOK_UP_EVERY_S = 1.0
_LOOK_UP_ALLOWANCE_S = 3.0
_MAX_ADDRESSES = 8
_FARTHEST_S = 2.0
_HANDSHAKE_ROUND_TRIPS = 10  # TCP and CurveZMQ take 4.5, and a knock may see only half of one
_MAX_HANDSHAKE_S = 10.0


class _Door(NamedTuple):
    family: int
    socket_address: tuple[Any, ...]

    @property
    def address(self) -> Address:
        host, port, *ipv6 = self.socket_address
        return Address(f"{host.partition('%')[0]}%{ipv6[1]}" if ipv6 and ipv6[1] else host, port)


class Route:
    def __init__(self, node: Address) -> None:
        self.address = node if _is_numeric(node.host) else None  # the one to dial
        self.failure: BusError | None = None  # why there is none
        self.is_greeting = False  # whether ZeroMQ answered the last knock there
        self.round_trip_s = 0.0  # lately, and roughly
        self.on_change: Callable[[], None] = lambda: None
        self._node = node
        self._doors: list[_Door] = []
        self._door: _Door | None = None
        self._look_up_at_s = self._knock_at_s = -math.inf
        self._errands: set[Hashable] = set()
        self._lock = threading.Lock()

    @property
    def connecting_s(self) -> float:
        """The time to allow for a connection. It is next to none unless there are signs of a slow name or far node."""
        if self.address is None:
            return 0.0 if self.failure else _LOOK_UP_ALLOWANCE_S
        return min(_HANDSHAKE_ROUND_TRIPS * self.round_trip_s, _MAX_HANDSHAKE_S)

    def note_round_trip(self, round_trip_s: float) -> None:
        self.round_trip_s = min(round_trip_s, _FARTHEST_S)

    def explore(self) -> None:
        """Find out anew. It may be called at any rate."""
        now_s = time.monotonic()
        if now_s >= self._look_up_at_s:
            self._start(self._look_up)
        if now_s >= self._knock_at_s:
            self._knock_at_s = now_s + _KNOCK_EVERY_S
            self._knock_at_all()

    def _knock_at_all(self) -> None:
        for door in {*self._doors, self._door} - {None}:  # the one in use too: the name service may be wrong
            self._start(self._knock, door)

    def _start(self, errand: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            try:
                errand(*arguments)
            finally:
                self._errands.discard((errand, arguments))
                self.on_change()

        with self._lock:
            if (errand, arguments) in self._errands:
                return
            self._errands.add((errand, arguments))
        try:
            threading.Thread(target=run, name="nori-bus-route", daemon=True).start()
        except RuntimeError:  # the program is exiting, or out of threads
            self._errands.discard((errand, arguments))

    def _look_up(self) -> None:
        try:
            found = socket.getaddrinfo(self._node.host, self._node.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            why = printable(getattr(error, "strerror", None) or "it is not a valid name")
            host = printable(self._node.host)
            self.failure = BusError("unreachable", f"there is no host {host} ({why}): check the name, or give its IP")
            return
        finally:
            self._look_up_at_s = time.monotonic() + _LOOK_UP_EVERY_S
        doors = [_Door(family, socket_address) for family, _, _, _, socket_address in found[:_MAX_ADDRESSES]]
        self._doors = sorted(doors, key=lambda door: door.family != socket.AF_INET)  # as nodes mostly bind
        if self._door is None:
            self._door, self.address, self.failure = self._doors[0], self._doors[0].address, None
        self._knock_at_all()

    def _knock(self, door: _Door) -> None:
        started_s, first_byte, has_timed_out = time.monotonic(), b"", False
        with contextlib.suppress(OSError), socket.socket(door.family) as sock:
            sock.settimeout(_KNOCK_TIMEOUT_S)
            try:
                sock.connect(door.socket_address)
                if door == self._door:
                    self.note_round_trip(max(self.round_trip_s, time.monotonic() - started_s))
                first_byte = sock.recv(16)[:1]
            except TimeoutError:
                has_timed_out = True
        with self._lock:
            if first_byte == _GREETING and (door == self._door or not self.is_greeting):
                self._door, self.address, self.is_greeting = door, door.address, True
                self.note_round_trip(time.monotonic() - started_s)
            elif door == self._door:
                self.is_greeting = False
                self.round_trip_s = self.round_trip_s if has_timed_out else 0.0  # silence says nothing of distance


def _is_numeric(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
