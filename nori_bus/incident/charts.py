"""Which lines go in which chart. Lines share a chart only if they mean the same, in the same units."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nori_bus.errors import BusError
from nori_bus.incident.tracks import CALIBRATED, CALL_ACTIONS, CALL_STATE, EXECUTED, MEASURED, MODEL, Tracks, Values
from nori_bus.robot.config.binding import units_differ
from nori_bus.wire.actions import ActionSpace, Rotation


class Line(NamedTuple):
    times_s: Values
    values: Values


class Chart(NamedTuple):
    title: str
    lines: dict[str, Line]  # by role: measured, model, executed, plain or points

    @property
    def is_timing(self) -> bool:
        return bool({"plain", "points"} & self.lines.keys())


_Lines = dict[str, Line]  # by the name of a value


def charts_of(tracks: Tracks) -> list[Chart]:
    return [*_timing_charts(tracks), *_joint_charts(tracks)]


def _timing_charts(tracks: Tracks) -> Iterator[Chart]:
    run = tracks.run
    if timed := [(act.time_s - run.origin_s, act.latency_ms) for act in run.acts if act.latency_ms is not None]:
        yield Chart("Latency of each chunk, in ms", {"points": Line(*np.transpose(timed))})
    for times_s, _ in [*tracks.series(EXECUTED).values()][:1]:
        if len(times_s) > 1:
            yield Chart("Time between ticks, in ms", {"plain": Line(times_s[1:], np.diff(times_s) * 1e3)})


def _joint_charts(tracks: Tracks) -> list[Chart]:
    def lines(source: str) -> _Lines:
        return {name: Line(*series) for name, series in tracks.series(source).items()}

    run, meta = tracks.run, tracks.meta
    measured, executed, calibrated = lines(MEASURED) or lines(CALL_STATE), lines(EXECUTED), lines(CALIBRATED)
    model = calibrated or lines(CALL_ACTIONS)
    robot_space = _space(executed, run.action_kinds, run.rotations)
    if meta and not calibrated:
        model_space, is_in_other_units = (
            _space(model, meta.action_kinds, meta.rotations),
            units_differ(meta.units, run.units),
        )
    else:  # calibrating adds deltas up to positions
        velocities = {name: kind for name, kind in run.action_kinds.items() if kind == "velocity"}
        model_space, is_in_other_units = _space(model, velocities, run.rotations), False
    roles = {
        "measured": measured,
        "model": {} if is_in_other_units else _named_by_kind(model, model_space),
        "executed": _named_by_kind(executed, robot_space),
    }
    rotations = {
        tuple(space.names[column] for column in rotation.columns): rotation
        for space in (model_space, robot_space)
        for rotation in space.rotations
    }
    turn_charts = [chart for names, rotation in rotations.items() for chart in _turned(roles, rotation, names)]

    charts: dict[str, dict[str, Line]] = defaultdict(dict)
    for role, its_lines in roles.items():
        for name, line in its_lines.items():
            charts[name][role] = line
    for name, line in (model if is_in_other_units else lines(MODEL)).items():
        if not any(np.array_equal(line.values, other.values) for other in calibrated.values()):
            charts[f"{name}, as the model gave it"]["model"] = line
    return [*(Chart(title, lines) for title, lines in charts.items()), *turn_charts]


def _space(lines: _Lines, action_kinds: object, rotations: object) -> ActionSpace:
    with suppress(BusError):  # they name values that this recording lacks
        return ActionSpace(list(lines), action_kinds, rotations)
    return ActionSpace(list(lines))


def _named_by_kind(lines: _Lines, space: ActionSpace) -> _Lines:
    """A delta or a velocity cannot be held against a position."""
    kinds = zip(lines, space.kinds, strict=True)
    return {name if kind == "absolute" else f"{name} ({kind})": lines[name] for name, kind in kinds}


def _turned(roles: Mapping[str, _Lines], rotation: Rotation, names: Sequence[str]) -> Iterator[Chart]:
    """Rewrites the rotation's lines to go the shortest way: along time, and from the first role to the others.

    No one value of a rotation of several shows how far apart two are, so that gets a chart of its own.
    """
    space, base = ActionSpace(names, None, {"+".join(names): rotation.form_name}), None
    angles = {}
    for role, lines in roles.items():
        if not all(name in lines and len(lines[name].values) == len(lines[names[0]].values) for name in names):
            continue
        times_s, rows = lines[names[0]].times_s, np.stack([lines[name].values for name in names], axis=1)
        with np.errstate(invalid="ignore"):
            if base is None:
                rows = _continuous(rows, rotation)
                base = role, times_s, rows
            else:
                start = base[2][np.maximum(np.searchsorted(base[1], times_s, "right") - 1, 0)]
                way = space.way(start, rows)
                rows = np.where(np.isfinite(way), space.moved(start, way), rows)
                angles[role] = Line(times_s, space.size(way)[:, 0] * 360 / rotation.form.turn)
        lines.update({name: Line(times_s, rows[:, column]) for column, name in enumerate(names)})
    if base and angles and len(names) > 1:
        yield Chart(f"{'+'.join(names)}: angle from the {base[0]} rotation, in degrees", angles)


def _continuous(rows: Values, rotation: Rotation) -> Values:
    rows, is_valid = rows.copy(), np.isfinite(rows).all(axis=1)
    if rotation.form_name == "quaternion":  # q and -q are one rotation
        valid = rows[is_valid]
        valid[1:] *= np.cumprod(np.where((valid[1:] * valid[:-1]).sum(axis=1) < 0, -1, 1))[:, np.newaxis]
        rows[is_valid] = valid
    elif rows.shape[1] == 1:
        rows[is_valid] = np.unwrap(rows[is_valid], period=rotation.form.turn, axis=0)
    return rows
