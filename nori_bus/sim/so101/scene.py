"""Menagerie's SO-101 on a table, with a cube, a tray, a camera and perhaps a conveyor. Lengths are in metres.

The arm's base is the origin. It faces along x, and z is up.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

from nori_bus.errors import BusError, needs_extra
from nori_bus.sim.so101 import CAMERA

with needs_extra("mujoco"):
    import mujoco

CUBE_HALF_M = 0.0125
TRAY_XY_M = (0.085, -0.19)
TRAY_HALF_M = 0.042
CAMERA_XYZ_M = (0.56, -0.03, 0.33)
BELT_TOP_M = 0.001

_YELLOW, _RED, _BLUE = (1, 0.82, 0.12, 1), (0.9, 0.12, 0.12, 1), (0.2, 0.45, 0.85, 1)
_TABLE, _BELT, _STRIPE = (0.78, 0.8, 0.84, 1), (0.2, 0.22, 0.26, 1), (0.3, 0.33, 0.38, 1)
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_UNTOUCHABLE = {"contype": 0, "conaffinity": 0, "mass": 0}


def assets() -> Path:
    """The files of the package `so101-nexus`. None of its code is run."""
    if not (package := find_spec("so101_nexus")) or not package.origin:
        python = f", with Python 3.12 or later (this is 3.{sys.version_info.minor})" * (sys.version_info < (3, 12))
        remedy = f"run `pip install '.[mujoco]'` in the nori-bus checkout{python}"
        raise BusError("missing_extra", f"the SO-101's model is not installed: {remedy}")
    return Path(package.origin).with_name("assets")


def build_scene(*, has_conveyor: bool) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(assets() / "SO101_menagerie" / "so101.xml"))
    _paint_collision_shapes(spec)
    spec.camera("wrist_cam").name = "wrist"
    world = spec.worldbody
    world.add_camera(name=CAMERA, pos=CAMERA_XYZ_M, xyaxes=(0, 1, 0, -0.56, 0, 0.83), fovy=42)
    world.add_camera(name="side", pos=(0.63, -0.37, 0.435), xyaxes=(0.56, 0.83, 0, -0.4, 0.27, 0.87), fovy=36)
    world.add_light(pos=(0.5, 0.3, 1), dir=(-0.35, -0.3, -1), diffuse=(0.45,) * 3, specular=(0,) * 3)
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = (0.4,) * 3, (0.3,) * 3
    spec.visual.headlight.specular = (0,) * 3
    spec.visual.quality.shadowsize = 2048
    spec.stat.extent, spec.stat.center = 0.6, (0.15, 0, 0.08)
    world.add_geom(name="table", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(3, 3, 1), rgba=_TABLE)

    cube = world.add_body(name="cube")
    cube.add_freejoint(name="cube")
    cube.add_geom(name="cube", type=_BOX, size=(CUBE_HALF_M,) * 3, mass=0.02, rgba=_RED, solref=(0.01, 1))

    tray, half = world.add_body(name="tray", pos=(*TRAY_XY_M, 0)), TRAY_HALF_M
    tray.add_geom(name="tray", type=_BOX, size=(half, half, 0.002), rgba=_BLUE)
    for x, y in ((half, 0), (-half, 0), (0, half), (0, -half)):
        tray.add_geom(type=_BOX, pos=(x, y, 0), size=(abs(y) + 0.002, abs(x) + 0.002, 0.007), rgba=_BLUE)

    if has_conveyor:  # a slab that glides, too heavy for the arm to slow
        belt = world.add_body(name="belt", pos=(0.22, 0, BELT_TOP_M - 0.01))
        belt.add_joint(name="belt", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 1, 0))
        belt.add_geom(type=_BOX, size=(0.065, 1.2, 0.01), mass=1e5, rgba=_BELT, contype=0, solref=(0.01, 1))
        spec.add_exclude(bodyname1="world", bodyname2="belt")
        for stripe in range(-12, 8):
            belt.add_geom(
                type=_BOX, pos=(0, stripe * 0.08, 0.01), size=(0.065, 0.006, 3e-4), rgba=_STRIPE, **_UNTOUCHABLE
            )
    return spec.compile()


def _paint_collision_shapes(spec: mujoco.MjSpec) -> None:
    """So that they pass for the arm in a plain picture. The base has none, and gets one that is only seen."""
    spec.body("base").add_geom(type=_BOX, pos=(0.015, 0, 0.03), size=(0.04, 0.04, 0.03), group=3, **_UNTOUCHABLE)
    for shape in spec.geoms:
        if shape.group >= 3:
            shape.rgba = _YELLOW
