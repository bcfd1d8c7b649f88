"""What a node and a worker process say to each other, over a socket pair.

A message is a note and any number of bus messages. Those cross as frames, so an image's bytes are only copied.
"""

import socket
import struct
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.workers.frame_slots import FrameSlots
from nori_bus.node.workers.threads import Built, Loaded
from nori_bus.wire.codec import Frame
from nori_bus.wire.messages import Failure

_LENGTH = struct.Struct("=I")
_READ_AHEAD_BYTES = 2**16


class _Note(msgspec.Struct, tag=True, array_like=True):
    pass


class Load(_Note):
    settings: PolicySettings
    source: str | None  # as `ThreadWorker` takes it


class Run(_Note):
    """With the calls, and then the pixels of `decoded`."""

    batch: int
    deadlines_s: list[float]  # the monotonic clock is the whole machine's
    memories: list[int]
    decoded: list[tuple[int, str]] = []  # call and camera, of the JPEGs that the node decoded as they arrived


class Cancel(_Note):
    batch: int


class Forget(_Note):
    memory: int


class Flush(_Note):
    """It says nothing, and takes along what `send_now` left over."""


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


Note = Load | Run | Cancel | Forget | Flush | Progress | Ended | Yielded | Ran | Alive | Logged
_ENCODER = msgspec.msgpack.Encoder(enc_hook=str)
_DECODER = msgspec.msgpack.Decoder(tuple[Note, list[list[int]], int | None])


class Channel:
    """Any thread may send, and one receives. Both raise OSError once the other side has gone."""

    def __init__(self, sock: socket.socket, slots: FrameSlots) -> None:
        self.socket, self._slots = sock, slots
        self._sending = threading.Lock()
        self._unsent = b""
        self._reader = sock.makefile("rb", _READ_AHEAD_BYTES)

    def close(self) -> None:
        self._reader.close()
        with self._sending:
            self.socket.close()

    def send(self, note: Note, messages: Sequence[Sequence[Frame]] = ()) -> None:
        with self._sending:
            unsent, self._unsent = self._unsent, b""
            self.socket.sendall(unsent + self._packed(note, messages))

    def send_now(self, note: Note, messages: Sequence[Sequence[Frame]]) -> bool:
        """It never waits, and returns whether it took the message. Some may be left over: see `has_unsent`."""
        # Only Linux promises that a send with MSG_DONTWAIT does not wait.
        if sys.platform != "linux" or not self._sending.acquire(blocking=False):
            return False
        try:
            if self._unsent:
                return False
            data, sent_bytes = self._packed(note, messages), 0
            with suppress(BlockingIOError):
                sent_bytes = self.socket.send(data, socket.MSG_DONTWAIT)
            self._unsent = data[sent_bytes:]
            return True
        finally:
            self._sending.release()

    @property
    def has_unsent(self) -> bool:
        """If so, it goes with the next `send`."""
        return bool(self._unsent)

    def receive(self) -> tuple[Note, list[list[Frame]]]:
        note, messages, slot = _DECODER.decode(self._read(*_LENGTH.unpack(self._read(_LENGTH.size))))
        sizes = [size for message in messages for size in message]
        frames = iter(list(map(self._read, sizes)) if slot is None else self._slots.take(slot, sizes))
        return note, [list(islice(frames, len(message))) for message in messages]

    def _packed(self, note: Note, messages: Sequence[Sequence[Frame]]) -> bytes:
        frames = [frame for message in messages for frame in message]
        slot = self._slots.put(frames) if isinstance(note, Run) else None
        index = _ENCODER.encode((note, [list(map(len, each)) for each in messages], slot))
        return b"".join([_LENGTH.pack(len(index)), index, *(frames if slot is None else ())])

    def _read(self, size_bytes: int) -> bytes:
        if len(data := self._reader.read(size_bytes)) < size_bytes:
            raise ConnectionResetError
        return data
