"""Declarations, and rotation arithmetic beside SciPy's."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from nori_bus import BusError
from nori_bus.wire.actions import ActionSpace, read_kinds
from tests.support.rotations import READ, WRITE, space_of


@pytest.mark.parametrize(
    ("given", "kinds"),
    [
        (None, "absolute absolute absolute"),
        ("delta", "delta delta delta"),
        (" Delta , gripper:absolute,", "delta delta absolute"),
        ("x:delta,base:velocity", "delta velocity absolute"),
        ({"x.pos": "delta", "gripper": "DELTA"}, "delta absolute delta"),
        (["delta", "velocity", "absolute"], "delta velocity absolute"),
        (["delta"], "delta delta delta"),
    ],
)
def test_kinds_are_read_as_people_write_them(given, kinds):
    assert ActionSpace(["x", "base", "gripper.pos"], read_kinds(given)).kinds == tuple(kinds.split())


@pytest.mark.parametrize(
    ("kinds", "rotations", "problem"),
    [
        ("relative", None, "relative is not one of absolute, delta, velocity"),
        ("z:delta", None, "it names z, and an action has a, b, c"),
        ("a:delta,a:absolute", None, "twice"),
        ("a:delta,a.pos:absolute", None, "twice"),
        (7, None, "7 is not one of"),
        (None, "a+b:vector", r"as in a\+b\+c:vector"),
        (None, "radians", "must name its values"),
        (None, "a:radians,a+b+c:euler", "names a twice"),
        ("a:delta", "a+b+c:euler", "all absolute or all delta"),
        ("velocity", "a:radians", "not velocity"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused(kinds, rotations, problem):
    with pytest.raises(BusError, match=problem):
        ActionSpace(["a", "b", "c"], kinds, rotations)


@pytest.mark.parametrize("form", WRITE)
def test_arithmetic_on_rotations_agrees_with_scipy(form):
    space, deltas, write, read = space_of(form), space_of(form, "delta"), WRITE[form], READ[form]
    locked = Rotation.from_euler("xyz", [[0.3, np.pi / 2, -1], [2, -np.pi / 2, 1], [np.pi, 0, 0], [0, 0, 0]])
    ones, others = Rotation.concatenate([locked, Rotation.random(26, 1)]), Rotation.random(30, 2)
    unit = 180 / np.pi if form == "euler_degrees" else 1

    def is_same(values, rotation):
        return np.all((read(values) * rotation.inv()).magnitude() < 1e-7)

    assert np.allclose(space.distance(write(ones), write(others)).T, (others * ones.inv()).magnitude() * unit)
    reached, sums = others[0], deltas.added_up(write(others[0]), write(ones))
    for one, other, total in zip(ones, others, sums, strict=True):
        slerp, start, end = Slerp([0, 1], Rotation.concatenate([one, other])), write(one), write(other)
        assert is_same(space.at([start, end], 0), one)
        assert is_same(space.at([start, end], 0.3), slerp(0.3))
        assert is_same(space.toward(start, end, space.distance(start, end) / 4), slerp(0.25))
        assert is_same(space.between(write(slerp(0.6)), start, end), slerp(0.6))
        assert is_same(deltas.as_deltas(start, end), other * one.inv())
        assert is_same(total, reached := one * reached)
        assert not space.way(start, start).any()


def test_an_angle_crosses_its_seam():
    space = ActionSpace(["x", "yaw"], rotations="yaw:degrees")
    assert space.distance([170, 170], [-170, -170]).tolist() == [340, 20]
    assert space.at([[170, 170], [-170, -170]], 0.25).tolist() == [85, 175]
