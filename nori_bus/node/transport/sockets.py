"""The node's sockets. Nothing comes in or goes out without a check of the peer's key.

The handshake alone is not enough: a revoked key's connection stays open, and a CURVE server whose ZAP
handler is missing admits everybody.
"""

import contextlib
import socket
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import zmq

from nori_bus.errors import BusError
from nori_bus.keys.access import Identity
from nori_bus.keys.folder import KeyFolder
from nori_bus.node.transport.admission import Admission, OnLoop
from nori_bus.node.transport.connections import CLOSED
from nori_bus.node.transport.overrun import OverrunWatch
from nori_bus.wire import codec, limits
from nori_bus.wire.addresses import Address
from nori_bus.wire.sockets import Socket, has_input, receive_now, send_now

_MAX_FRAMES = limits.MAX_IMAGES + 5  # envelope, header, and one too many so that the codec refuses it
_MESSAGES_PER_TURN = 64  # then deadlines and the other socket get theirs
_CURVE_OVERHEAD_BYTES = 64
_SOURCE_FD = int(zmq.SRCFD)

REVOKED = BusError("unauthorized", "this key is not on the node's list; it may have been revoked")


class Peer(NamedTuple):
    """One connection. A PUB socket's has no envelope, as nothing can be sent back."""

    envelope: tuple[bytes, ...]
    public_key: str
    connection: int = CLOSED

    @property
    def chose_its_routing_id(self) -> bool:
        """libzmq's own ids are a zero and four bytes that no peer is told, so nobody can take them over."""
        return bool(self.envelope) and not (len(self.envelope[0]) == 5 and self.envelope[0][0] == 0)


class Transport:
    def __init__(self, address: Address, keys: KeyFolder | None, pub_port: int | None, on_loop: OnLoop) -> None:
        self._secret_key = keys.node_secret_key() if keys else None
        self._context = zmq.Context()
        try:
            self.authenticator = self._context.socket(zmq.ROUTER)
            self.authenticator.bind("inproc://zeromq.zap.01")
            self.admission = Admission(self.authenticator, keys, on_loop)
            self.service = self._socket(zmq.ROUTER, address)
            self.service.router_mandatory = True
            self.intake = self._socket(zmq.SUB, address)
            self.intake.subscribe(b"")
            self._overruns = OverrunWatch(self._context, [self.service, self.intake])
            self.address = _bind(self.service, address)
            self.pub_address = self._bind_intake(pub_port, beside_service=address.port != 0)
        except BaseException:
            self._context.destroy(linger=0)
            raise

    def identity(self, peer: Peer) -> Identity | None:
        return self.admission.identity(peer.public_key)

    def open_connections(self) -> set[int]:
        watched = self._overruns.connections.values()
        return {connection.number for each in watched for connection in each.by_descriptor().values()}

    def cut_overruns(self) -> None:
        self._overruns.sweep()

    def receive(self, sock: Socket) -> Iterator[tuple[Peer, list[codec.Frame]]]:
        for _ in range(_MESSAGES_PER_TURN):
            frames = receive_now(sock, _MAX_FRAMES)
            if frames is None:
                return
            self._overruns.finished.add(descriptor := _descriptor(frames[-1]))
            body_at = _envelope_length(frames) if sock is self.service else 0
            envelope = tuple([frame.bytes for frame in frames[:body_at]])
            connection = self._overruns.connections[sock].number_of(descriptor, envelope[0] if envelope else b"")
            peer = Peer(envelope, self._public_key(frames[-1]), connection)
            yield peer, [memoryview(frame) for frame in frames[body_at:]]  # type: ignore[arg-type]
            if not has_input(sock):
                return

    def send(self, peer: Peer, message: msgspec.Struct) -> bool:
        """False if the peer has gone or is not reading. It never waits."""
        if not peer.envelope:
            return False
        try:
            send_now(self.service, [*peer.envelope, *codec.encode(message)])
        except zmq.ZMQError:
            return False
        return True

    def close(self) -> None:
        self._overruns.close()
        self.service.close(linger=200)  # for the last answers
        self._context.destroy(linger=0)

    def _socket(self, kind: int, address: Address) -> Socket:
        sock: Socket = self._context.socket(kind)
        sock.ipv6 = address.is_ipv6
        sock.maxmsgsize = limits.MAX_FRAME_BYTES + _CURVE_OVERHEAD_BYTES
        sock.rcvhwm = 16  # per connection; past it, TCP makes the sender wait
        sock.sndhwm = 512
        sock.backlog = 1024
        sock.handshake_ivl = 10_000
        # The kernel reaps dead peers. ZeroMQ's heartbeats would also cut a slow link in mid-frame.
        sock.tcp_keepalive, sock.tcp_keepalive_idle, sock.tcp_keepalive_intvl = 1, 10, 5
        sock.tcp_keepalive_cnt = 3
        if self._secret_key:
            sock.curve_server = True
            sock.curve_secretkey = self._secret_key.encode()
            sock.zap_domain = b"nori-bus"
        return sock

    def _bind_intake(self, pub_port: int | None, *, beside_service: bool) -> Address:
        if pub_port is None and beside_service:
            with contextlib.suppress(BusError):  # if it is taken, any port will do: `describe` names it
                return _bind(self.intake, self.address._replace(port=(self.address.port + 1) % 2**16))
        return _bind(self.intake, self.address._replace(port=pub_port or 0))

    def _public_key(self, frame: zmq.Frame) -> str:
        try:
            return str(frame.get("User-Id")) if self._secret_key else ""
        except (zmq.ZMQError, UnicodeError):
            return ""


def _descriptor(frame: zmq.Frame) -> int:
    try:
        return int(frame.get(_SOURCE_FD))
    except zmq.ZMQError:
        return -1


def _envelope_length(frames: list[zmq.Frame]) -> int:
    """The routing id, then a REQ socket's empty frame, which REQ_CORRELATE puts a four-byte id before."""
    sizes = [len(frame) for frame in frames[1:3]]
    return 2 if sizes[:1] == [0] else 3 if sizes == [4, 0] else 1


def _bind(sock: Socket, address: Address) -> Address:
    host = address.host
    with contextlib.suppress(OSError, UnicodeError):  # ZeroMQ binds addresses and interfaces, not host names
        host = host if address.is_ipv6 else socket.gethostbyname(host)
    try:
        sock.bind(str(address._replace(host=host)))
    except zmq.ZMQError as error:
        is_taken = error.errno == zmq.EADDRINUSE
        fix = "stop what holds it, or give another port" if is_taken else "give an address of this machine, or 0.0.0.0"
        raise BusError("bad_setting", f"cannot bind {address}: {zmq.strerror(error.errno or 0)}; {fix}") from None
    return Address.parse(sock.getsockopt_string(zmq.LAST_ENDPOINT))
