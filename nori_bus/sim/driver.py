"""The simulated arm behind the driver interface."""

import time
from collections.abc import Callable, Mapping
from typing import Literal

from nori_bus.errors import BusError
from nori_bus.robot.driver import Driver, Reading
from nori_bus.sim.arm import JOINTS, UNITS
from nori_bus.sim.camera import CAMERA
from nori_bus.sim.episode import Episode


class SimDriver(Driver):
    """An episode's time starts at its first command. With `endless`, the first episode never ends."""

    joints = JOINTS
    cameras = (CAMERA,)
    units = UNITS
    is_real = False
    profile = "sim"
    robot_type = "nori_sim"

    clock: Callable[[], float] = time.monotonic
    episode_type = Episode

    def __init__(
        self,
        seed: int = 0,
        target: Literal["still", "drifting"] = "still",
        wrong_target: bool = False,
        endless: bool = False,
    ) -> None:
        if seed < 0:
            raise BusError("bad_setting", f"seed={seed} is not valid: it cannot be negative")
        self._seed, self._is_drifting, self._shows_wrong_target = seed, target == "drifting", wrong_target
        self._is_endless = endless
        self._started_s: float | None = None
        self._next_seed = seed + 1
        self.episode = self._new_episode()

    @property
    def success_s(self) -> float | None:
        return self.episode.success_s(self._elapsed_s())

    def observe(self) -> Reading:
        episode, elapsed_s = self.episode, self._elapsed_s()
        is_over = episode.is_over(elapsed_s) and not self._is_endless
        return Reading(
            state=episode.state(elapsed_s),
            images={CAMERA: episode.image(elapsed_s)},
            success=episode.success_s(elapsed_s) is not None if is_over else None,
        )

    def apply(self, targets: Mapping[str, float]) -> None:
        if self._started_s is None:
            self._started_s = self.clock()
        self.episode.apply(targets, self._elapsed_s())

    def reset(self) -> bool:
        self._seed, self._next_seed, self._started_s = self._next_seed, self._next_seed + 1, None
        self.episode = self._new_episode()
        return True

    def seed_next(self, seed: int) -> bool:
        self._next_seed = seed
        return True

    def _new_episode(self) -> Episode:
        shown_seed = self._seed + 1 if self._shows_wrong_target else None
        return self.episode_type(self._seed, 0.0, drifting=self._is_drifting, shown_seed=shown_seed)

    def _elapsed_s(self) -> float:
        return 0.0 if self._started_s is None else self.clock() - self._started_s
