"""Connections for requests, dialled ahead of need by the link's thread.

A handshake takes several round trips. So spares are kept, and a dial goes on after the call that wanted it gave up.
"""

import threading
import time
from typing import NamedTuple

from nori_bus.client.connection import Connection
from nori_bus.client.deadline import Deadline
from nori_bus.client.link import Channel, Link
from nori_bus.errors import BusError
from nori_bus.wire.limits import MAX_CALLS_AT_ONCE
from nori_bus.wire.sockets import has_input

_LOOK_UP_EVERY_S = 0.05
_TEND_EVERY_S = 0.25
_SURPLUS_KEPT_S = 30.0
_FAR_S = 0.05
_NEAR_SPARES, _FAR_SPARES = 1, 3  # a call that times out costs one, and far away its successor takes seconds


class _Idle(NamedTuple):
    connection: Connection
    since_s: float


class _Dial(Channel):
    """Tries until it has a connection, and hands that over."""

    def __init__(self, pool: "Pool") -> None:
        super().__init__()
        self.was_refused = False
        self._pool = pool

    def on_turn(self, now_s: float) -> None:
        connection, self.connection, self.is_finished = self.connection, None, True
        assert connection
        self._pool.on_dialled(self, connection)

    def on_down(self) -> None:
        if self.failure and not self.is_finished:
            self._pool.on_failed(self, self.failure)


class Pool:
    def __init__(self, link: Link) -> None:
        self._link, self._route = link, link.destination.route
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._idle: list[_Idle] = []  # the last is the warmest, and goes out first
        self._dials: set[_Dial] = set()
        self._busy = self._waiting = 0
        self._outages = 0
        self._tend_at_s = 0.0
        self._failure: BusError | None = None  # of the last dial
        self._refusals = 0  # failures that waiting will not mend
        self._is_closed = False
        link.chores.append(self._tend)
        link.wake()

    def take(self, deadline: Deadline) -> Connection:
        """The connection is the caller's alone, until `give_back`."""
        with self._lock:
            if not (self._idle and self._outages == self._link.outages and self._busy < MAX_CALLS_AT_ONCE):
                self._wait(deadline)
            self._busy += 1
            connection = self._idle.pop().connection
            if not self._idle:
                self._top_up()
            return connection

    def give_back(self, connection: Connection, *, is_reusable: bool) -> None:
        with self._lock:
            if is_reusable and not self._is_closed:
                self._idle.append(_Idle(connection, time.monotonic()))
            else:
                connection.close()
                self._top_up()
            self._busy -= 1
            if self._waiting or self._is_closed:
                self._changed.notify_all()

    def check_open(self) -> None:
        if self._is_closed:
            raise BusError("closed", "the client is closed")

    def close(self) -> bool:
        """Whether all its sockets are closed. Calls in progress end with `closed`."""
        with self._lock:
            self._is_closed = True
            self._drop(self._idle)
            self._changed.notify_all()
            return self._changed.wait_for(lambda: not self._busy, 1.0)

    def on_dialled(self, dial: _Dial, connection: Connection) -> None:
        with self._lock:
            self._dials.discard(dial)
            self._drop_those_from_before_an_outage()
            self._failure = None
            self._idle.insert(0, _Idle(connection, time.monotonic()))
            if self._is_closed:
                self._drop(self._idle)
            self._changed.notify_all()

    def on_failed(self, dial: _Dial, failure: BusError) -> None:
        with self._lock:
            self._failure = failure
            # A node that dies in mid-handshake looks like a wrong key, but only once.
            if not failure.retryable and (dial.was_refused or failure.code != "handshake_failed"):
                self._refusals += 1
                self._changed.notify_all()
            dial.was_refused = not failure.retryable
            if self._shortfall() < 0:
                dial.is_finished = True
                self._dials.discard(dial)

    def _wait(self, deadline: Deadline) -> None:
        refusals = self._refusals
        self._waiting += 1
        try:
            while True:
                self.check_open()
                self._drop_those_from_before_an_outage()
                deadline.excuse_connecting()
                if self._idle and self._busy < MAX_CALLS_AT_ONCE:
                    return
                is_refused = self._refusals > refusals and self._failure and not self._failure.retryable
                if is_refused or deadline.left_at_node_s <= 0:
                    raise self._why_none(deadline)
                self._top_up()
                self._changed.wait(min(deadline.left_at_node_s, _LOOK_UP_EVERY_S))
        finally:
            self._waiting -= 1

    def _why_none(self, deadline: Deadline) -> BusError:
        if self._busy >= MAX_CALLS_AT_ONCE:
            return BusError("busy", f"this client is at its limit of {MAX_CALLS_AT_ONCE} calls at once")
        if failure := self._failure or (None if self._route.address else self._route.failure):
            return BusError(*failure.args)  # a copy, since other threads raise it too
        why = "" if self._route.address else ": the name is still being looked up"
        address = self._link.destination.address
        return BusError("unreachable", f"no connection to {address} in {deadline.timeout_s:g} s{why}")

    def _tend(self, now_s: float) -> None:
        if now_s < self._tend_at_s and self._outages == self._link.outages:
            return
        self._tend_at_s = now_s + _TEND_EVERY_S
        with self._lock:
            self._drop_those_from_before_an_outage()
            self._drop([idle for idle in self._idle if has_input(idle.connection.monitor)])  # any event is bad news
            surplus = self._idle[: -self._spares() - 1]
            self._drop([idle for idle in surplus if now_s - idle.since_s > _SURPLUS_KEPT_S])
            self._top_up()

    def _spares(self) -> int:
        return _FAR_SPARES if self._route.round_trip_s > _FAR_S else _NEAR_SPARES

    def _shortfall(self) -> int:
        return min(self._waiting, MAX_CALLS_AT_ONCE - self._busy) + self._spares() - len(self._idle) - len(self._dials)

    def _top_up(self) -> None:
        for _ in range(0 if self._is_closed else self._shortfall()):
            self._dials.add(dial := _Dial(self))
            self._link.add(dial)

    def _drop_those_from_before_an_outage(self) -> None:
        if self._outages != (outages := self._link.outages):
            self._outages = outages
            self._drop(self._idle)

    def _drop(self, unwanted: list[_Idle]) -> None:
        for idle in list(unwanted):
            self._idle.remove(idle)
            idle.connection.close()
