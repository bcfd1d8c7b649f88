"""The client's background thread. It owns the standing connections, and dials them again when they fail."""

import logging
import math
import threading
import time
from collections.abc import Callable

import msgspec

from nori_bus.client.connection import Connection, Destination
from nori_bus.errors import BusError
from nori_bus.wire import codec
from nori_bus.wire.sockets import Doorbell, Socket, has_input, readable

log = logging.getLogger(__name__)

_REDIAL_AFTER_S = 0.1
_REDIAL_AFTER_REFUSAL_S = 0.5
_MAX_SLEEP_S = 0.25
_MESSAGES_PER_TURN = 256
_LINGER_MS = 500


class Channel:
    """One standing connection and its job. The `on_` methods run on the link's thread.

    Raising a BusError in one of them ends the connection, and a new one is dialled.
    """

    heartbeat = False

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.is_up = False
        self.is_finished = False
        self.failure: BusError | None = None
        self.dial_at_s = 0.0
        self.due_s = math.inf  # when it wants a turn

    def send(self, message: msgspec.Struct) -> None:
        assert self.connection
        self.connection.send(codec.encode(message))

    def on_up(self, now_s: float) -> None: ...

    def on_turn(self, now_s: float) -> None:
        """Called at least four times a second while the connection is up, and whenever the link is woken."""

    def on_message(self, message: msgspec.Struct, now_s: float) -> None: ...

    def on_down(self) -> None: ...


class Link:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.outages = 0  # a connection dialled before the last one is not trusted
        self.chores: list[Callable[[float], None]] = []  # run after each turn, with the time
        self._channels: list[Channel] = []
        self._changed = threading.Condition()
        self._doorbell = Doorbell()
        self._closing = False
        destination.route.on_change = self.wake
        self._thread = threading.Thread(target=self._run, name="nori-bus-link", daemon=True)
        self._thread.start()

    def add(self, channel: Channel) -> None:
        self._channels.append(channel)
        self.wake()

    def wake(self) -> None:
        self._doorbell.ring()

    def wait_for(self, condition: Callable[[], object], timeout_s: float) -> bool:
        """Whether the condition came true in time. It is tried after each turn of the link."""
        with self._changed:
            self._changed.wait_for(lambda: self._closing or condition(), timeout_s)
        return bool(condition())

    def close(self) -> bool:
        """Whether all its sockets are closed."""
        self._closing = True
        self.wake()
        if threading.current_thread() is not self._thread:
            self._thread.join(2.0)
        return not self._thread.is_alive()

    def _run(self) -> None:
        ready: list[Socket | int] = []
        route = self.destination.route
        try:
            route.explore()
            while not self._closing:
                if self._doorbell.fd in ready:
                    self._doorbell.silence()
                sources: list[Socket | int] = [self._doorbell.fd]
                wake_s = math.inf
                if not (has_address := route.address is not None):
                    route.explore()
                for channel in list(self._channels) if has_address else ():
                    self._turn(channel, ready)
                    if channel.connection:
                        sources += (channel.connection.socket, channel.connection.monitor)
                    wake_s = min(wake_s, channel.due_s if channel.connection else channel.dial_at_s)
                for chore in self.chores:
                    chore(time.monotonic())
                with self._changed:
                    self._changed.notify_all()
                ready = readable(sources, min(wake_s - time.monotonic(), _MAX_SLEEP_S))
        finally:
            for channel in self._channels:
                self._hang_up(channel, BusError("closed", "the client is closed"), _LINGER_MS)
            self._doorbell.close()
            with self._changed:
                self._changed.notify_all()

    def _turn(self, channel: Channel, ready: list[Socket | int]) -> None:
        if channel.is_finished:
            self._channels.remove(channel)
            return self._hang_up(channel, BusError("closed", "it was closed"))
        try:
            if channel.connection:
                self._serve(channel, channel.connection, ready)
            elif time.monotonic() >= channel.dial_at_s:
                channel.connection = Connection(self.destination, heartbeat=channel.heartbeat)
        except BusError as error:
            self._fail(channel, error)
        except Exception as error:  # this thread must live on: a stop comes through it
            log.exception("internal error; the connection is dialled again")
            self._fail(channel, BusError("unreachable", f"internal error: {error}"))

    def _serve(self, channel: Channel, connection: Connection, ready: list[Socket | int]) -> None:
        if not connection.is_up or connection.monitor in ready:
            connection.check()
        if connection.is_up and not channel.is_up:
            channel.is_up, channel.failure = True, None
            channel.on_up(time.monotonic())
        if not channel.is_up:
            return
        for _ in range(_MESSAGES_PER_TURN if connection.socket in ready else 0):
            if (message := connection.receive()) is None:
                break
            channel.on_message(message, time.monotonic())
            if not has_input(connection.socket):
                break
        channel.on_turn(time.monotonic())

    def _fail(self, channel: Channel, error: BusError) -> None:
        if channel.heartbeat or not channel.is_up:
            self.destination.route.explore()
        # Only one connection has heartbeats, since they would cut a slow frame short. Its loss is everyone's.
        if channel.heartbeat and channel.is_up:
            self.outages += 1
            for other in self._channels:
                self._hang_up(other, error)
        self._hang_up(channel, error)

    def _hang_up(self, channel: Channel, error: BusError, linger_ms: int = 0) -> None:
        if channel.connection:
            channel.connection.close(linger_ms if channel.is_up else 0)
        channel.connection, channel.is_up, channel.failure = None, False, error.with_traceback(None)
        channel.dial_at_s = time.monotonic() + (_REDIAL_AFTER_S if error.retryable else _REDIAL_AFTER_REFUSAL_S)
        channel.due_s = math.inf
        channel.on_down()
