"""A safetensors file's index, read with neither torch nor its weights."""

import hashlib
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from nori_bus import BusError, printable
from nori_bus.sdk import Floats

_SAMPLE_BYTES = 32_768
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1", "BOOL": "?"}


class _Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    start: int  # in the file
    size_bytes: int


class TensorFile:
    """Opening one refuses a file that is absent, damaged or cut short."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            raise self._refusal("is missing")
        if self._read(0, 8) == b"version ":
            raise self._refusal("is a Git LFS pointer: run `git lfs pull`")
        try:
            with safe_open(path, "numpy") as file:
                tensors = {name: file.get_slice(name) for name in file.offset_keys()}
        except SafetensorError as error:
            raise self._refusal(f"is truncated or damaged ({printable(str(error), 200)}); copy it again") from None
        self.entries: dict[str, _Entry] = {}
        start = path.stat().st_size
        for name, tensor in reversed(tensors.items()):  # the format leaves no gaps, and nothing after the last
            dtype, shape = tensor.get_dtype(), tuple(tensor.get_shape())
            size_bytes = math.prod(shape) * int([*re.findall(r"\d+", dtype), 8][0]) // 8
            start -= size_bytes
            self.entries[name] = _Entry(dtype, shape, start, size_bytes)

    def fingerprint(self) -> bytes:
        """A hash of each tensor's name and both its ends: training changes it, and it takes no time."""
        digest = hashlib.sha256()
        for name, (_, _, start, size_bytes) in sorted(self.entries.items()):
            length = min(size_bytes, _SAMPLE_BYTES)
            digest.update(name.encode() + self._read(start, length) + self._read(start + size_bytes - length, length))
        return digest.digest()

    def arrays(self, names: Iterable[str] | None = None) -> dict[str, Floats]:
        """As float32; every tensor, unless some are named. For small ones, such as normalisation stats."""
        return {name: self._array(name) for name in (self.entries if names is None else names)}

    def _array(self, name: str) -> Floats:
        dtype, shape, start, size_bytes = self.entries[name]
        raw = self._read(start, size_bytes)
        if dtype == "BF16":  # the upper half of a float32; numpy has no such type
            return (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
        if dtype not in _DTYPES:
            raise self._refusal(f"holds {printable(name)} as {dtype}; save it as F32")
        return np.frombuffer(raw, _DTYPES[dtype]).astype(np.float32).reshape(shape)

    def _read(self, start: int, size_bytes: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(size_bytes)

    def _refusal(self, fault: str) -> BusError:
        return BusError("load_failed", f"{printable(str(self._path))} {fault}")
