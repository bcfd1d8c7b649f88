"""The pick-and-place task, in LeRobot's names and units: degrees, and a gripper from 0 (shut) to 100."""

import math
from dataclasses import replace

import numpy as np

from nori_bus.sim.physics.world import Snapshot, World
from nori_bus.sim.so101.scene import BELT_TOP_M, CUBE_HALF_M, TRAY_HALF_M, TRAY_XY_M, build_scene

START_DEG = (0.0, -40.0, 15.0, 85.0, 90.0, 10.0)
START_SPREAD_DEG = 5.0
BELT_M_PER_S = 0.03
CUBE_X_M = (0.18, 0.26)
CUBE_Y_M = {False: (-0.11, 0.11), True: (-0.13, -0.01)}  # by whether there is a conveyor

_CUBE_YAW_DEG = 15.0
_LIFTED_M = 0.03
_RESTS_FOR_S = 0.3


class PickAndPlace(World):
    """Success: the cube was lifted 3 cm, and has lain in the tray, untouched by the arm, for 0.3 s.

    With `shows_wrong_cube`, cameras see the next seed's cube in place of the real one.
    """

    has_seeds = True
    time_limit_s = 10.0

    def __init__(self, seed: int = 0, *, has_conveyor: bool = False, shows_wrong_cube: bool = False) -> None:
        super().__init__(build_scene(has_conveyor=has_conveyor), in_degrees=True)
        self.has_conveyor, self._shows_wrong_cube = has_conveyor, shows_wrong_cube
        shut, wide = self.model.joint("gripper").range
        gripper = replace(self.servos["gripper"], scale=100 / (wide - shut), offset=-100 * shut / (wide - shut))
        self.servos = {f"{name}.pos": servo for name, servo in (self.servos | {"gripper": gripper}).items()}
        self._cube_at = int(self.model.joint("cube").qposadr[0])
        self.reset(seed)

    @property
    def cube_m(self) -> Snapshot:
        """Its centre. Writing to it moves the cube."""
        centre: Snapshot = self.data.qpos[self._cube_at : self._cube_at + 3]
        return centre

    def place_arm(self, pose: Snapshot) -> None:
        """At once, with no physics."""
        self.data.qpos[:6] = [(value - s.offset) / s.scale for value, s in zip(pose, self.servos.values(), strict=True)]

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        if self._shows_wrong_cube:
            snapshot[self._cube_at : self._cube_at + 7] = self._cube_pose(self._seed + 1)
            snapshot[self._cube_at + 1] += self.has_conveyor * BELT_M_PER_S * self.time_s
        return snapshot

    def _arrange(self, seed: int) -> None:
        self._seed, self.was_lifted, self._unsettled_s = seed, False, 0.0
        self.place_arm(START_DEG + np.random.default_rng([seed, 1]).uniform(-1, 1, 6) * START_SPREAD_DEG)
        self.data.joint("cube").qpos = self._cube_pose(seed)
        if self.has_conveyor:
            self.data.joint("belt").qvel = self.data.joint("cube").qvel[1] = BELT_M_PER_S

    def _has_succeeded(self) -> bool:
        self.was_lifted |= bool(self.cube_m[2] > CUBE_HALF_M + _LIFTED_M)
        if not (self.was_lifted and self._lies_in_tray()):
            self._unsettled_s = self.time_s
        return self.time_s - self._unsettled_s >= _RESTS_FOR_S - 1e-6

    def _cube_pose(self, seed: int) -> list[float]:
        random = np.random.default_rng(seed)
        x, y = random.uniform(*CUBE_X_M), random.uniform(*CUBE_Y_M[self.has_conveyor])
        yaw = math.radians(random.uniform(-_CUBE_YAW_DEG, _CUBE_YAW_DEG))
        return [x, y, CUBE_HALF_M + self.has_conveyor * BELT_TOP_M, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)]

    def _lies_in_tray(self) -> bool:
        if np.abs(self.cube_m[:2] - TRAY_XY_M).max() > TRAY_HALF_M:
            return False
        bodies, cube = self.model.geom_bodyid[self.data.contact.geom], self.model.body("cube").id
        return set(bodies[(bodies == cube).any(axis=1)].flat) == {cube, self.model.body("tray").id}
