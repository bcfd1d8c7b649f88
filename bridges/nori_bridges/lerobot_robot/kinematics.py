"""LeRobot's own kinematics of a URDF, in the shape of a driver's `kinematics`. Its joints are in degrees."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nori_bridges.lerobot_robot.flags import refusing
from nori_bus import BusError, printable
from nori_bus.sdk import listing, short_joint_name

Values = NDArray[np.float64]


class UrdfKinematics:
    def __init__(self, urdf: Path, frame: str, robot_joints: Sequence[str]) -> None:
        from lerobot.model import kinematics

        if kinematics.placo is None:
            raise BusError("bad_setting", "urdf= needs LeRobot's kinematics: pip install 'lerobot[kinematics]'")
        if not urdf.is_file():
            raise BusError("bad_setting", f"there is no URDF file {printable(str(urdf))}")
        with refusing(f"LeRobot could not read {urdf}, with ee_frame={frame}"):
            self._solver = solver = kinematics.RobotKinematics(str(urdf), frame)

        zeros = np.zeros(len(solver.joint_names))
        at_zero, nudges = self.forward(zeros), np.eye(len(zeros))
        moves_it = [not np.allclose(self.forward(nudge), at_zero) for nudge in nudges]
        solver.joint_names = [name for name, moves in zip(solver.joint_names, moves_it, strict=True) if moves]
        spelled = {short_joint_name(name): name for name in robot_joints}
        if not solver.joint_names or not set(solver.joint_names) <= spelled.keys():
            moved = f"the URDF moves {printable(frame)} by {listing(solver.joint_names)}"
            raise BusError("bad_setting", f"{moved}, and the robot has {listing(robot_joints)}")
        self.joints = tuple(spelled[name] for name in solver.joint_names)
        self.gripper = spelled.get("gripper")

    def forward(self, positions: Values) -> Values:
        return np.array(self._solver.forward_kinematics(positions))

    def inverse(self, start: Values, pose: Values, *, with_orientation: bool) -> Values:
        self.forward(start)  # the solver's first step goes by the last forward pass
        weights = {} if with_orientation else {"orientation_weight": 0.0}
        try:
            return np.array(self._solver.inverse_kinematics(start, pose, **weights))
        except RuntimeError:  # it found no solution, which the caller's check will say
            return start
