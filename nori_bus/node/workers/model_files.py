"""A local model's files: whether they have changed, whether they are whole, and a copy for when they are overwritten.

All of this waits on a disk, so none of it runs on the node's loop.
"""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import psutil

from nori_bus.errors import BusError
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.workers.cleanup import run_afterward
from nori_bus.policy.identity import MAX_MODEL_FILES, model_files

log = logging.getLogger(__name__)

MAX_COPY_BYTES = 2**30
_ROOM_PER_COPY = 4  # in its own sizes: a copy must not be what fills the disk
_UNFINISHED = (".tmp", ".part", ".partial", ".incomplete")


@dataclass(frozen=True)
class ModelFiles:
    """As they were at one moment."""

    path: Path  # through any link to a folder, so that `checkpoints/last` may move on
    stamps: dict[Path, tuple[int, int, int]]  # each file's size in bytes, inode and time of change

    @classmethod
    def of(cls, settings: PolicySettings) -> "ModelFiles | None":
        """None if the model is no local file or folder."""
        if isinstance(model := settings.adapter_settings.get("model"), str | Path) and model:
            with suppress(OSError, ValueError, RuntimeError):  # not all text can be a path
                if (path := settings.folder / Path(model).expanduser()).exists():
                    return cls.at(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
        return None

    @classmethod
    def at(cls, path: Path) -> "ModelFiles":
        stamps = {}
        with suppress(OSError):
            # What goes with policy.onnx has its name: policy.json, policy.onnx.data.
            files = model_files(path) if path.is_dir() else path.parent.iterdir()
            own = (file for file in files if path.is_dir() or file.name.startswith((path.name, f"{path.stem}.")))
            for file in islice(own, MAX_MODEL_FILES):
                if file.is_file() and file.suffix != ".log" and "tfevents" not in file.name:
                    stat = file.stat()
                    stamps[file] = stat.st_size, stat.st_ino, stat.st_ctime_ns
        return cls(path, stamps)

    def first_changed(self) -> Path | None:
        """Files that have been added since do not count."""
        now = self.at(self.path).stamps
        return next((file for file, stamp in self.stamps.items() if now.get(file) != stamp), None)

    def why_unfinished(self) -> str | None:
        if file := next((file for file in self.stamps if file.suffix in _UNFINISHED), None):
            return f"{file} is named as an unfinished file"
        ours = {os.path.realpath(file) for file in self.stamps}
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):  # only Linux tells the mode
                for opened in process.open_files():
                    if opened.path in ours and getattr(opened, "mode", "r") != "r":
                        return f"process {process.pid} has {opened.path} open for writing"
        return None


class KeptModel:
    """One version's files, so that a restart or a rollback loads what the version first loaded."""

    def __init__(self, files: ModelFiles) -> None:
        self.files = files
        self._copy: IO[bytes] | None = None  # it has no name, so it goes with the node however that ends

    def keep_copy(self) -> None:
        size_bytes = sum(stamp[0] for stamp in self.files.stamps.values())
        try:
            if size_bytes > min(MAX_COPY_BYTES, shutil.disk_usage(tempfile.gettempdir()).free / _ROOM_PER_COPY):
                return
            weakref.finalize(self, (copy := tempfile.TemporaryFile()).close)  # noqa: SIM115
            with ZipFile(copy, "w", strict_timestamps=False) as archive:
                for file in self.files.stamps:
                    archive.write(file, file.relative_to(self.files.path.parent))
            self._copy = None if self.files.first_changed() else copy
        except (OSError, ValueError) as error:
            log.warning("no copy of %s is kept for a rollback: %s", self.files.path, error)

    @contextmanager
    def as_first_loaded(self) -> Iterator[Path]:
        path = self.files.path
        if self._copy and ModelFiles.at(path) != self.files:
            folder = tempfile.mkdtemp(prefix="nori-bus-model-")
            with run_afterward("rm", "-rf", "--", folder):
                with ZipFile(self._copy) as archive:
                    archive.extractall(folder)
                yield Path(folder, path.name)
        elif not self.files.first_changed():
            yield path
        else:
            raise BusError(
                "load_failed",
                f"{path} has changed since this version was loaded, and the node has no copy: put the old files "
                "back, and run `nori-bus policy reload`",
            )
