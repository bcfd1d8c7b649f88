"""Pictures and depth of a snapshot, with no window. A `Renderer` belongs to the thread that made it."""

import copy
import re

import mujoco
import numpy as np

from nori_bus.sim.physics.opengl import starting_opengl
from nori_bus.sim.physics.world import SNAPSHOT, Snapshot
from nori_bus.wire.depth import Millimetres
from nori_bus.wire.images import Pixels
from nori_bus.wire.limits import MAX_NAME_CHARS

_MAX_SHAPES = 10_000
_MAX_MM = np.iinfo(np.uint16).max


class Renderer:
    """`is_plain` draws collision shapes, with no shadows, reflections or multisampling: a hundredth of the work."""

    def __init__(self, model: mujoco.MjModel, height: int, width: int, *, is_plain: bool) -> None:
        self._model = model = copy.copy(model)  # its settings are changed, and a viewer may be using them
        self._data = mujoco.MjData(model)
        self._view, self._options = mujoco.MjrRect(0, 0, width, height), mujoco.MjvOption()
        self._scene = mujoco.MjvScene(model, model.ngeom + _MAX_SHAPES)
        self._options.sitegroup[:] = 0  # markers, which no real camera sees
        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        if is_plain:
            model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
            for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
                self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
            show_collision_shapes(model, self._options)
        with starting_opengl() as context_type:
            self._opengl = context_type(width, height)
            self._opengl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # the more precise of the two

    def picture(self, snapshot: Snapshot, camera: str) -> Pixels:
        """RGB."""
        model, data, lens = self._model, self._data, mujoco.MjvCamera()
        lens.type, lens.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_names(model).index(camera)
        mujoco.mj_setState(model, data, snapshot, SNAPSHOT)
        mujoco.mj_fwdKinematics(model, data)
        mujoco.mjv_updateScene(model, data, self._options, None, lens, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        self._opengl.make_current()
        mujoco.mjr_render(self._view, self._scene, self._context)
        pixels = np.empty((self._view.height, self._view.width, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, self._view, self._context)
        return pixels[::-1].copy()

    def depth(self) -> Millimetres:
        """Of the last picture, along the camera's axis. Where there is nothing, or nothing within 65 m, it is 0."""
        closeness = np.empty((self._view.height, self._view.width), np.float32)
        mujoco.mjr_readPixels(None, closeness, self._view, self._context)
        lens, closeness = self._scene.camera[0], closeness[::-1]
        near_m, far_m = lens.frustum_near, lens.frustum_far
        spread_m = closeness.astype(np.float64) * (far_m - near_m)
        depth_mm = np.rint(1e3 * (far_m - spread_m if lens.orthographic else near_m * far_m / (near_m + spread_m)))
        return np.where((closeness > 0) & (depth_mm <= _MAX_MM), depth_mm, 0).astype(np.uint16)

    def close(self) -> None:
        self._opengl.make_current()
        self._context.free()
        self._opengl.free()


def show_collision_shapes(model: mujoco.MjModel, options: mujoco.MjvOption) -> None:
    """In place of the fine meshes, if the model keeps the two apart as Menagerie does: in groups 3 and 4, and 2."""
    if 3 in model.geom_group:
        options.geomgroup[2:5] = 0, 1, 1


def camera_names(model: mujoco.MjModel) -> list[str]:
    """As topics can have them: `left/wrist` becomes `left_wrist`."""
    names = [re.sub(r"^[.-]|[^\w.-]", "_", model.camera(at).name, flags=re.ASCII) for at in range(model.ncam)]
    names = [name[:MAX_NAME_CHARS] for name in names]
    return [name if name and name not in names[:at] else f"camera{at}" for at, name in enumerate(names)]
