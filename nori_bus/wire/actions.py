"""What the values of an action mean, and arithmetic that takes each rotation by the shortest way.

Policies and drivers declare it alike, in two maps. docs/actions.md is the guide.

    action_kinds = {"*": "delta", "gripper": "absolute"}
    rotations = {"yaw": "radians", "wx+wy+wz": "vector"}
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nori_bus.errors import BusError, listing, printable
from nori_bus.wire.matching import short_joint_name
from nori_bus.wire.meta import Meta
from nori_bus.wire.rotations import FORMS, Form, Numbers, compose, from_vector

Values = NDArray[np.float64]

PLURALS = {"absolute": "positions", "delta": "deltas", "velocity": "velocities"}  # of each kind
OTHERS = "*"  # in `action_kinds`: every value that is not named


def read_kinds(given: object, count: int | None = None) -> dict[str, str]:
    """From `delta`, `x:delta,base:velocity`, `delta,gripper:absolute`, a map, or a kind for each of `count` values."""
    kinds = given.strip(", ").split(",") if isinstance(given, str) else given
    if isinstance(kinds, list | tuple) and len(kinds) > 1 and not any(":" in str(kind) for kind in kinds):
        if count not in (None, len(kinds)):
            raise _invalid("action_kinds", f"it lists {len(kinds)} kinds, and an action has {count} values")
        given = {str(column): kind for column, kind in enumerate(kinds)}
    return _pairs("action_kinds", given, tuple(PLURALS))


def read_rotations(given: object) -> dict[str, str]:
    """From `yaw:radians,wx+wy+wz:vector`, or a map."""
    rotations = _pairs("rotations", given, tuple(FORMS))
    for names, form in rotations.items():
        if names == OTHERS or len(names.split("+")) != FORMS[form].width:
            example = "+".join("abcdef"[: FORMS[form].width])
            raise _invalid("rotations", f"{printable(names)}:{form} must name its values, as in {example}:{form}")
    return rotations


class Rotation(NamedTuple):
    form_name: str
    columns: list[int]

    @property
    def form(self) -> Form:
        return FORMS[self.form_name]

    def by_row(self, operation: Callable[[Numbers, Numbers], Numbers], one: Values, other: Values) -> ArrayLike:
        """On its own columns."""
        one, other = one[..., self.columns], other[..., self.columns]
        if one.ndim == other.ndim == 1:
            return operation(_floats(one), _floats(other))
        rows = zip(*np.broadcast_arrays(one, other), strict=True)
        return np.reshape([operation(_floats(a), _floats(b)) for a, b in rows], (-1, len(self.columns)))


class ActionSpace:
    """Methods take one row, or an array of rows.

    A *way* leads from one row to another. It is their difference, but that a rotation of several values is a rotation
    vector in its first three columns. A *size* is a way's absolute value, with a rotation's angle in all its columns.
    """

    def __init__(self, names: Sequence[str], action_kinds: object = None, rotations: object = None) -> None:
        self.names = tuple(names)
        kinds = read_kinds(action_kinds, len(names))
        others = kinds.pop(OTHERS, None)
        by_column = {self._column("action_kinds", name): kind for name, kind in kinds.items()}
        if len(by_column) != len(kinds):
            raise _invalid("action_kinds", f"a value is named twice in {listing(kinds)}")
        self.declared = tuple(by_column.get(column, others) for column in range(len(names)))  # None: nobody said
        self.kinds = tuple(kind or "absolute" for kind in self.declared)
        self.is_delta = np.array([kind == "delta" for kind in self.kinds], bool)
        self.rotations = [
            Rotation(form, [self._column("rotations", name) for name in group.split("+")])
            for group, form in read_rotations(rotations).items()
        ]
        self._check_rotations()
        self.angles = [rotation for rotation in self.rotations if len(rotation.columns) == 1]
        self.groups = [rotation for rotation in self.rotations if len(rotation.columns) > 1]

    @classmethod
    def of(cls, meta: Meta) -> "ActionSpace":
        """A policy that does not name its joints declares them by column, from 0."""
        return cls(meta.joints or [str(column) for column in range(meta.dof)], meta.action_kinds, meta.rotations)

    def select(self, columns: Sequence[int]) -> "ActionSpace":
        """A rotation is kept only if all of its values are."""
        names, (kinds, rotations) = [self.names[column] for column in columns], self.declarations.values()
        kinds = {name: kind for name, kind in kinds.items() if name in names}
        whole = {group: form for group, form in rotations.items() if set(group.split("+")) <= set(names)}
        return ActionSpace(names, kinds, whole)

    @cached_property
    def declarations(self) -> dict[str, dict[str, str]]:
        """The constructor's two maps, with every name spelled out."""
        return {
            "action_kinds": {name: kind for name, kind in zip(self.names, self.declared, strict=True) if kind},
            "rotations": {self.name(rotation): rotation.form_name for rotation in self.rotations},
        }

    def name(self, rotation: Rotation) -> str:
        return "+".join(self.names[column] for column in rotation.columns)

    def way(self, start: ArrayLike, end: ArrayLike) -> Values:
        start, end = np.asarray(start, np.float64), np.asarray(end, np.float64)
        way: Values = end - start
        for angle in self.angles:
            way[..., angle.columns] -= angle.form.turn * np.round(way[..., angle.columns] / angle.form.turn)
        for group in self.groups:
            way[..., group.columns] = group.by_row(group.form.way, start, end)
        return way

    def nearest(self, values: ArrayLike, to: Values) -> Values:
        """The same pose, with each angle that wraps within half a turn of `to`."""
        near = np.array(values, np.float64)
        for angle in self.angles:
            near[angle.columns] -= angle.form.turn * np.round((near - to)[angle.columns] / angle.form.turn)
        return near

    def moved(self, start: Values, way: Values) -> Values:
        """An angle is not wrapped, so that it stays beside `start`."""
        end = start + way
        for group in self.groups:
            end[..., group.columns] = group.by_row(group.form.moved, start, way)
        return end

    def size(self, way: Values) -> Values:
        size = np.abs(way)
        for group in self.groups:
            size[..., group.columns] = np.sqrt(np.square(way[..., group.columns]).sum(-1, keepdims=True))
        return size

    def distance(self, one: ArrayLike, other: ArrayLike) -> Values:
        """In place of `abs(one - other)`."""
        return self.size(self.way(one, other))

    def at(self, rows: ArrayLike, row: float) -> Values:
        """Between two rows. Outside them, the first or the last."""
        rows = np.asarray(rows, np.float64)
        whole, part = divmod(min(max(row, 0.0), len(rows) - 1), 1)
        before, after = rows[int(whole)], rows[min(int(whole) + 1, len(rows) - 1)]
        return self.moved(before, part * self.way(before, after))

    def toward(self, start: Values, end: Values, longest: Values) -> Values:
        """Exactly `end` where that is near enough, else as far as `longest` allows."""
        reached: Values = np.minimum(np.maximum(end, start - longest), start + longest)
        if not self.rotations:
            return reached
        size = self.size(way := self.way(start, end))
        part = np.minimum(longest, size) / np.where(size > 0, size, 1.0)
        return self._for_rotations(np.where(size <= longest, end, self.moved(start, way * part)), reached)

    def between(self, values: Values, one: Values, other: Values) -> Values:
        """The point nearest to `values` on the way from `one` to `other`."""
        inside: Values = np.minimum(np.maximum(values, np.minimum(one, other)), np.maximum(one, other))
        if not self.rotations:
            return inside
        way = self.way(one, other)
        along = self.way(one, values) * way
        for group in self.groups:
            along[group.columns] = along[group.columns].sum()
        part = along / np.maximum(self.size(way) ** 2, 1e-300)
        nearest = np.where(part <= 0, one, np.where(part >= 1, other, self.moved(one, way * np.clip(part, 0, 1))))
        return self._for_rotations(nearest, inside)

    def added_up(self, start: Values, rows: Values) -> Values:
        """Where each row leads from `start`. Values that are no deltas stay as they are."""
        ends: Values = np.where(self.is_delta, start + np.cumsum(rows, axis=0), rows)
        for group in (group for group in self.groups if self.is_delta[group.columns[0]]):
            reached = group.form.read(_floats(start[group.columns]))
            for end, turn in zip(ends, rows[:, group.columns], strict=True):
                reached = compose(group.form.read(_floats(turn)), reached)
                end[group.columns] = group.form.write(reached)
        return ends

    def as_deltas(self, before: Values, after: Values) -> Values:
        """The reverse of `added_up`, for one row."""
        if not self.is_delta.any():
            return after
        return np.where(self.is_delta, self.moved(self.zero, self.way(before, after)), after)

    @cached_property
    def zero(self) -> Values:
        """The delta that changes nothing. For a quaternion, that is 0, 0, 0, 1."""
        zero = np.zeros(len(self.names))
        for group in self.groups:
            zero[group.columns] = group.form.write(from_vector((0, 0, 0)))
        return zero

    def _for_rotations(self, turned: Values, plain: Values) -> Values:
        columns = [column for rotation in self.rotations for column in rotation.columns]
        plain[..., columns] = turned[..., columns]
        return plain

    def _column(self, setting: str, name: str) -> int:
        if (name := name.strip()) in self.names:
            return self.names.index(name)
        numbers = [str(column) for column in range(len(self.names))]
        for spellings in ([short_joint_name(known).lower() for known in self.names], numbers):
            if spellings.count(wanted := short_joint_name(name).lower()) == 1:
                return spellings.index(wanted)
        raise _invalid(setting, f"it names {printable(name)}, and an action has {listing(self.names)}")

    def _check_rotations(self) -> None:
        columns = [column for rotation in self.rotations for column in rotation.columns]
        if twice := sorted({self.names[column] for column in columns if columns.count(column) > 1}):
            raise _invalid("rotations", f"it names {listing(twice)} twice")
        for rotation in self.rotations:
            kinds = sorted({self.kinds[column] for column in rotation.columns})
            if kinds not in (["absolute"], ["delta"]):
                problem = f"{printable(self.name(rotation))} must be all absolute or all delta, not {listing(kinds)}"
                raise _invalid("rotations", problem)


def _floats(values: Values) -> Numbers:
    """Infinity becomes NaN, which `math` passes on and does not raise for."""
    return [math.nan if math.isinf(value) else value for value in values.tolist()]


def _pairs(setting: str, given: object, choices: Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        pairs = [(str(name), choice) for name, choice in given.items()]
    else:
        items = given if isinstance(given, list | tuple) else [] if given is None else str(given).split(",")
        pairs = [str(item).rpartition(":")[::2] for item in items if str(item).strip()]
    read = {name.strip() or OTHERS: str(choice).strip().lower() for name, choice in pairs}
    if unknown := [choice for choice in read.values() if choice not in choices]:
        raise _invalid(setting, f"{printable(unknown[0])} is not one of {listing(choices)}")
    if len(read) != len(pairs):
        raise _invalid(setting, "it gives a value twice; write it as name:choice,name:choice")
    return read


def _invalid(setting: str, problem: str) -> BusError:
    return BusError("bad_setting", f"{setting} is not valid: {problem}")
