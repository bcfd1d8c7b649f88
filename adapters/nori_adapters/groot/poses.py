"""End-effector poses: a position, then a rotation vector or the first two rows of a rotation matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation  # type: ignore[import-untyped]

from nori_bus import BusError
from nori_bus.sdk import Floats

_ROTVEC_WIDTH = 6


def absolute(relative: Floats, anchor: Floats) -> Floats:
    return _poses(_matrices(anchor) @ _matrices(relative), relative.shape[-1])


def relative(absolute: Floats, anchor: Floats) -> Floats:
    return _poses(np.linalg.inv(_matrices(anchor)) @ _matrices(absolute), absolute.shape[-1])


def _matrices(poses: Floats) -> NDArray[Any]:
    matrices = np.tile(np.eye(4), (*poses.shape[:-1], 1, 1))
    matrices[..., :3, 3] = poses[..., :3]
    turn = poses[..., 3:].astype(float)
    if poses.shape[-1] == _ROTVEC_WIDTH:
        matrices[..., :3, :3] = Rotation.from_rotvec(turn.reshape(-1, 3)).as_matrix().reshape(*turn.shape, 3)
    else:
        first = _unit(turn[..., :3])
        third = _unit(np.cross(first, turn[..., 3:]))
        matrices[..., :3, :3] = np.stack([first, np.cross(third, first), third], axis=-2)
    return matrices


def _poses(matrices: NDArray[Any], width: int) -> Floats:
    turn = matrices[..., :2, :3]
    if width == _ROTVEC_WIDTH:
        turn = Rotation.from_matrix(matrices[..., :3, :3].reshape(-1, 3, 3)).as_rotvec()
    return np.concatenate([matrices[..., :3, 3], turn.reshape(*matrices.shape[:-2], -1)], axis=-1).astype(np.float32)


def _unit(vectors: NDArray[Any]) -> NDArray[Any]:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if not lengths.all():
        raise BusError("bad_input", "an end effector's last 6 values are no rotation: send 1,0,0,0,1,0 for none")
    return np.asarray(vectors / lengths)
