"""The ways to write a rotation, each to and from a unit quaternion (x, y, z, w). Values are on an array's last axis.

What is no rotation at all, such as a quaternion of zeros, becomes NaN.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_TINY = 1e-9
_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def length(values: Values) -> Values:
    lengths: Values = np.sqrt((values * values).sum(-1, keepdims=True))
    return lengths


def compose(second: Values, first: Values) -> Values:
    """`first`, then `second`, both about the fixed axes."""
    (x, y, z, w), (i, j, k, s) = second.T, first.T
    parts = (
        (w * i + x * s) + (y * k - z * j),
        (w * j + y * s) + (z * i - x * k),
        (w * k + z * s) + (x * j - y * i),
        w * s - x * i - y * j - z * k,
    )
    return np.array(parts).T


def inverse(quaternion: Values) -> Values:
    return quaternion * _CONJUGATE


def from_vector(vector: Values) -> Values:
    angle = length(vector)
    return np.concatenate([vector * np.sinc(angle / math.tau) / 2, np.cos(angle / 2)], -1)


def to_vector(quaternion: Values) -> Values:
    """Of half a turn at most, which makes it the shortest way."""
    axis, w = quaternion[..., :3], quaternion[..., 3:]
    sine = np.maximum(length(axis), _TINY)
    vector: Values = axis * np.copysign(2 * np.arctan2(sine, np.abs(w)) / sine, w)
    return vector


def from_matrix(matrix: Values) -> Values:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(matrix, (-2, -1), (0, 1))
    multiples = np.array(  # each row is a multiple of the quaternion, and the longest has the least rounding
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    ).T
    return _unit(np.take_along_axis(multiples, length(multiples).argmax(-2, keepdims=True), -2)[..., 0, :])


def to_matrix(quaternion: Values) -> Values:
    x, y, z, w = quaternion.T
    rows = [
        [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
    ]
    return 2 * np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def _unit(values: Values) -> Values:
    lengths = length(values)
    return values / np.where(lengths > _TINY, lengths, np.nan)


def _from_euler(angles: Values) -> Values:
    roll, pitch, yaw = (from_vector(angles * axis) for axis in np.eye(3))
    return compose(yaw, compose(pitch, roll))


def _to_euler(quaternion: Values) -> Values:
    """By half the sum and half the difference of yaw and roll, which stays exact where pitch is a right angle."""
    x, y, z, w = quaternion.T
    half_sum, half_difference = np.arctan2(z + x, w - y), np.arctan2(z - x, w + y)
    pitch = 2 * np.arctan2(np.hypot(w + y, z - x), np.hypot(w - y, z + x)) - math.pi / 2
    angles: Values = np.array([half_sum - half_difference, pitch, half_sum + half_difference]).T
    return (angles + math.pi) % math.tau - math.pi


def _from_6d(values: Values) -> Values:
    first, second = _unit(values[..., :3]), values[..., 3:]
    second = _unit(second - first * (first * second).sum(-1, keepdims=True))
    return from_matrix(np.stack([first, second, np.cross(first, second)], -1))


def _to_6d(quaternion: Values) -> Values:
    matrix = to_matrix(quaternion)
    return np.concatenate([matrix[..., 0], matrix[..., 1]], -1)


class Form(NamedTuple):
    width: int
    turn: float  # a whole turn, in the unit in which its angles and speeds are given
    read: Callable[[Values], Values] = _unit  # to a quaternion; one angle needs none
    write: Callable[[Values], Values] = _unit


FORMS = {
    "radians": Form(1, math.tau),
    "degrees": Form(1, 360.0),
    "vector": Form(3, math.tau, from_vector, to_vector),
    "quaternion": Form(4, math.tau),
    "euler": Form(3, math.tau, _from_euler, _to_euler),
    "euler_degrees": Form(3, 360.0, lambda angles: _from_euler(np.radians(angles)), lambda q: np.degrees(_to_euler(q))),
    "6d": Form(6, math.tau, _from_6d, _to_6d),
    "6d_rows": Form(6, math.tau, lambda values: inverse(_from_6d(values)), lambda q: _to_6d(inverse(q))),
}
