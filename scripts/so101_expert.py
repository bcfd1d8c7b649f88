"""A scripted expert for the SO-101 task, for thousands of arms at once.

It is a feedback rule in the gripper's position, with no memory: the pose and the cube say which part of the task
comes next. So two chunks that start at different moments of one motion agree where they overlap. It plans with a
sketch of the physics, in which servos are exact and a gripped cube follows the hand.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nori_bus.sim.so101.scene import CUBE_HALF_M, TRAY_XY_M
from nori_bus.sim.so101.task import BELT_M_PER_S

CHUNK_HZ = 30.0
OPEN, GRIPPING, SHUT = 32.0, 14.5, 3.0  # the gripper's readings; the cube stops it at the second

# The arm's plane, in metres from the axis of shoulder_pan. Each link is (length, radians above level at zero).
_PAN_X_M, _SHOULDER_M = 0.03884, (0.0304, 0.1166)
_UPPER, _LOWER, _HAND_M = (0.116, 1.327), (0.135, 0.0385), 0.159
_SQUARE_ROLL_DEG = 92.8  # the jaws then close along y, and the wrist's camera is behind them

_AIM_M = (0.0, -0.014, 0.0)  # from the cube to the tip: the fixed jaw needs room on the way down
_HELD_M = (0.0, -0.0044, 0.0)
_HOVER_M, _DROP_M = 0.06, 0.024
_M_PER_S, _GAIN_PER_S, _GRIPPER_PER_S, _TURN_DEG_PER_S = 0.2, 7.0, 60.0, 45.0


class Scene(NamedTuple):
    pose: Tensor  # (n, 6), in the task's units
    cube_m: Tensor  # (n, 3)
    on_conveyor: Tensor  # (n,), 0 or 1


def tip_m(pose: Tensor) -> Tensor:
    """The point between the fingertips."""
    pan, lift, elbow, wrist = (pose[:, :4] * (math.pi / 180)).unbind(1)
    links = ((_UPPER[0], _UPPER[1] - lift), (_LOWER[0], _LOWER[1] - lift - elbow), (_HAND_M, -lift - elbow - wrist))
    reach = _SHOULDER_M[0] + torch.stack([length * angle.cos() for length, angle in links]).sum(0)
    height = _SHOULDER_M[1] + torch.stack([length * angle.sin() for length, angle in links]).sum(0)
    return torch.stack([_PAN_X_M + reach * pan.cos(), -reach * pan.sin(), height], 1)


def arm_pose(tip: Tensor) -> Tensor:
    """The five arm joints that put the tip there. The hand points down, and leans out when it is high or far."""
    x, y, z = tip[:, 0] - _PAN_X_M, tip[:, 1], tip[:, 2]
    pan, reach = torch.atan2(-y, x), torch.hypot(x, y)
    pitch = math.pi / 2 - (4.2 * (z - 0.015) + 2.6 * (reach - 0.17)).clamp(0, 1.3)
    out, up = reach - _SHOULDER_M[0] - _HAND_M * pitch.cos(), z - _SHOULDER_M[1] + _HAND_M * pitch.sin()
    bend = ((out**2 + up**2 - _UPPER[0] ** 2 - _LOWER[0] ** 2) / (2 * _UPPER[0] * _LOWER[0])).clamp(-1, 0.95).acos()
    upper = torch.atan2(up, out) + torch.atan2(_LOWER[0] * bend.sin(), _UPPER[0] + _LOWER[0] * bend.cos())
    lift, elbow = _UPPER[1] - upper, bend - _UPPER[1] + _LOWER[1]
    roll = math.radians(_SQUARE_ROLL_DEG) + pan.clamp(-1, 1)
    return torch.stack([pan, lift, elbow, pitch - lift - elbow, roll], 1).rad2deg()


def act(scene: Scene) -> Tensor:
    """The next targets."""
    pose, cube, on_conveyor = scene
    tip, gripper = tip_m(pose), pose[:, 5]
    to_cube, to_tray = cube + torch.tensor(_AIM_M) - tip, torch.tensor([*TRAY_XY_M, _DROP_M]) - tip
    is_at_tray = (_level(to_tray) < 0.03) & (to_tray[:, 2] > -0.012)
    is_done = (_level(to_tray + tip - cube) < 0.045) & (cube[:, 2] < _DROP_M + 0.012)
    has_cube = _grips(tip, gripper, cube)
    # Once it has begun to close, it allows more error.
    slack_m = torch.where(gripper < OPEN - 2, 0.02, 0.008)
    closes = (_level(to_cube) < slack_m) & (to_cube[:, 2] > -slack_m.clamp(max=0.012)) & (gripper > GRIPPING - 4)
    has_missed = ~has_cube & ~closes & (gripper < GRIPPING) & (to_cube[:, 2] > -0.03)

    unready_m = torch.where(closes, 0.0, (OPEN - 3 - gripper).clamp(min=0) * 0.006)
    picking = _way(to_cube, tip, unready_m)
    leaving = torch.stack([to_tray[:, 0], to_tray[:, 1], (0.1 - tip[:, 2]) * (gripper > GRIPPING + 6)], 1)
    way = torch.where(is_done[:, None], leaving, torch.where(has_cube[:, None], _way(to_tray, tip, 0.0), picking))
    velocity = way * _GAIN_PER_S / (1 + (way.norm(dim=1, keepdim=True) * _GAIN_PER_S / _M_PER_S) ** 2).sqrt()
    velocity[:, 1] += BELT_M_PER_S * on_conveyor * (~has_cube & ~is_done)

    habit = pose[:, :5] - arm_pose(tip)  # how this arm differs from the usual way to be there
    most_deg = _TURN_DEG_PER_S / CHUNK_HZ
    arm = arm_pose(tip + velocity / CHUNK_HZ) + habit - (habit * _GAIN_PER_S / CHUNK_HZ).clamp(-most_deg, most_deg)
    shuts = (closes | has_missed) & ~is_done
    jaw = (gripper + torch.where(shuts, -1, 1) * _GRIPPER_PER_S / CHUNK_HZ).clamp(SHUT, OPEN)
    jaw = torch.where(has_cube & ~(is_done & is_at_tray), SHUT, jaw)
    return torch.cat([arm, jaw[:, None]], 1)


def follow(scene: Scene, targets: Tensor) -> Scene:
    """The sketch of the physics, for one row."""
    tip, gripper, cube = tip_m(targets), targets[:, 5], scene.cube_m
    gap = cube + torch.tensor(_AIM_M) - tip
    is_between = (gap.abs() < torch.tensor([0.016, 0.018, 0.016])).all(1) & (scene.pose[:, 5] > GRIPPING - 4)
    grips = is_between & (gripper <= GRIPPING)
    is_on_belt = scene.on_conveyor * (cube[:, 0] > 0.15)
    lying = torch.stack([cube[:, 0], cube[:, 1] + is_on_belt * BELT_M_PER_S / CHUNK_HZ, cube[:, 2]], 1)
    lying[:, 2] = (lying[:, 2] - 0.02).clamp(min=CUBE_HALF_M)
    pushed_y = tip[:, 1] - _HELD_M[1] + (gripper - GRIPPING).clamp(min=0) * 0.0015
    lying[:, 1] = torch.where(is_between, torch.minimum(lying[:, 1], pushed_y), lying[:, 1])
    pose = torch.cat([targets[:, :5], torch.where(grips, GRIPPING, gripper)[:, None]], 1)
    return Scene(pose, torch.where(grips[:, None], tip - torch.tensor(_HELD_M), lying), scene.on_conveyor)


def plan(scene: Scene, rows: int) -> Tensor:
    """A chunk for each scene: (n, rows, 6)."""
    chunk = []
    for _ in range(rows):
        chunk.append(act(scene))
        scene = follow(scene, chunk[-1])
    return torch.stack(chunk, 1)


def _level(way: Tensor) -> Tensor:
    return torch.hypot(way[:, 0], way[:, 1])


def _grips(tip: Tensor, gripper: Tensor, cube: Tensor) -> Tensor:
    is_near: Tensor = (cube + torch.tensor(_HELD_M) - tip).norm(dim=1) < 0.025
    return is_near & ((gripper - GRIPPING).abs() < 4)


def _way(to_goal: Tensor, tip: Tensor, unready_m: Tensor | float) -> Tensor:
    """Down a funnel: the further to the side, the higher. From low down it rises before it travels."""
    height_m = (2.0 * (_level(to_goal) - 0.006).clamp(min=0) + unready_m).clamp(max=_HOVER_M)
    up_m = to_goal[:, 2] + height_m
    travel = (1 - up_m / (0.8 * _HOVER_M)).clamp(0.02, 1) ** 2
    return torch.cat([to_goal[:, :2] * travel[:, None], up_m[:, None]], 1)
