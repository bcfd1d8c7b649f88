"""A rosbag2: a folder of storage files with a metadata.yaml, or one such file alone."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath

import msgspec
import yaml

from nori_bridges.ros2.bags.storage import Stored, read_file
from nori_bus import BusError, printable
from nori_bus.sdk import read_text

_METADATA = "metadata.yaml"
_MAX_METADATA_BYTES = 2**24
_STORAGE_FILE = re.compile(r"[^.].*\.(mcap|db3)(\.zstd)?", re.IGNORECASE)  # macOS leaves a ._NAME beside each


class _Named(msgspec.Struct):
    name: str


class _Count(msgspec.Struct):
    topic_metadata: _Named
    message_count: int


class _Information(msgspec.Struct):
    relative_file_paths: list[str]
    topics_with_message_count: list[_Count] = []


class _Metadata(msgspec.Struct):
    rosbag2_bagfile_information: _Information


class Bag:
    def __init__(self, path: Path, scratch: Path) -> None:
        """`scratch` is a folder with room for one unpacked file."""
        self.name, self._scratch = printable(str(path)), scratch
        self.counts: Counter[str] | None = None  # by topic, as its metadata.yaml has them
        self._faults: dict[str, None] = {}
        if not path.exists():
            raise BusError("bad_input", f"there is no {self.name}")
        path = path.parent if path.name == _METADATA else path
        self.files = self._files_of(path) if path.is_dir() else [path]
        if not self.files or not all(file.is_file() for file in self.files):
            inner = next(path.glob(f"*/{_METADATA}"), None) if path.is_dir() else None
            hint = printable(f"; import one bag at a time, such as {inner.parent}") if inner else ""
            raise BusError("bad_input", f"{self.name} is not a ROS 2 bag: it has no .mcap or .db3 file{hint}")

    @property
    def faults(self) -> list[str]:
        """What is missing, once the bag has been read."""
        return list(self._faults)

    def messages(self, on_progress: Callable[[float], None]) -> Iterator[Stored]:
        sizes = [max(1, file.stat().st_size) for file in self.files]
        total_bytes, done_bytes = sum(sizes), 0

        def on_file_progress(part: float) -> None:
            on_progress((done_bytes + part * size_bytes) / total_bytes)

        for file, size_bytes in zip(self.files, sizes, strict=True):
            faults: list[str] = []
            yield from read_file(file, self._scratch, faults, on_file_progress)
            self._faults |= dict.fromkeys(f"{printable(file.name)}: {fault}" for fault in faults)
            done_bytes += size_bytes

    def _files_of(self, folder: Path) -> list[Path]:
        # Of a file and its archive, the file: the recorder was killed while it compressed.
        found = sorted((file for file in folder.iterdir() if _STORAGE_FILE.fullmatch(file.name)), reverse=True)
        by_name = {file.name.removesuffix(".zstd"): file for file in found}
        in_order = sorted(by_name, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        if (information := self._information(folder / _METADATA)) is None:
            return [by_name[name] for name in in_order]
        self.counts = Counter()
        for count in information.topics_with_message_count:
            self.counts["/" + count.topic_metadata.name.removeprefix("/")] += count.message_count
        # Only the name counts: older bags put their folder before it, and no path may lead out of this one.
        listed = dict.fromkeys(
            PureWindowsPath(name).name.removesuffix(".zstd") for name in information.relative_file_paths
        )
        if not listed.keys() & by_name.keys():  # they were renamed
            return [by_name[name] for name in in_order]
        for name in sorted(listed.keys() ^ by_name.keys()):
            problem = "is missing" if name in listed else f"was left out, since {_METADATA} does not list it"
            self._faults[f"{printable(name)} {problem}"] = None
        return [by_name[name] for name in listed if name in by_name]

    def _information(self, path: Path) -> _Information | None:
        try:
            fields = yaml.load(read_text(path, _MAX_METADATA_BYTES), yaml.BaseLoader)
            return msgspec.convert(fields, _Metadata, strict=False).rosbag2_bagfile_information
        except FileNotFoundError:
            problem = "is missing, as when a recorder is killed"
        except (OSError, ValueError, RecursionError, yaml.YAMLError, msgspec.ValidationError):
            problem = "cannot be read"
        self._faults[f"{_METADATA} {problem}, so its counts were not checked"] = None
        return None
