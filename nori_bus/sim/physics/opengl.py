"""Starting OpenGL with no window, or saying in one line what to install."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from nori_bus.errors import BusError, printable


@contextmanager
def starting_opengl() -> Iterator[Any]:
    """MuJoCo's class of contexts, for the block to make one. On Linux it is EGL's, which needs no display."""
    with suppress(ImportError):  # Triton comes with torch, and crashes the process if it is loaded after Mesa's LLVM
        import_module("triton")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GLFW warns before it fails
            uses_egl = sys.platform == "linux" and not os.environ.get("MUJOCO_GL")
            yield import_module("mujoco.egl" if uses_egl else "mujoco").GLContext
    except Exception as error:  # each backend fails in a way of its own
        raise no_opengl() from error


def no_opengl() -> BusError:
    backend = printable(os.environ.get("MUJOCO_GL", ""))
    remedy = "install your graphics driver"
    if sys.platform == "linux":
        remedy = "on Debian or Ubuntu, run `sudo apt install libegl1 libegl-mesa0 libgl1-mesa-dri`"
    unset = f"unset MUJOCO_GL={backend}, or " if backend else ""
    return BusError("missing_extra", f"MuJoCo's cameras need OpenGL, which did not start: {unset}{remedy}")
