"""A policy's actions as positions of the robot's joints, judged by the guard. It needs no robot, so it works offline.

Deltas are added up, even for a joint that takes deltas: the guard turns its positions back into steps.
"""

import math
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from nori_bus.robot import kinematics
from nori_bus.robot.config.binding import Binding
from nori_bus.robot.control.limits import Limits, Values, Verdict, Violation
from nori_bus.robot.kinematics import POSE, POSITION
from nori_bus.wire.arrays import Floats


class Translation(NamedTuple):
    """Its columns are `Binding.columns`."""

    calibrated: Values  # before the guard
    verdict: Verdict
    start: Values  # where a joint's deltas were added up from; NaN for a joint that is given none


def translate(
    actions: Floats, state: Mapping[str, float], binding: Binding, limits: Limits, speed: float = 1.0
) -> Translation:
    """`state` is the reading that the model saw, and `limits` are those of the joints that the policy drives."""
    rate_hz, found = (binding.meta.chunk_hz or math.nan) * speed, list[Violation]()
    start = binding.measure(state)
    rows = binding.to_positions(actions, start)
    start = np.where(binding.space.is_delta, start, np.nan)
    velocities = set(compress(limits.joints, limits.is_velocity))  # only the reading can hold those to the workspace
    if limits.workspace and (named := [name for name in POSITION if name in binding.driven and name not in velocities]):
        columns = [binding.driven.index(name) for name in named]
        boxed = limits.workspace.select([POSITION.index(name) for name in named]).check(rows[:, columns], rate_hz)
        found += boxed.violations
        rows[:, columns] = rows[:, columns] if boxed.actions is None else boxed.actions
    if binding.gives_poses:
        rows, start, missed = _as_joints(rows, start, state, binding, limits)
        found += missed

    calibrated, start = rows * np.where(limits.is_velocity, speed, 1.0), limits.wrapped(start)
    verdict = limits.check(calibrated, rate_hz, np.where(limits.is_delta, start, np.nan))
    if verdict.actions is not None:
        found += _outside_workspace(verdict.actions, state, binding, limits)
        # However large a first delta is, a joint that takes positions meets it as it meets any distant target.
        near = limits.space.toward(verdict.actions[0], start, limits.max_speed / rate_hz)
        start = np.where(limits.is_delta, start, near)
    is_rejected = any(violation.is_large for violation in found)
    return Translation(calibrated, Verdict(None if is_rejected else verdict.actions, found + verdict.violations), start)


def is_heavy(binding: Binding, limits: Limits) -> bool:
    """Whether `translate` goes row by row, which takes too long for a tick."""
    return bool(binding.gives_poses or limits.space.groups or (limits.workspace and binding.kinematics))


def _as_joints(
    rows: Values, start: Values, state: Mapping[str, float], binding: Binding, limits: Limits
) -> tuple[Values, Values, list[Violation]]:
    """The rows and their start for the robot's joints, and the first pose that those miss."""
    arm = binding.kinematics
    assert arm
    given = dict(zip(binding.driven, rows.T, strict=True))
    poses = np.array([given.get(name, np.full(len(rows), state.get(name, np.nan))) for name in POSE.names]).T
    seen = np.array([state.get(joint, np.nan) for joint in arm.joints])
    with_orientation = kinematics.ORIENTATION[0] in given
    solved = np.full((len(rows), len(seen)), np.nan)
    if np.isfinite(poses).all() and np.isfinite(seen).all():
        solved = kinematics.solve(arm, seen, poses, with_orientation=with_orientation)
    misses = POSE.distance(kinematics.poses_of(arm, solved), poses)[:, : None if with_orientation else len(POSITION)]
    tolerance = kinematics.REACH_TOLERANCE
    missed = [
        Violation(row, POSE.names[at], "reach", misses[row, at], tolerance[at], is_large=True)
        for row, at in np.argwhere(misses > tolerance[: misses.shape[1]])[:1].tolist()
    ]
    is_pose = np.array([name in POSE.names for name in binding.driven])
    seen = seen if binding.space.is_delta[is_pose].any() else np.full(len(seen), np.nan)
    return np.hstack([solved, rows[:, ~is_pose]]), np.hstack([seen, start[~is_pose]]), missed


def _outside_workspace(rows: Values, state: Mapping[str, float], binding: Binding, limits: Limits) -> list[Violation]:
    """Joint targets cannot be clamped to a box, so only an excess that rejects them counts."""
    if not (limits.workspace and (arm := binding.kinematics)):
        return []
    given = dict(compress(zip(limits.joints, rows.T, strict=True), ~limits.is_velocity))
    positions = np.array([given.get(joint, np.full(len(rows), state.get(joint, np.nan))) for joint in arm.joints]).T
    points = kinematics.poses_of(arm, positions)[:, : len(POSITION)]
    return [violation for violation in limits.workspace.check(points, 1.0).violations if violation.is_large][:1]
