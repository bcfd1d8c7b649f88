"""Tests that draw with MuJoCo are skipped, with the remedy, on a machine that has no OpenGL."""

import subprocess
import sys
from functools import cache

import pytest

_PROBE = """
import mujoco
from nori_bus import BusError
from nori_bus.sim.physics.rendering import Renderer
try:
    Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8, is_plain=True).close()
except BusError as error:
    print(error)
"""

needs_opengl = pytest.mark.usefixtures("opengl")


@cache
def why_no_opengl():
    return subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, check=True).stdout.strip()
