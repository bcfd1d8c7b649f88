"""A MuJoCo model that takes targets by name and steps. It has no clock and no bus, and draws nothing."""

import math
from collections.abc import Mapping
from pathlib import Path

import mujoco
import numpy as np
from numpy.typing import NDArray

from nori_bus.errors import BusError, printable, suggestion
from nori_bus.sim.physics.actuators import find_servos

Snapshot = NDArray[np.float64]
SNAPSHOT = mujoco.mjtState.mjSTATE_QPOS | mujoco.mjtState.mjSTATE_MOCAP_POS | mujoco.mjtState.mjSTATE_MOCAP_QUAT


class World:
    """A task is a subclass, with its own `_arrange` and `_has_succeeded`."""

    has_seeds = False
    time_limit_s = math.inf  # an episode that has not succeeded by then has failed

    def __init__(self, model: mujoco.MjModel, *, in_degrees: bool = False, keyframe: str | None = None) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.servos = find_servos(model, in_degrees=in_degrees)
        self.success: bool | None = None  # None while the episode runs
        self.time_s = 0.0  # of the episode
        keyframes = [model.key(index).name for index in range(model.nkey)]
        if keyframe is not None and keyframe not in keyframes:
            problem = f"the model has no keyframe {printable(keyframe)}; {suggestion(keyframe, keyframes)}"
            raise BusError("bad_setting", problem)
        start = "home" if keyframe is None else keyframe
        self._keyframe = keyframes.index(start) if start in keyframes else 0
        self._steps = 0

    def reset(self, seed: int = 0) -> None:
        """Start an episode, with each servo told to stay where it is."""
        mujoco.mj_resetDataKeyframe(self.model, self.data, self._keyframe)  # with no keyframe, a plain reset
        self._arrange(seed)
        mujoco.mj_forward(self.model, self.data)
        for servo in self.servos.values():
            servo.command(self.data, 0.0 if servo.is_velocity else servo.read(self.data))
        self.success, self.time_s, self._steps = None, 0.0, 0

    def state(self) -> dict[str, float]:
        return {joint: servo.read(self.data) for joint, servo in self.servos.items()}

    def command(self, targets: Mapping[str, float]) -> dict[str, float]:
        """What was really set, within each actuator's range."""
        return {joint: self.servos[joint].command(self.data, target) for joint, target in targets.items()}

    def step(self, duration_s: float) -> None:
        """What is less than one of the model's time steps is carried over to the next call."""
        self.time_s += duration_s
        if (steps := round(self.time_s / self.model.opt.timestep) - self._steps) > 0:
            self._steps += steps
            mujoco.mj_step(self.model, self.data, steps)
            mujoco.mj_forward(self.model, self.data)  # a step leaves lengths and contacts as they were before it
        if self.data.warning.number[mujoco.mjtWarning.mjWARN_BADQACC]:
            raise BusError("bad_input", "the simulation became unstable: try a smaller timestep, or lower gains")
        if self.success is None:
            self.success = True if self._has_succeeded() else False if self.time_s >= self.time_limit_s else None

    def snapshot(self) -> Snapshot:
        """All that a camera needs, to draw this moment later."""
        snapshot = np.empty(mujoco.mj_stateSize(self.model, SNAPSHOT))
        mujoco.mj_getState(self.model, self.data, snapshot, SNAPSHOT)
        return snapshot

    def _arrange(self, seed: int) -> None:
        """Put things where this episode has them."""

    def _has_succeeded(self) -> bool:
        """Asked after each step, until the episode ends."""
        return False


def load_model(path: Path) -> mujoco.MjModel:
    if not path.is_file():
        raise BusError("bad_setting", printable(f"there is no file {path}: give an MJCF file, or model=so101"))
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise BusError("bad_setting", printable(f"MuJoCo cannot load {path}: {cause}")) from None
