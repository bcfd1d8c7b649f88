"""MCAP files, read record by record, with no idea of what the messages mean.

Reading goes from the front and needs no index. Whatever the bytes, it gives the messages that are whole and
notes what is not. The library's readers raise on a torn file, and pass a half-written message on as if whole.
"""

import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from nori_bus.errors import BusError, needs_extra, printable
from nori_bus.recording.refusals import refusal

with needs_extra("record"):
    import lz4.frame  # type: ignore[import-untyped]
    import zstandard
    from mcap import records
    from mcap.data_stream import ReadDataStream
    from mcap.exceptions import McapError
    from mcap.opcode import Opcode
    from mcap.reader import SeekingReader
    from mcap.summary import Summary
    from mcap.writer import MCAP0_MAGIC

MAX_RECORD_BYTES = 2**29  # twice the bus's largest message
_RECORD_HEAD = struct.Struct("<BQ")
_UNREADABLE = (McapError, struct.error, ValueError, RuntimeError, EOFError, zstandard.ZstdError)

RecordT = TypeVar("RecordT")


class Schema(NamedTuple):
    name: str
    encoding: str
    data: bytes


class Channel(NamedTuple):
    topic: str
    encoding: str
    schema: Schema | None
    metadata: tuple[tuple[str, str], ...]


class Packet(NamedTuple):
    """One MCAP message."""

    channel: Channel
    sequence: int
    time_ns: int
    data: bytes


