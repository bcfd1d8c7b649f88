"""ZeroMQ sockets for other programs' protocols, with libzmq's traps already dealt with. Use each from one thread."""

import math
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import zmq
from zmq.utils.monitor import parse_monitor_message

from nori_bus.client.route import Route
from nori_bus.errors import BusError, printable
from nori_bus.node.transport.overrun import OverrunWatch
from nori_bus.wire.addresses import Address
from nori_bus.wire.limits import MAX_MESSAGE_BYTES
from nori_bus.wire.sockets import Socket, has_input, receive_now, send_now

_HEARTBEAT_MS = 2000
_REDIAL_AFTER_S = 0.5


class ZmqListener:
    """A ROUTER socket that no peer can fill memory through, as long as `sweep` is called ten times a second."""

    def __init__(self, address: Address) -> None:
        self._context = zmq.Context()
        self._socket: Socket = self._context.socket(zmq.ROUTER)
        self._socket.maxmsgsize = MAX_MESSAGE_BYTES  # libzmq hangs up on more, and can give no reason
        self._socket.rcvhwm = self._socket.sndhwm = 4  # for each connection; a client has one request open
        self._socket.tcp_keepalive, self._socket.ipv6 = 1, address.is_ipv6
        self._overrun = OverrunWatch(self._context, [self._socket])
        try:
            host = address.host if address.is_ipv6 else socket.gethostbyname(address.host)  # ZeroMQ binds no names
            self._socket.bind(str(address._replace(host=host)))
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            self.close()
            reason = zmq.strerror(error.errno or 0) if isinstance(error, zmq.ZMQError) else "there is no such host"
            where = f"{printable(address.host)}, port {address.port}"
            raise BusError("bad_setting", f"cannot listen on {where}: {reason}") from None
        self.url = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def fileno(self) -> int:
        """It signals only changes: receive until None comes, and again after each send."""
        return self._socket.fileno()

    def receive(self, max_frames: int) -> list[zmq.Frame] | None:
        """It never waits. The first frame names the peer, and frames past `max_frames` are thrown away."""
        if frames := receive_now(self._socket, max_frames) if has_input(self._socket) else None:
            self._overrun.finished.add(int(frames[-1].get(zmq.SRCFD)))
        return frames

    def send(self, frames: Sequence[bytes]) -> None:
        with suppress(zmq.ZMQError):  # the peer has gone
            send_now(self._socket, frames)

    def sweep(self) -> None:
        self._overrun.sweep()

    def close(self) -> None:
        self._overrun.close()
        self._context.destroy(linger=0)


class ZmqDialler:
    """Keeps a socket connected, through restarts, slow name look-ups and messages over its `maxmsgsize`."""

    def __init__(self, sock: Socket, address: Address, on_connect: Callable[[], None] = lambda: None) -> None:
        self._socket, self._route, self._on_connect = sock, Route(address), on_connect
        self._is_connected = False
        self._dialled: Address | None = None
        self._redial_at_s = math.inf
        sock.heartbeat_ivl, sock.heartbeat_timeout = _HEARTBEAT_MS, 5 * _HEARTBEAT_MS
        self._events = sock.get_monitor_socket(zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED)
        self._stay_connected()

    @property
    def failure(self) -> BusError | None:
        """Why there is no address to dial."""
        return None if self._route.address else self._route.failure

    def receive(self, max_frames: int) -> list[zmq.Frame] | None:
        """It never waits. Call it a few times a second even if nothing comes, since it also does the dialling."""
        self._stay_connected()
        return receive_now(self._socket, max_frames)

    def _stay_connected(self) -> None:
        """libzmq dials again by itself, but not after a protocol error."""
        now_s = time.monotonic()
        while parts := receive_now(self._events, max_frames=2):
            self._is_connected = parse_monitor_message([part.bytes for part in parts])["event"] == zmq.EVENT_CONNECTED
            self._redial_at_s = math.inf if self._is_connected else now_s + _REDIAL_AFTER_S
            if self._is_connected:
                self._on_connect()
        if self._is_connected:
            return
        self._route.explore()
        if (address := self._route.address) and (address != self._dialled or now_s >= self._redial_at_s):
            self._dial(address)

    def _dial(self, address: Address) -> None:
        if self._dialled:
            with suppress(zmq.ZMQError):  # libzmq has let go of it already
                self._socket.disconnect(str(self._dialled))
        self._dialled, self._redial_at_s, self._socket.ipv6 = address, math.inf, address.is_ipv6
        try:
            self._socket.connect(str(address))
        except zmq.ZMQError as error:
            raise BusError("bad_setting", f"cannot dial {printable(str(address))}: {error.strerror}") from None
