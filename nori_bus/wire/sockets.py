"""The little that the node's loop and the client's both need from ZeroMQ."""

import contextlib
import socket
from collections.abc import Sequence

import zmq

from nori_bus.wire.codec import Frame

Socket = zmq.Socket[bytes]

# Plain ints: arithmetic on pyzmq's enums costs more than a small send does.
POLLIN = int(zmq.POLLIN)
_EVENTS = int(zmq.EVENTS)
_DONT_WAIT = int(zmq.DONTWAIT)
_MORE_FOLLOWS = int(zmq.DONTWAIT | zmq.SNDMORE)


def send_now(sock: Socket, frames: Sequence[Frame]) -> None:
    """Raises zmq.Again rather than wait. A message is queued whole or not at all."""
    for frame in frames[:-1]:
        sock.send(frame, _MORE_FOLLOWS)
    sock.send(frames[-1], _DONT_WAIT)


def receive_now(sock: Socket, max_frames: int) -> list[zmq.Frame] | None:
    return receive(sock, max_frames, _DONT_WAIT)


def receive(sock: Socket, max_frames: int, flags: int = 0) -> list[zmq.Frame] | None:
    """The next message without a copy, or None at the socket's time-out. Frames past `max_frames` are thrown away."""
    try:
        frame = sock.recv(flags, copy=False)
    except zmq.Again:
        return None
    frames = [frame]
    while frame.more:
        frame = sock.recv(_DONT_WAIT, copy=False)
        if len(frames) < max_frames:
            frames.append(frame)
    return frames


def has_input(sock: Socket) -> bool:
    """Quicker than a receive that fails, which builds an exception, and than `sock.get`, which builds an enum."""
    return bool(zmq.backend.Socket.get(sock, _EVENTS) & POLLIN)  # type: ignore[operator]


def readable(sources: Sequence[Socket | int], timeout_s: float) -> list[Socket | int]:
    """Those sockets and file descriptors that have input, once one has or the time is up."""
    timeout_ms = int(timeout_s * 1e3) + 1 if timeout_s > 0 else 0  # rounded up, or the last millisecond spins
    return [source for source, _ in zmq.zmq_poll([(source, POLLIN) for source in sources], timeout_ms)]


class Doorbell:
    """Lets any thread, or a signal handler, wake a loop that is polling. It takes no lock."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self.fd = self._reader.fileno()

    def ring(self) -> None:
        with contextlib.suppress(OSError):  # full, and so already ringing; or closed
            self._writer.send(b"\0")

    def silence(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
