"""The robot's guard, with no robot: what it would make of each new chunk."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nori_bus.robot.config.binding import Arm, Binding, Body
from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import load_profile
from nori_bus.robot.control.limits import Limits, Verdict
from nori_bus.wire.arrays import Floats
from nori_bus.wire.meta import Meta


class OfflineGuard:
    def __init__(self, profile: str | Path, calibration: str | Path | None, meta: Meta, joints: Sequence[str]) -> None:
        self.clamped = self.rejected = 0  # chunks
        loaded = load_profile(profile)
        self._limits = Limits.of(loaded, joints)
        body = Body(joints=joints, state_names=[*loaded.joints, *meta.state_names], units=loaded.units)
        arm = Arm(calibration=None if calibration is None else load_calibration(Path(calibration)))
        self._binding = Binding(replace(meta, joints=tuple(joints), state_dim=0, state_names=()), body, arm)

    def check(self, actions: Floats) -> Verdict:
        assert self._binding.meta.chunk_hz  # the binding refuses a policy without one
        verdict = self._limits.check(self._binding.to_robot(actions), self._binding.meta.chunk_hz)
        self.rejected += verdict.actions is None
        self.clamped += verdict.actions is not None and bool(verdict.violations)
        return verdict
