"""An arm's end effector: its pose as state, and a chunk of poses as joint targets. The names are LeRobot's."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from nori_bus.errors import BusError, printable
from nori_bus.wire import rotations
from nori_bus.wire.actions import ActionSpace, Values

POSITION = ("ee.x", "ee.y", "ee.z")  # metres
ORIENTATION = ("ee.wx", "ee.wy", "ee.wz")  # a rotation vector
GRIPPER = "ee.gripper_pos"
POSE = ActionSpace((*POSITION, *ORIENTATION), rotations={"+".join(ORIENTATION): "vector"})

# How far the pose that the joints give may be from the one asked for. An arm of five joints cannot take every one.
REACH_TOLERANCE = np.repeat([0.02, 0.5], 3)
# A solver that is sent further at once may turn the elbow over.
_LONGEST_LEG = np.repeat([0.03, 0.3], 3)
_MOST_LEGS = 32
_LONGEST_CALL_S = 0.25


class Kinematics(Protocol):
    """Positions are those of `joints`, in the robot's units. A pose is a 4x4 matrix, in metres.

    Several threads call it, one call at a time, so the driver's own methods must not use it. A call may take 0.25 s.
    """

    joints: tuple[str, ...]  # those that move the end effector
    gripper: str | None  # the joint that `ee.gripper_pos` stands for

    def forward(self, positions: Values) -> Values: ...

    def inverse(self, start: Values, pose: Values, *, with_orientation: bool) -> Values:
        """The positions near `start` that come closest to the pose."""


class SharedKinematics:
    """The tick reads the pose while another thread solves a chunk. A solver has state, so they take turns."""

    def __init__(self, kinematics: Kinematics) -> None:
        self.joints, self.gripper, self._kinematics = kinematics.joints, kinematics.gripper, kinematics
        self._in_use, self._next_in_line = threading.Lock(), threading.Lock()

    def forward(self, positions: Values) -> Values:
        with self._turn():
            return np.array(self._kinematics.forward(positions))

    def inverse(self, start: Values, pose: Values, *, with_orientation: bool) -> Values:
        with self._turn():
            return np.array(self._kinematics.inverse(start, pose, with_orientation=with_orientation))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """With one lock, the solver would take it again before the tick woke."""
        with self._next_in_line:
            if not self._in_use.acquire(timeout=_LONGEST_CALL_S):
                raise BusError("bad_output", f"the driver's kinematics have not returned in {_LONGEST_CALL_S:g} s")
        try:
            yield
        finally:
            self._in_use.release()


@contextmanager
def _blamed() -> Iterator[None]:
    """It is the driver's code, and must not end the control loop."""
    try:
        yield
    except BusError:
        raise
    except Exception as error:
        raise BusError("bad_output", printable(f"the driver's kinematics failed: {error!r}")) from error


def pose_state(kinematics: Kinematics, state: Mapping[str, float]) -> dict[str, float]:
    pose = poses_of(kinematics, np.array([[state[joint] for joint in kinematics.joints]]))[0]
    gripper = {GRIPPER: state[kinematics.gripper]} if kinematics.gripper else {}
    return dict(zip(POSE.names, pose.tolist(), strict=True)) | gripper


def poses_of(kinematics: Kinematics, rows: Values) -> Values:
    if not np.isfinite(rows).all():  # a solver may raise, or keep the NaN
        return np.full((len(rows), len(POSE.names)), math.nan)
    with _blamed():
        return np.array([_pose(kinematics.forward(row)) for row in rows])


@_blamed()
def solve(kinematics: Kinematics, start: Values, poses: Values, *, with_orientation: bool) -> Values:
    """Joint positions for each pose, each found from the last. The caller checks them by `poses_of`."""
    befores = np.vstack([poses_of(kinematics, start[np.newaxis]), poses[:-1]])
    legs = np.ceil((POSE.distance(befores, poses) / _LONGEST_LEG).max(axis=1)).astype(int)
    rows, legs_left = [start], _MOST_LEGS
    for before, pose, count in zip(befores, poses, legs, strict=True):
        count, positions = max(1, min(count, legs_left)), rows[-1]
        legs_left -= count - 1
        for leg in range(1, count):
            on_the_way = _matrix(POSE.at([before, pose], leg / count))
            positions = kinematics.inverse(positions, on_the_way, with_orientation=with_orientation)
        rows.append(kinematics.inverse(positions, _matrix(pose), with_orientation=with_orientation))
    return np.array(rows[1:])


def _pose(matrix: Values) -> list[float]:
    return [*matrix[:3, 3], *rotations.to_vector(rotations.from_matrix(matrix[:3, :3].tolist()))]


def _matrix(pose: Values) -> Values:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotations.to_matrix(rotations.from_vector(pose[3:].tolist())), pose[:3]
    return matrix
