"""One storage file of a bag, MCAP or sqlite, as a stream of messages. A torn one gives all that is whole."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from nori_bus import BusError, printable
from nori_bus.sdk import needs_extra
from nori_bus.sdk.limits import MAX_FRAME_BYTES
from nori_bus.sdk.recordings import Container

with needs_extra("record"):
    import zstandard

_ZSTD, _MCAP, _SQLITE, _ROS_1 = b"\x28\xb5\x2f\xfd", b"\x89MCAP", b"SQLite format 3\0", b"#ROSBAG"
_SPARE_DISK_BYTES = 2**28
_BLOCK_BYTES = 2**20


class Stored(NamedTuple):
    topic: str
    type_name: str
    logged_s: float
    data: bytes  # it may be compressed: see `payload`


def payload(message: Stored) -> bytes:
    if not message.data.startswith(_ZSTD):  # CDR starts with a zero
        return message.data
    try:
        with zstandard.ZstdDecompressor().stream_reader(message.data) as reader:
            data = b"".join(_blocks(reader, MAX_FRAME_BYTES))
    except zstandard.ZstdError as error:
        raise BusError("bad_input", f"it cannot be decompressed: {error}") from None
    if len(data) > MAX_FRAME_BYTES:
        raise BusError("too_large", f"it unpacks to over {MAX_FRAME_BYTES} bytes")
    return data


def read_file(path: Path, scratch: Path, faults: list[str], on_progress: Callable[[float], None]) -> Iterator[Stored]:
    """In the order of writing. What is missing is added to `faults`. A compressed file is unpacked in `scratch`."""
    try:
        with ExitStack() as stack:
            if _start(path).startswith(_ZSTD):
                path = stack.enter_context(_unpacked(path, scratch))
            if (start := _start(path)).startswith(_MCAP):
                yield from _of_mcap(path, faults, on_progress)
            elif start.startswith(_SQLITE):
                yield from _of_sqlite(path, faults, on_progress)
            elif start.startswith(_ROS_1):
                faults.append("it is a ROS 1 bag: convert it first, with `rosbags-convert` of the package rosbags")
            else:
                faults.append("it is neither MCAP nor sqlite" if start else "it is empty")
    except OSError as error:
        faults.append(f"it cannot be read: {error.strerror}")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_SQLITE))


def _blocks(reader: IO[bytes], max_bytes: float) -> Iterator[bytes]:
    while max_bytes >= 0 and (block := reader.read(_BLOCK_BYTES)):
        max_bytes -= len(block)
        yield block


@contextmanager
def _unpacked(path: Path, scratch: Path) -> Iterator[Path]:
    """Of a damaged archive, as much as can be unpacked: the file's own reader then finds it torn."""
    room_bytes = shutil.disk_usage(scratch).free - _SPARE_DISK_BYTES
    with tempfile.TemporaryDirectory(prefix=".nori-bus-", dir=scratch) as folder:
        plain = Path(folder, "unpacked")
        with path.open("rb") as packed, plain.open("wb") as file, suppress(zstandard.ZstdError):
            reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            file.writelines(_blocks(reader, room_bytes))
        if plain.stat().st_size > room_bytes:
            raise BusError("too_large", printable(f"there is no room to unpack {path} in {scratch}"))
        yield plain


def _type_name(given: object) -> str:
    """Some writers leave out the `msg` in sensor_msgs/msg/Image."""
    parts = str(given).split("/")
    return f"{parts[0]}/msg/{parts[1]}" if len(parts) == 2 else str(given)


def _topic(given: object) -> str:
    return "/" + str(given).removeprefix("/")


def _of_mcap(path: Path, faults: list[str], on_progress: Callable[[float], None]) -> Iterator[Stored]:
    try:
        container = Container(path)
    except BusError:
        faults.append("the file is torn: it has no whole header")
        return
    if container.profile.startswith("x-nori-bus"):
        raise BusError("bad_input", f"{container.name} is a recording already")
    for channel, _, time_ns, data in container.packets():
        on_progress(container.read_bytes / container.size_bytes)
        type_name = _type_name(channel.schema.name if channel.schema else "")
        type_name += "" if channel.encoding == "cdr" else f" in {channel.encoding}"
        yield Stored(_topic(channel.topic), type_name, time_ns / 1e9, data)
    faults += container.faults


def _of_sqlite(path: Path, faults: list[str], on_progress: Callable[[float], None]) -> Iterator[Stored]:
    # A killed recorder leaves its last messages in a write-ahead log. Without one, nothing is written beside the file.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    size_bytes, read_bytes, last_id, is_torn = path.stat().st_size, 0, -1, False
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # or a file that is shorter than it says is refused whole
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if not tables >= {"topics", "messages"}:
                faults.append("it is an sqlite file, but has no tables `topics` and `messages`")
                return
            topics = {id_: (_topic(name), _type_name(kind)) for id_, name, kind in database.execute(_TOPICS)}
            # A row at a time: a cursor reads ahead, and so would lose the last whole row to a torn one.
            while row := database.execute(_NEXT_MESSAGE, (last_id,)).fetchone():
                last_id, topic_id, time_ns, data = row
                if topic_id in topics and isinstance(time_ns, int) and isinstance(data, bytes):
                    read_bytes += len(data)
                    on_progress(min(1.0, read_bytes / size_bytes))
                    yield Stored(*topics[topic_id], time_ns / 1e9, data)
                else:
                    is_torn = True
    except sqlite3.Error as error:
        faults.append(f"the file is torn or damaged: {printable(str(error))}")
    else:
        faults += ["the file is damaged: some of its rows are no messages"] * is_torn


_TOPICS = "SELECT id, name, type FROM topics"
_NEXT_MESSAGE = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
