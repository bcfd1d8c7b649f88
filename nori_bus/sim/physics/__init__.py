"""MuJoCo as a robot. docs/simulator.md is the guide. Importing this says what is missing, if MuJoCo cannot start."""

from nori_bus.errors import needs_extra
from nori_bus.sim.physics.opengl import no_opengl

try:
    with needs_extra("mujoco"):
        import mujoco  # noqa: F401
except (AttributeError, ImportError, OSError, RuntimeError) as error:  # it loads the backend that MUJOCO_GL names
    raise no_opengl() from error
