"""What a node and a worker process say to each other, over a socket pair.

A message is a note and any number of bus messages. Those cross as the codec's frames, so an image's bytes are only
copied, and whatever a call can carry needs no word here.
"""

import socket
import struct
import threading
from collections.abc import Sequence

import msgspec

from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.workers.threads import Built, Loaded
from nori_bus.wire.codec import Frame
from nori_bus.wire.messages import Failure

_LENGTH = struct.Struct("=I")
_BUFFER_BYTES = 2**22
_FRAMES_PER_SEND = 512  # systems take 1,024


class _Note(msgspec.Struct, tag=True, array_like=True):
    pass


class Load(_Note):
    settings: PolicySettings
    source: str | None  # as `ThreadWorker` takes it


class Run(_Note):
    """With the calls."""

    batch: int
    deadlines_s: list[float]  # the monotonic clock is the whole machine's
    memories: list[int]


class Cancel(_Note):
    batch: int


class Forget(_Note):
    memory: int


class Progress(_Note):
    built: Built | None = None
    loaded: Loaded | None = None


class Ended(_Note):
    failure: Failure


class Yielded(_Note):
    """With the part."""

    batch: int


class Ran(_Note):
    """With the answers."""

    batch: int
    started_s: float


class Alive(_Note):
    silent_s: float


class Logged(_Note):
    logger: str
    level: int
    text: str


Note = Load | Run | Cancel | Forget | Progress | Ended | Yielded | Ran | Alive | Logged
_DECODER = msgspec.msgpack.Decoder(tuple[Note, list[list[int]]])


class Channel:
    """Any thread may send, and one receives. Both wait, and raise OSError once the other side has gone."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._sending = threading.Lock()

    def send(self, note: Note, messages: Sequence[Sequence[Frame]] = ()) -> None:
        index = msgspec.msgpack.encode((note, [list(map(len, frames)) for frames in messages]), enc_hook=str)
        unsent: list[Frame] = [_LENGTH.pack(len(index)), index, *(frame for frames in messages for frame in frames)]
        with self._sending:
            while unsent:
                sent_bytes = self.socket.sendmsg(unsent[:_FRAMES_PER_SEND])
                while unsent and sent_bytes >= len(unsent[0]):
                    sent_bytes -= len(unsent.pop(0))
                if sent_bytes:
                    unsent[0] = memoryview(unsent[0])[sent_bytes:]

    def receive(self) -> tuple[Note, list[list[bytes]]]:
        note, sizes = _DECODER.decode(self._read(*_LENGTH.unpack(self._read(_LENGTH.size))))
        return note, [list(map(self._read, each)) for each in sizes]

    def _read(self, size_bytes: int) -> bytes:
        data = b""
        while len(data) < size_bytes:
            if not (more := self.socket.recv(size_bytes - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += more
        return data
