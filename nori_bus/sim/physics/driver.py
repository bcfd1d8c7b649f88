"""`--driver mujoco`: a MuJoCo world behind the driver interface."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from nori_bus.errors import BusError, listing
from nori_bus.robot.driver import Driver, Reading
from nori_bus.robot.lockstep import LockstepClock
from nori_bus.sim import so101
from nori_bus.sim.physics.cameras import SimulatedCameras
from nori_bus.sim.physics.viewer import Viewer
from nori_bus.sim.physics.world import World, load_model
from nori_bus.sim.so101.task import PickAndPlace

_FRAME_SIZE = (240, 320)
_MAX_SIDE_PX = 4096
_LONGEST_STEP_S = 0.25  # a world that cannot keep up falls behind the clock, or each step would be longer than the last


class MujocoDriver(Driver):
    """`model` is an MJCF file, or `so101` for the pick-and-place task. An episode starts at its first command."""

    is_real = False

    def __init__(
        self,
        model: str = "so101",
        lockstep: bool = False,
        viewer: bool = False,
        cameras: tuple[str, ...] | None = None,
        depth: tuple[str, ...] = (),
        width: int | None = None,
        height: int | None = None,
        plain: bool | None = None,
        units: Literal["radians", "degrees"] | None = None,
        keyframe: str | None = None,
        seed: int | None = None,
        conveyor: bool = False,
        wrong_cube: bool = False,
        time_limit_s: float | None = None,
    ) -> None:
        is_task = model.lower() == "so101"
        of_task = {"seed": seed, "conveyor": conveyor or None, "wrong_cube": wrong_cube or None}
        of_file = {"keyframe": keyframe, "units=radians": units == "radians" or None}
        if unused := [name for name, value in (of_file if is_task else of_task).items() if value is not None]:
            whose = "an MJCF file" if is_task else "model=so101"
            raise BusError("bad_setting", f"{listing(unused)} can be set only for {whose}")
        if seed is not None and seed < 0:
            raise BusError("bad_setting", f"seed={seed} is not valid: it cannot be negative")
        if time_limit_s is not None and not time_limit_s > 0:
            raise BusError("bad_setting", f"time_limit_s={time_limit_s:g} is not valid: it must be above 0")
        self._size = _frame_size(height, width, so101.FRAME_SIZE if is_task else _FRAME_SIZE)
        self._camera_names, self._depth_names = (so101.CAMERA,) if cameras is None and is_task else cameras, depth
        self._is_plain, self._has_viewer = is_task if plain is None else plain, viewer
        self._time_limit_s = time_limit_s
        self._next_seed = seed or 0
        self._stepped_s: float | None = None  # on the clock; None until the episode's first command
        self._is_new_scene = True
        self._opened = ExitStack()
        self.clock: Callable[[], float] = LockstepClock() if lockstep else time.monotonic
        self._is_lockstep = lockstep

        self._build: Callable[[], World]
        if is_task:
            self.units, self.profile, self.robot_type = "degrees", "so101", "so_follower"
            self._build = lambda: PickAndPlace(has_conveyor=conveyor, shows_wrong_cube=wrong_cube)
        else:
            path = Path(model).expanduser()
            self.units, self.robot_type = units or "radians", path.stem
            self._build = lambda: World(load_model(path), in_degrees=units == "degrees", keyframe=keyframe)

    @property
    def success_s(self) -> float | None:
        return self.world.time_s if self.world.success else None

    def connect(self) -> None:
        self.world = world = self._build()
        world.time_limit_s = self._time_limit_s or world.time_limit_s
        self.joints = tuple(world.servos)
        self.velocity_joints = tuple(joint for joint, servo in world.servos.items() if servo.is_velocity)
        self.reset()
        cameras = SimulatedCameras(world, self._camera_names, self._depth_names, self._size, is_plain=self._is_plain)
        self._cameras, self.cameras = self._opened.enter_context(closing(cameras)), cameras.names
        self._viewer = None
        if self._has_viewer:
            self._viewer = self._opened.enter_context(closing(Viewer(world, is_plain=self._is_plain)))

    def observe(self) -> Reading:
        now_s = self._catch_up()
        if self._viewer:
            self._viewer.update()
        # A policy must never be shown the last episode's scene.
        waits, self._is_new_scene = self._is_lockstep or self._is_new_scene, False
        frames = self._cameras.draw_now(now_s) if waits else self._cameras.newest(now_s)
        return Reading(
            state=self.world.state(),
            images=frames.images,
            depths=frames.depths,
            captured_s=dict.fromkeys(frames.images, frames.captured_s),
            success=self.world.success,
        )

    def apply(self, targets: Mapping[str, float]) -> Mapping[str, float]:
        self._stepped_s = self._catch_up()
        return self.world.command(targets)

    def reset(self) -> bool:
        self.world.reset(self._next_seed)
        self._next_seed += 1
        self._stepped_s, self._is_new_scene = None, True
        return True

    def seed_next(self, seed: int) -> bool:
        self._next_seed = seed
        return self.world.has_seeds

    def close(self, *, release_torque: bool) -> None:
        self._opened.close()

    def _catch_up(self) -> float:
        now_s = self.clock()
        if self._stepped_s is not None and now_s > self._stepped_s:
            duration_s, self._stepped_s = now_s - self._stepped_s, now_s
            self.world.step(duration_s if self._is_lockstep else min(duration_s, _LONGEST_STEP_S))
        return now_s


def _frame_size(height: int | None, width: int | None, usual: tuple[int, int]) -> tuple[int, int]:
    """One side alone keeps the usual shape."""
    if width is None:
        width = usual[1] if height is None else round(height * usual[1] / usual[0])
    height = round(width * usual[0] / usual[1]) if height is None else height
    if not (1 <= height <= _MAX_SIDE_PX and 1 <= width <= _MAX_SIDE_PX):
        raise BusError("bad_setting", f"width and height must be from 1 to {_MAX_SIDE_PX}, not {width} and {height}")
    return height, width
