"""MuJoCo's own window on a world. Dragging a body with Ctrl held pushes it."""

import sys
import time
import warnings

from nori_bus.errors import BusError, printable
from nori_bus.sim.physics.rendering import show_collision_shapes
from nori_bus.sim.physics.world import World

_CLOSES_WITHIN_S = 5.0


class Viewer:
    def __init__(self, world: World, *, is_plain: bool) -> None:
        try:
            import glfw
            import mujoco.viewer

            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if sys.platform != "darwin" and not glfw.init():  # `launch_passive` would wait for ever
                    raise RuntimeError("there is no display")
            self._window = mujoco.viewer.launch_passive(
                world.model, world.data, show_left_ui=False, show_right_ui=False
            )
        except (ImportError, RuntimeError) as error:
            raise BusError("unsupported", printable(f"the viewer cannot open: {error}")) from None
        if is_plain:
            with self._window.lock():
                show_collision_shapes(world.model, self._window.opt)

    def update(self) -> None:
        """A window that its user has closed stays closed, and the run goes on."""
        self._window.sync()

    def close(self) -> None:
        self._window.close()
        # Its thread must let go of the window before Python ends GLFW, or the process crashes on its way out.
        deadline_s = time.monotonic() + _CLOSES_WITHIN_S
        while self._window.m is not None and time.monotonic() < deadline_s:
            time.sleep(0.01)
