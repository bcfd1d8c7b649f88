"""Memory that a node shares with one worker process, so that large frames are copied once and never pass a socket.

The node fills a free slot, and the worker reads it in place. The slot is free again once the worker holds no view of
it, so an adapter may keep a frame for as long as it likes. With no slot free, frames take the socket.
"""

import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from itertools import accumulate
from typing import IO

import numpy as np

from nori_bus.wire.codec import Frame

SLOTS = 4
SLOT_BYTES = 2**25  # only what has been used takes memory
_SMALLEST_BYTES = 2**15
_ALIGNMENT_BYTES = 64
_FIRST_SLOT_AT = 4096  # before it, a byte for each slot says whether it is taken
_SIZE_BYTES = _FIRST_SLOT_AT + SLOTS * SLOT_BYTES


def new_file() -> IO[bytes]:
    """It has no name, so nothing is left of it however the processes end."""
    file = os.fdopen(os.memfd_create("nori-bus-frames"), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(_SIZE_BYTES)
    return file


class FrameSlots:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE_BYTES)

    def put(self, frames: Sequence[Frame]) -> int | None:
        """At the node. The slot, or None if these are to take the socket."""
        *starts, end = _starts(list(map(len, frames)))
        if not _SMALLEST_BYTES <= end <= SLOT_BYTES or (slot := self._memory.find(b"\0", 0, SLOTS)) < 0:
            return None
        self._memory[slot], view = 1, self._view(slot)
        for start, frame in zip(starts, frames, strict=True):
            view[start : start + len(frame)] = np.frombuffer(frame, np.uint8)  # numpy copies without the GIL
        return slot

    def take(self, slot: int, sizes: Sequence[int]) -> list[Frame]:
        """At the worker."""
        weakref.finalize(view := self._view(slot), self._memory.__setitem__, slot, 0)
        whole = view.data.toreadonly()
        return [whole[start : start + size] for start, size in zip(_starts(sizes), sizes, strict=False)]

    def _view(self, slot: int) -> "np.ndarray[tuple[int], np.dtype[np.uint8]]":
        return np.frombuffer(self._memory, np.uint8, SLOT_BYTES, _FIRST_SLOT_AT + slot * SLOT_BYTES)


def _starts(sizes: Sequence[int]) -> list[int]:
    """Of each frame, and then the end."""
    return list(accumulate((size + -size % _ALIGNMENT_BYTES for size in sizes), initial=0))
