"""A slow move to a pose, straight through joint space."""

import numpy as np

from nori_bus.robot.control.limits import Limits, Values
from nori_bus.robot.control.source import ActionSource, Targets
from nori_bus.robot.control.tick import Tick


class PoseSource(ActionSource):
    def __init__(self, pose: Values, limits: Limits) -> None:
        self.pose = np.where(limits.is_delta, np.nan, limits.inside(pose))  # NaN holds a joint

    def targets(self, tick: Tick, command: Values, elapsed_s: float) -> Targets:
        return Targets(self.pose, True, "returning")
