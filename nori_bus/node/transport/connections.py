"""Which of a socket's connections are open. A ROUTER tells that only to a sender, and a SUB not at all."""

from dataclasses import dataclass
from itertools import count

import zmq
from zmq.utils.monitor import parse_monitor_message

from nori_bus.wire.sockets import Socket, has_input, receive_now

CLOSED = -1

_numbers = count(1)


@dataclass
class Connection:
    number: int  # never used again, as a descriptor is
    routing_id: bytes = b""  # a SUB's have none
    # How things stood when it last finished a message, for the overrun watch:
    received_bytes: int = 0
    memory_bytes: int | None = None


class Connections:
    def __init__(self, context: zmq.Context[Socket], sock: Socket) -> None:
        """Make it before the socket binds."""
        self._socket = sock
        self._by_descriptor: dict[int, Connection] = {}
        address = f"inproc://connections-{next(_numbers)}"
        sock.monitor(address, zmq.Event.ACCEPTED | zmq.Event.DISCONNECTED)
        self._monitor: Socket = context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # a full queue would block libzmq's I/O thread
        self._monitor.connect(address)

    def by_descriptor(self) -> dict[int, Connection]:
        while has_input(self._monitor) and (frames := receive_now(self._monitor, 2)):
            event = parse_monitor_message([frame.bytes for frame in frames])
            if event["event"] == zmq.Event.ACCEPTED:
                self._by_descriptor[int(event["value"])] = Connection(next(_numbers))
            else:
                self._by_descriptor.pop(int(event["value"]), None)
        return self._by_descriptor

    def number_of(self, descriptor: int, routing_id: bytes) -> int:
        connection = self._by_descriptor.get(descriptor)
        if not (connection and routing_id and connection.routing_id == routing_id):  # or there is no news to read
            if not (connection := self.by_descriptor().get(descriptor)):
                return CLOSED
            connection.routing_id = routing_id
        return connection.number

    def close(self) -> None:
        self._socket.monitor(None, 0)
