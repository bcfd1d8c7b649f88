"""glibc's allocator, tuned for a process that takes in and lets go of megabyte frames all day."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**25


_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_frames() -> None:
    """By default each freed frame goes back to the kernel, and the next pays for its pages again."""
    if _libc:
        _libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES // 2)
        _libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def release_freed_memory() -> None:
    """After a flood: one small block that is still in use can pin all the freed ones below it."""
    if _libc:
        _libc.malloc_trim(0)
