"""Cuts a connection that sends one endless message.

libzmq holds every frame of a message until the last has come, and no option bounds their number. We see none
of them, so we ask the kernel how much each connection has sent since its last whole message. Linux only.
"""

import contextlib
import logging
import os
import socket
import struct
import sys
from collections.abc import Sequence

import psutil
import zmq

from nori_bus.node.transport.allocator import release_freed_memory
from nori_bus.node.transport.connections import Connections
from nori_bus.wire.limits import MAX_MESSAGE_BYTES
from nori_bus.wire.sockets import Socket

log = logging.getLogger(__name__)

_MAX_UNFINISHED_BYTES = MAX_MESSAGE_BYTES + 2**20  # with room for the framing
# Tiny frames take far more memory than bytes on the wire, so the node's growth counts against a sender too.
_MAX_GROWTH_BYTES = MAX_MESSAGE_BYTES + 2**27
_BLAMELESS_BYTES = 2**22
_SWEEPS_TO_RELEASE = 5  # libzmq frees a cut connection's frames a little later
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)  # or its sender can stall for minutes, on a full window
_BYTES_RECEIVED = struct.Struct("128xQ")  # tcp_info.tcpi_bytes_received


class OverrunWatch:
    def __init__(self, context: zmq.Context[Socket], watched: Sequence[Socket]) -> None:
        """Make it before the sockets bind."""
        self.finished: set[int] = set()  # the descriptors that a whole message came from, since the last sweep
        self.connections = {sock: Connections(context, sock) for sock in watched}
        self._releases_due = 0
        self._process = psutil.Process()

    def sweep(self) -> None:
        if self._releases_due:
            self._releases_due -= 1
            release_freed_memory()
        try:
            memory_bytes = self._process.memory_info().rss
        except OSError:  # no file descriptor is free, so no connection could be looked at either
            return
        connections = [item for each in self.connections.values() for item in each.by_descriptor().items()]
        for fd, connection in connections if sys.platform == "linux" else ():
            connection.memory_bytes = connection.memory_bytes or memory_bytes
            # A duplicate, so that the descriptor cannot become another connection's between the look and the cut.
            with contextlib.suppress(OSError, struct.error), _duplicate(fd) as sock:
                info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                (received_bytes,) = _BYTES_RECEIVED.unpack(info)
                unfinished_bytes = received_bytes - connection.received_bytes
                if fd in self.finished or not unfinished_bytes:
                    connection.received_bytes, connection.memory_bytes = received_bytes, memory_bytes
                elif unfinished_bytes > _MAX_UNFINISHED_BYTES or (
                    unfinished_bytes > _BLAMELESS_BYTES and memory_bytes - connection.memory_bytes > _MAX_GROWTH_BYTES
                ):
                    connection.received_bytes = received_bytes
                    self._releases_due = _SWEEPS_TO_RELEASE
                    host = sock.getpeername()[0]
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)
                    sock.shutdown(socket.SHUT_RDWR)
                    log.warning("cut a connection from %s: %d bytes came, and no whole message", host, unfinished_bytes)
        self.finished.clear()

    def close(self) -> None:
        for connections in self.connections.values():
            connections.close()


def _duplicate(fd: int) -> socket.socket:
    copy = os.dup(fd)
    try:
        # Said to be non-blocking, or Python's default time-out could change the mode that libzmq relies on.
        return socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, copy)
    except OSError:
        os.close(copy)
        raise