class Container:
    """A file to read. `faults` and `metadata` fill as `packets` is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = printable(str(path))
        self.metadata: dict[str, dict[str, str]] = {}
        self.read_bytes = 0
        self.unreadable_messages = 0
        self._damaged_bytes = 0
        self._torn_bytes: int | None = None
        self._schemas: dict[int, Schema] = {}
        self._channels: dict[int, Channel] = {}
        with self._open() as file:
            self.size_bytes = os.fstat(file.fileno()).st_size
            self.profile = self._read_header(file).profile

    @property
    def faults(self) -> list[str]:
        """What is missing, in words."""
        faults = []
        if self._torn_bytes is not None:
            lost = f"its last {self._torn_bytes} bytes are unusable, and " if self._torn_bytes else ""
            faults.append(
                f"the file is torn: {lost}it was not closed, so its index and perhaps its last messages are missing"
            )
        if self._damaged_bytes:
            faults.append(f"{self._damaged_bytes} damaged bytes were skipped")
        if self.unreadable_messages:
            faults.append(f"{self.unreadable_messages} messages cannot be read")
        return faults

    def packets(self) -> Iterator[Packet]:
        """In the order in which they were written."""
        self.unreadable_messages, self._damaged_bytes, self._torn_bytes = 0, 0, None
        count = 0
        with self._open() as file:
            self._read_header(file)
            for opcode, body, missing_bytes in _walk(file):
                self.read_bytes = file.tell()
                if opcode == Opcode.FOOTER and not missing_bytes and file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC:
                    return
                if opcode == Opcode.STATISTICS and not self.faults:  # damage can make a chunk pass for another record
                    self.unreadable_messages = max(0, int.from_bytes(body[:8], "little") - count)
                for packet in self._read(opcode, body, missing_bytes):
                    count += 1
                    yield packet
        self._torn_bytes = (self._torn_bytes or 0) + max(0, self.size_bytes - self.read_bytes)

    def times_ns(self) -> tuple[int, int]:
        """Of the first message, and of the latest. A file with no index is read through for that."""
        times_ns = (packet.time_ns for packet in self.packets())
        first_ns = next(times_ns, 0)
        if (summary := self._summary()) and summary.statistics:
            return first_ns, summary.statistics.message_end_time
        return first_ns, max(times_ns, default=first_ns)

    def _summary(self) -> Summary | None:
        with suppress(Exception), self.path.open("rb") as file:  # the end may be damaged in any way
            return SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
        return None

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            if self.path.exists() and not self.path.is_file():
                raise refusal(self.path, "is not a file")
            with self.path.open("rb") as file:
                yield file
        except OSError as error:
            raise BusError("bad_input", f"cannot read {self.name}: {error.strerror}") from None

    def _read_header(self, file: IO[bytes]) -> records.Header:
        if not MCAP0_MAGIC.startswith(file.read(len(MCAP0_MAGIC))):
            raise refusal(self.path, "is not an MCAP file")
        with suppress(*_UNREADABLE, StopIteration):
            opcode, body, missing_bytes = next(_walk(file))
            if opcode == Opcode.HEADER and not missing_bytes:
                self.read_bytes = file.tell()
                header: records.Header = _parse(records.Header.read, body)
                return header
        raise BusError("bad_input", f"{self.name} has no whole MCAP header in its {self.size_bytes} bytes")

    def _read(self, opcode: int, body: bytes, missing_bytes: int) -> Iterator[Packet]:
        try:
            if opcode == Opcode.CHUNK:
                for inner in _walk(io.BytesIO(_contents(body, is_whole=not missing_bytes))):
                    if inner[0] != Opcode.CHUNK:
                        yield from self._read(*inner)
            elif missing_bytes:
                self._torn_bytes = len(body)
            elif packet := self._take(opcode, body):
                yield packet
        except _UNREADABLE:
            if missing_bytes:
                self._torn_bytes = len(body)
            else:
                self._note_damage(len(body))

    def _take(self, opcode: int, body: bytes) -> Packet | None:
        if opcode == Opcode.MESSAGE:
            message = _parse(lambda stream: records.Message.read(stream, len(body)), body)
            if channel := self._channels.get(message.channel_id):
                return Packet(channel, message.sequence, message.log_time, message.data)
            self.unreadable_messages += 1
        elif opcode == Opcode.SCHEMA:
            self._define(_parse(records.Schema.read, body))
        elif opcode == Opcode.CHANNEL:
            self._define(_parse(records.Channel.read, body))
        elif opcode == Opcode.METADATA:
            metadata = _parse(records.Metadata.read, body)
            self.metadata.setdefault(metadata.name, {}).update(metadata.metadata)
        return None

    def _define(self, record: records.Schema | records.Channel) -> None:
        if isinstance(record, records.Schema):
            self._schemas[record.id] = Schema(record.name, record.encoding, record.data)
        else:
            schema, metadata = self._schemas.get(record.schema_id), tuple(record.metadata.items())
            self._channels[record.id] = Channel(record.topic, record.message_encoding, schema, metadata)

    def _note_damage(self, size_bytes: int) -> None:
        """The damage may have taken channels with it, and a file that was closed lists them again at its end."""
        if not self._damaged_bytes and (summary := self._summary()):
            for schema in summary.schemas.values():
                self._define(schema)
            for channel in summary.channels.values():
                self._define(channel)
        self._damaged_bytes += size_bytes


def _walk(stream: IO[bytes]) -> Iterator[tuple[int, bytes, int]]:
    """Each record's opcode, its body, and how many bytes of that are missing. It ends where records do."""
    while len(head := stream.read(_RECORD_HEAD.size)) == _RECORD_HEAD.size:
        opcode, size_bytes = _RECORD_HEAD.unpack(head)
        if not opcode or size_bytes > MAX_RECORD_BYTES:  # a power cut can leave zeros
            return
        body = stream.read(size_bytes)
        yield opcode, body, size_bytes - len(body)


def _parse(read: Callable[[ReadDataStream], RecordT], body: bytes) -> RecordT:
    try:
        return read(ReadDataStream(io.BytesIO(body)))
    except OverflowError as error:
        raise ValueError("a length is absurd") from error


def _contents(body: bytes, is_whole: bool) -> bytes:
    """The records in a chunk, or in as much of it as there is."""
    chunk = _parse(records.Chunk.read, body)
    if chunk.uncompressed_size > MAX_RECORD_BYTES:
        raise ValueError("the chunk is too large")
    if chunk.compression == "zstd":
        data = zstandard.ZstdDecompressor().stream_reader(chunk.data).read(chunk.uncompressed_size)
    elif chunk.compression == "lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(chunk.data, chunk.uncompressed_size)
    else:
        data = chunk.data
    if is_whole and chunk.uncompressed_crc not in (0, zlib.crc32(data)):
        raise ValueError("the checksum is wrong")
    if not data and not is_whole:
        raise ValueError("too little is left to decompress")
    return data
