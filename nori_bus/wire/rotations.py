"""The ways to write a rotation, each to and from a unit quaternion (x, y, z, w).

It works on plain floats, which for one rotation is many times quicker than numpy: a control tick needs dozens of
conversions. What is no rotation at all, such as a quaternion of zeros, becomes NaN.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

Numbers = Sequence[float]
Matrix = Sequence[Numbers]  # rows

_TINY = 1e-9


def compose(second: Numbers, first: Numbers) -> Numbers:
    """`first`, then `second`, both about the fixed axes."""
    (x, y, z, w), (i, j, k, s) = second, first
    return (
        (w * i + x * s) + (y * k - z * j),
        (w * j + y * s) + (z * i - x * k),
        (w * k + z * s) + (x * j - y * i),
        w * s - x * i - y * j - z * k,
    )


def inverse(quaternion: Numbers) -> Numbers:
    x, y, z, w = quaternion
    return -x, -y, -z, w


def from_vector(vector: Numbers) -> Numbers:
    angle = math.hypot(*vector)
    return *_scaled(vector, math.sin(angle / 2) / angle if angle > _TINY else 0.5), math.cos(angle / 2)


def to_vector(quaternion: Numbers) -> Numbers:
    """Of half a turn at most, which makes it the shortest way."""
    *axis, w = quaternion
    sine = max(math.hypot(*axis), _TINY)
    return _scaled(axis, math.copysign(2 * math.atan2(sine, abs(w)) / sine, w))


def from_matrix(matrix: Matrix) -> Numbers:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix
    multiples = (  # of the quaternion; the longest has the least rounding
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    return _unit(max(multiples, key=lambda multiple: math.hypot(*multiple)))


def to_matrix(quaternion: Numbers) -> Matrix:
    x, y, z, w = quaternion
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )


def _scaled(values: Numbers, factor: float) -> Numbers:
    return [value * factor for value in values]


def _unit(values: Numbers) -> Numbers:
    length = math.hypot(*values)
    return _scaled(values, 1 / length if length > _TINY else math.nan)


def _from_euler(angles: Numbers) -> Numbers:
    roll, pitch, yaw = angles
    return compose(from_vector((0, 0, yaw)), compose(from_vector((0, pitch, 0)), from_vector((roll, 0, 0))))


def _to_euler(quaternion: Numbers) -> Numbers:
    """By half the sum and half the difference of yaw and roll, which stays exact where pitch is a right angle."""
    x, y, z, w = quaternion
    half_sum, half_difference = math.atan2(z + x, w - y), math.atan2(z - x, w + y)
    pitch = 2 * math.atan2(math.hypot(w + y, z - x), math.hypot(w - y, z + x)) - math.pi / 2
    return [
        math.remainder(angle, math.tau) for angle in (half_sum - half_difference, pitch, half_sum + half_difference)
    ]


def _from_two_rows(values: Numbers) -> Numbers:
    a, b, c = first = _unit(values[:3])
    along = a * values[3] + b * values[4] + c * values[5]
    d, e, f = second = _unit([value - along * part for value, part in zip(values[3:], first, strict=True)])
    return from_matrix((first, second, (b * f - c * e, c * d - a * f, a * e - b * d)))


def _to_two_rows(quaternion: Numbers) -> Numbers:
    first, second, _ = to_matrix(quaternion)
    return *first, *second


class Form(NamedTuple):
    width: int
    read: Callable[[Numbers], Numbers] = _unit  # to a quaternion; one angle needs none
    write: Callable[[Numbers], Numbers] = _unit
    turn: float = math.tau  # a whole turn, in the unit of its angles and speeds
    angle_ranges: tuple[float, ...] = ()  # if each value is an angle: how wide a range it takes
    largest: float = 1.0  # otherwise: how far from zero a value can be

    def way(self, start: Numbers, end: Numbers) -> Numbers:
        """A rotation vector, padded with zeros to this form's width."""
        vector = to_vector(compose(self.read(end), inverse(self.read(start))))
        return *_scaled(vector, self.turn / math.tau), *[0.0] * (self.width - 3)

    def moved(self, start: Numbers, way: Numbers) -> Numbers:
        return self.write(compose(from_vector(_scaled(way[:3], math.tau / self.turn)), self.read(start)))


FORMS = {
    "radians": Form(1, angle_ranges=(math.tau,)),
    "degrees": Form(1, turn=360.0, angle_ranges=(360,)),
    "vector": Form(3, from_vector, to_vector, largest=math.pi),
    "quaternion": Form(4),
    "euler": Form(3, _from_euler, _to_euler, angle_ranges=(math.tau, math.pi, math.tau)),
    "euler_degrees": Form(
        3,
        lambda angles: _from_euler([*map(math.radians, angles)]),
        lambda quaternion: [*map(math.degrees, _to_euler(quaternion))],
        turn=360.0,
        angle_ranges=(360, 180, 360),
    ),
    "6d": Form(6, lambda values: inverse(_from_two_rows(values)), lambda quaternion: _to_two_rows(inverse(quaternion))),
    "6d_rows": Form(6, _from_two_rows, _to_two_rows),
}


def convert_rotation(values: Numbers, form: str, to_form: str) -> Numbers:
    """Between two forms of three or more values, named as in `Meta.rotations`."""
    return FORMS[to_form].write(FORMS[form].read(values))
