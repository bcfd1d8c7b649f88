"""Bus messages into a recording, which goes on in a new file when one is large or long enough."""

import glob
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from nori_bus.recording import format, units
from nori_bus.recording.container_writer import ContainerWriter, in_the_way
from nori_bus.wire.messages import Message


@dataclass(frozen=True)
class Splitting:
    size_bytes: float = math.inf
    duration_s: float = math.inf


NEVER = Splitting()


class RecordingWriter:
    """Takes messages whose `captured_s` is Unix time. Each file can be read without the others."""

    def __init__(
        self,
        path: Path,
        *,
        with_images: bool = True,
        splitting: Splitting = NEVER,
        notes: Mapping[str, str] = {},
        imported_from: str = "",
    ) -> None:
        check_free(path, splitting)
        self.paths: list[Path] = []
        self.messages = 0
        self._with_images = with_images
        self._splitting = splitting
        self._notes = {"images": "kept" if with_images else "left out", **notes}
        if imported_from:
            self._notes[format.IMPORTED_NOTE] = imported_from
        self._closed_bytes = 0
        self._started_s: float | None = None
        self._as_joints = {format.DROPS_TOPIC: False}  # by topic: its first message chooses its schema
        self._file = self._start(path)

    @property
    def size_bytes(self) -> int:
        return self._closed_bytes + self._file.size_bytes

    def write(self, message: Message) -> None:
        as_joints = self._as_joints.setdefault(message.topic, format.is_joint_map(message.data))
        if not (packets := format.encode(message, with_images=self._with_images, as_joints=as_joints)):
            return
        if self._is_full(message.captured_s, sum(len(packet.data) for packet in packets)):
            self._file.close()
            self._closed_bytes += self._file.size_bytes
            parts = (_part(self.paths[0], f"{number:04}") for number in count(len(self.paths) + 1))
            self._file, self._started_s = self._start(next(part for part in parts if not part.exists())), None
        self._started_s = message.captured_s if self._started_s is None else self._started_s
        for packet in packets:
            self._file.add(packet)
        if news := self._units.learn(message):
            self._file.add_metadata(units.METADATA_NAME, news)
        self.messages += message.topic != format.DROPS_TOPIC

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _is_full(self, time_s: float, more_bytes: int) -> bool:
        return self._started_s is not None and (
            self._file.size_bytes + more_bytes > self._splitting.size_bytes
            or time_s - self._started_s >= self._splitting.duration_s
        )

    def _start(self, path: Path) -> ContainerWriter:
        file = ContainerWriter(path, format.PROFILE)
        self.paths.append(path)
        self._units = units.Units()
        file.add_metadata(format.METADATA_NAME, {**self._notes, "part": str(len(self.paths))})
        file.flush()
        return file


def check_free(path: Path, splitting: Splitting = NEVER) -> None:
    """Refuse a name that is taken, or whose parts would mix with those of an earlier recording."""
    if os.path.lexists(path):
        raise in_the_way(path)
    if splitting != NEVER:
        for part in path.parent.glob(_part(Path(glob.escape(path.name)), "[0-9]" * 4).name):
            raise in_the_way(part)


def _part(first: Path, number: str) -> Path:
    return first.with_name(f"{first.stem}_{number}{first.suffix}")  # _ sorts after the first file's dot
