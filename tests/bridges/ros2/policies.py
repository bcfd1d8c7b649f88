"""A policy for the driver's tests, which says what it was shown."""

import json
from pathlib import Path

import numpy as np

from nori_bus import Adapter, Meta


class Seeker(Adapter):
    """It heads for `goal`, or with the task `creep` never stops moving. Velocities are as in `goal`."""

    def __init__(
        self,
        log: Path,
        goal: dict[str, float],
        reads: tuple[str, ...] = (),
        cameras: tuple[str, ...] = (),
        depths: tuple[str, ...] = (),
    ):
        self._log, self._goal = log, goal
        self._names = (*(name for name in goal if not name.endswith(".vel")), *reads)
        self.meta = Meta(
            chunk_hz=30, horizon=60, joints=tuple(goal), state_names=self._names, cameras=cameras, depths=depths
        )

    def warm_up(self, observation):
        pass

    def act(self, observation):
        state = dict(zip(self._names, observation.state.tolist(), strict=True))
        corners = {name: pixels[[0, -1], [0, -1]].tolist() for name, pixels in observation.images.items()}
        depths = {name: values[-1, -1].item() for name, values in observation.depths.items()}
        seen = {"task": observation.instruction, "state": state, "corners": corners, "depths": depths}
        with self._log.open("a") as file:
            file.write(json.dumps(seen) + "\n")
        goal, rows = np.array([*self._goal.values()]), np.arange(1, 61)[:, None]
        start = np.array([state.get(name, value) for name, value in self._goal.items()])
        if observation.instruction == "creep":
            return start + np.where([name in state for name in self._goal], rows * 2e-4, 0)
        return start + (goal - start) * np.minimum(rows / 20, 1)
