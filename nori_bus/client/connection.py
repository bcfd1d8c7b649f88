"""One TCP connection to the node, which is never reconnected.

ZeroMQ would reconnect behind our back and deliver an outage's backlog to the restarted node. Here a
connection that fails is thrown away with all that it held, and says why it failed.
"""

import time
from itertools import count

import msgspec
import zmq
from zmq.utils.monitor import parse_monitor_message

from nori_bus.client.route import Route
from nori_bus.errors import BusError
from nori_bus.keys.folder import Credentials
from nori_bus.wire import codec, limits
from nori_bus.wire.addresses import Address
from nori_bus.wire.sockets import Socket, readable, receive, receive_now, send_now

MAX_QUEUED_MESSAGES = 4096
_DIAL_TIMEOUT_S = 3.0  # and what the route allows
_RECEIVE_TIMEOUT_MS = 50
_HEARTBEAT_INTERVAL_MS = 500
_HEARTBEAT_TIMEOUT_MS = 1500

_Event = zmq.Event
_WATCHED = (
    _Event.HANDSHAKE_SUCCEEDED
    | _Event.HANDSHAKE_FAILED_AUTH
    | _Event.HANDSHAKE_FAILED_PROTOCOL
    | _Event.HANDSHAKE_FAILED_NO_DETAIL
    | _Event.DISCONNECTED
    | _Event.CLOSED
)
_monitor_numbers = count()


class Destination:
    def __init__(self, context: zmq.Context[Socket], address: Address, credentials: Credentials | None) -> None:
        self.context, self.address, self.credentials = context, address, credentials
        self.route = Route(address)
        self.was_reached = False


class Connection:
    """Poll `socket` and `monitor`; call `check` when the monitor has input, or while it is not up."""

    def __init__(self, destination: Destination, *, heartbeat: bool = False) -> None:
        self.is_up = False
        self._destination = destination
        self._dialled, self._dialled_s = destination.route.address, time.monotonic()
        try:
            self.socket = destination.context.socket(zmq.DEALER)
        except zmq.ZMQError as error:
            raise BusError("busy", f"cannot open a socket: {error}") from None
        try:
            self._dial(heartbeat)
        except zmq.ZMQError as error:
            self.close()
            raise BusError("unreachable", f"cannot dial {destination.address}: {error}") from None

    def check(self) -> None:
        """Take in what has happened to the connection. Raises once it is of no more use."""
        while frames := receive_now(self.monitor, 2):
            event = parse_monitor_message([frame.bytes for frame in frames])["event"]
            if event != _Event.HANDSHAKE_SUCCEEDED:
                raise self._failure(event)
            self.is_up = True
            self._destination.was_reached = True
        route = self._destination.route
        is_overdue = time.monotonic() - self._dialled_s > _DIAL_TIMEOUT_S + route.connecting_s
        if not self.is_up and (is_overdue or self._dialled != route.address):
            raise self._failure(_Event.CLOSED)

    def send(self, frames: list[codec.Frame]) -> None:
        try:
            send_now(self.socket, frames)
        except zmq.Again:
            raise self._failure(_Event.DISCONNECTED) from None

    def receive(self) -> msgspec.Struct | None:
        return _decode(receive_now(self.socket, limits.MAX_IMAGES + 1))

    def receive_soon(self, within_s: float) -> msgspec.Struct | None:
        """It waits 50 ms at most, so that its caller can look up. A receive that blocks wakes sooner than a poll."""
        if within_s * 1e3 > _RECEIVE_TIMEOUT_MS:
            return _decode(receive(self.socket, limits.MAX_IMAGES + 1))
        return self.receive() if readable([self.socket], within_s) else None

    def close(self, linger_ms: int = 0) -> None:
        if hasattr(self, "monitor"):
            self.socket.monitor(None, 0)  # first, or libzmq's I/O thread can block on an event with no reader
            self.monitor.close(linger=0)
        self.socket.close(linger=linger_ms)

    def _dial(self, heartbeat: bool) -> None:
        sock, address, credentials = self.socket, self._dialled, self._destination.credentials
        assert address, "a route with no address cannot be dialled"
        sock.linger, sock.rcvtimeo, sock.sndhwm = 0, _RECEIVE_TIMEOUT_MS, 2 * MAX_QUEUED_MESSAGES
        sock.reconnect_ivl = -1
        sock.ipv6 = address.is_ipv6
        sock.maxmsgsize = limits.MAX_MESSAGE_BYTES
        # So that no router on the way forgets a spare connection.
        sock.tcp_keepalive, sock.tcp_keepalive_idle, sock.tcp_keepalive_intvl, sock.tcp_keepalive_cnt = 1, 10, 5, 3
        if heartbeat:  # libzmq answers these itself, however busy the node's Python is
            sock.heartbeat_ivl = _HEARTBEAT_INTERVAL_MS
            sock.heartbeat_timeout = _HEARTBEAT_TIMEOUT_MS + int(self._destination.route.round_trip_s * 1e3)
        if credentials:
            sock.curve_publickey = credentials.public_key.encode()
            sock.curve_secretkey = credentials.secret_key.encode()
            sock.curve_serverkey = credentials.node_key.encode()
        self.monitor: Socket = sock.get_monitor_socket(_WATCHED, f"inproc://monitor-{next(_monitor_numbers)}")
        sock.connect(str(address))

    def _failure(self, event: int) -> BusError:
        address, credentials = self._destination.address, self._destination.credentials
        if self.is_up:
            return BusError("unreachable", f"the connection to the node at {address} was lost")
        if event == _Event.HANDSHAKE_FAILED_AUTH:
            return BusError(
                "unauthorized",
                f"the node at {address} does not list the key {credentials.name if credentials else ''}: it was "
                "revoked, or never added with `nori-bus keys add`",
            )
        if event == _Event.CLOSED:
            return BusError(
                "unreachable",
                f"nothing answers at {address}: check that the node runs, its --bind, and the firewall",
            )
        if event != _Event.HANDSHAKE_FAILED_PROTOCOL and not self._destination.route.is_greeting:
            return BusError(
                "unreachable",
                f"{address} takes connections, but no node answers on them: if it is a port forward such as "
                "`ssh -L`, check that the node runs at its far end",
            )
        if event != _Event.HANDSHAKE_FAILED_PROTOCOL and self._destination.was_reached:
            return BusError(
                "unreachable",
                f"{address} hung up in the handshake, though these keys worked before: the node is restarting, or "
                "has new keys",
            )
        if not credentials:
            return BusError(
                "handshake_failed",
                f"{address} refused a connection without keys: give this client its key folder",
            )
        if event == _Event.HANDSHAKE_FAILED_PROTOCOL:
            return BusError(
                "handshake_failed",
                f"{address} does not use keys: if that node runs with --insecure, so must its clients",
            )
        return BusError(
            "handshake_failed",
            f"{address} hung up in the handshake: node.key in this key folder is another node's, or else that node "
            "runs with --insecure",
        )


def _decode(frames: list[zmq.Frame] | None) -> msgspec.Struct | None:
    return codec.decode_at_client([memoryview(frame) for frame in frames]) if frames else None  # type: ignore[arg-type]
