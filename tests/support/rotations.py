"""Each form of a rotation, written and read by SciPy: an observer that shares no code with ours."""

import numpy as np
from scipy.spatial.transform import Rotation

from nori_bus.wire.actions import ActionSpace


def _two_rows(matrix):
    return matrix[..., :2, :].reshape(*matrix.shape[:-2], 6)


def _from_two_rows(values):
    first, second = np.asarray(values)[..., :3], np.asarray(values)[..., 3:]
    return Rotation.from_matrix(np.stack([first, second, np.cross(first, second)], -2))


def _euler(rotation, degrees=False):
    return rotation.as_euler("xyz", degrees=degrees, suppress_warnings=True)


WRITE = {
    "vector": Rotation.as_rotvec,
    "quaternion": lambda rotation: rotation.as_quat(canonical=True),
    "euler": _euler,
    "euler_degrees": lambda rotation: _euler(rotation, degrees=True),
    "6d": lambda rotation: _two_rows(rotation.inv().as_matrix()),
    "6d_rows": lambda rotation: _two_rows(rotation.as_matrix()),
}
READ = {
    "vector": Rotation.from_rotvec,
    "quaternion": Rotation.from_quat,
    "euler": lambda values: Rotation.from_euler("xyz", values),
    "euler_degrees": lambda values: Rotation.from_euler("xyz", values, degrees=True),
    "6d": lambda values: _from_two_rows(values).inv(),
    "6d_rows": _from_two_rows,
}


def names_of(form):
    return tuple("abcdef"[: len(WRITE[form](Rotation.identity()))])


def space_of(form, kind=None):
    return ActionSpace(names_of(form), kind, {"+".join(names_of(form)): form})
