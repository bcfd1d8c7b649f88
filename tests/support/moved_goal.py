"""The simulated arm after its goal was moved to one spot that the camera does not show, and a person who knows it.

The shipped policy goes on reaching for what it sees, and so fails. Time passes only as the arm is driven, so that a
busy machine changes no outcome.
"""

import numpy as np

from nori_bus import Teleoperator
from nori_bus.sim.arm import JOINTS, pose_for
from nori_bus.sim.driver import SimDriver
from nori_bus.sim.episode import Episode
from nori_bus.sim.scene import Target

GOAL_M = np.array([0.36, 0.1])
_STEP_DEG = 2.5


def towards_goal(pose):
    gap = pose_for(GOAL_M) - [pose[joint] for joint in JOINTS]
    step = gap * _STEP_DEG / max(np.abs(gap).max(), _STEP_DEG)
    return {joint: pose[joint] + float(change) for joint, change in zip(JOINTS, step, strict=True)}


class MovedGoal(Episode):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._target = Target(GOAL_M)

    def _distance_m(self, pose_deg, elapsed_s):
        return super()._distance_m(pose_deg, elapsed_s) / 3  # a goal so wide that a minute's training can hit it


class Arm(SimDriver):
    episode_type = MovedGoal
    resets = moves = holds = 0  # the moves of this episode, and the holds since the last
    sent = None

    def clock(self):
        return self.moves / 45  # an episode lasts 6 s of ticks, time enough for a slow start

    def apply(self, targets):
        super().apply(targets)
        self.sent, self.moves, self.holds = dict(targets), self.moves + 1, 0

    def hold(self, targets):
        self.holds += 1

    def reset(self):
        self.resets, self.moves = self.resets + 1, 0
        return super().reset()


class Corrector(Teleoperator):
    """It lets the first episode fail. In each later one it pauses after half a second, waits, and takes over."""

    joints = JOINTS

    def connect(self, driver):
        self._arm, self._presses = driver, {}

    def is_pressed(self, robot):
        arm = self._arm
        presses = self._presses.get(arm.resets, 0)
        is_due = arm.resets > 0 and (arm.moves >= 15, arm.holds >= 30, False)[presses]
        self._presses[arm.resets] = presses + is_due
        return is_due

    def read(self, robot):
        return towards_goal(self._arm.sent)
