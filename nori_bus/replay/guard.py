"""The robot's guard, with no robot: what it would make of each new chunk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from nori_bus.robot.config.binding import Arm, Binding, Body
from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import load_profile
from nori_bus.robot.control.limits import Limits, Verdict, named
from nori_bus.robot.sources.translation import translate
from nori_bus.wire.actions import ActionSpace
from nori_bus.wire.arrays import Floats
from nori_bus.wire.meta import Meta


class OfflineGuard:
    def __init__(self, profile: str | Path, calibration: str | Path | None, meta: Meta, joints: Sequence[str]) -> None:
        self.clamped = self.rejected = 0  # chunks
        loaded = load_profile(profile)
        meta = replace(meta, joints=tuple(joints), state_dim=0)
        # The robot is taken to take what the policy gives, and to have no kinematics.
        self._limits = Limits.of(loaded, space := ActionSpace.of(meta))
        body = Body(space=space, state_names=[*loaded.joints, *meta.state_names], units=loaded.units)
        arm = Arm(calibration=None if calibration is None else load_calibration(Path(calibration)))
        self._binding = Binding(replace(meta, state_names=()), body, arm)

    def check(self, actions: Floats, state: Mapping[str, float]) -> Verdict:
        """`state` is the policy's, by short names."""
        joints = self._limits.joints
        positions = named(joints, self._binding.to_robot(np.array([state.get(joint, np.nan) for joint in joints])))
        measured = {joint: position for joint, position in positions.items() if joint in state}
        verdict = translate(actions, measured, self._binding, self._limits).verdict
        self.rejected += verdict.actions is None
        self.clamped += verdict.actions is not None and bool(verdict.violations)
        return verdict
