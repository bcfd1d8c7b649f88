"""Train the SO-101 policy that ships with the demo, and export it to ONNX with its manifest.

Drawing is the dear part, so the policy has two halves. A finder learns from a few thousand stills where the cube is
in the picture, and whether there is a conveyor. A planner learns the expert's chunks from that and the pose, and
needs no pictures. No episode of the task is used, so every seed is unseen.
"""

import json
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import torch
from demonstrations import fit
from so101_expert import CHUNK_HZ, GRIPPING, OPEN, Scene, act, arm_pose, follow, plan, tip_m
from torch import Tensor, nn

from nori_bus import Image
from nori_bus.sim.physics.rendering import Renderer
from nori_bus.sim.so101 import CAMERA, FRAME_SIZE, JOINTS, POLICY
from nori_bus.sim.so101.scene import CAMERA_XYZ_M, CUBE_HALF_M
from nori_bus.sim.so101.task import START_DEG, PickAndPlace

_HORIZON = 48
_KNOTS = 17  # the planner gives this many rows, and the others lie on lines between them
_WIDTH = 256
_EPISODE_ROWS = 110
_MIDDLE_M, _SPREAD_M = torch.tensor([0.2, -0.04]), 0.08


def uniform(count: int, *ranges: tuple[float, float]) -> Tensor:
    return torch.stack([torch.empty(count).uniform_(*bounds) for bounds in ranges], 1)


def wander(episodes: int) -> Scene:
    """Every other moment of the expert's episodes. Arm and cube are knocked about, so that it shows how to recover."""
    cube = uniform(episodes, (0.165, 0.275), (-0.145, 0.135), (CUBE_HALF_M, CUBE_HALF_M))
    pose = torch.tensor(START_DEG) + uniform(episodes, *[(-9, 9)] * 6)
    anywhere = uniform(episodes // 4, (0.14, 0.27), (-0.16, 0.14), (0.02, 0.12))
    pose[: len(anywhere)] = torch.cat([arm_pose(anywhere), uniform(len(anywhere), (0, OPEN + 5))], 1)
    scene, moments = Scene(pose, cube, (torch.rand(episodes) < 0.5).float()), []
    for row in range(_EPISODE_ROWS):
        if row % 2 == 0:
            moments.append(scene)
        targets = act(scene)
        knocked = targets + (torch.rand(episodes, 1) < 0.05) * torch.randn(episodes, 6) * torch.tensor([2.0] * 5 + [1])
        scene = follow(scene, torch.where(tip_m(knocked)[:, 2:] > 0.008, knocked, targets))
        is_knocked = (torch.rand(episodes) < 0.03) & (scene.cube_m[:, 2] <= CUBE_HALF_M) & (scene.cube_m[:, 0] > 0.15)
        scene.cube_m[:, :2] += is_knocked[:, None] * torch.randn(episodes, 2) * 0.012
    poses, cubes, on_conveyor = (torch.cat(parts) for parts in zip(*moments, strict=True))
    poses[:, 5] += (poses[:, 5] == GRIPPING) * torch.randn(len(poses)) * 1.0  # a real grip is not always square
    return Scene(poses, cubes, on_conveyor)


def sighting(scene: Scene) -> Tensor:
    """What one picture can tell: where on the table the cube seems to be, and whether there is a conveyor."""
    camera = torch.tensor(CAMERA_XYZ_M)
    ray = scene.cube_m - camera
    seems_m = camera[:2] + ray[:, :2] * (CUBE_HALF_M - camera[2]) / ray[:, 2:]
    return torch.cat([(seems_m - _MIDDLE_M) / _SPREAD_M, scene.on_conveyor[:, None]], 1)


def photograph(scene: Scene) -> Tensor:
    """Half of the frames have been through JPEG."""
    frames, random = np.empty((len(scene.pose), *FRAME_SIZE, 3), np.uint8), np.random.default_rng(0)
    for has_conveyor in (False, True):
        world = PickAndPlace(has_conveyor=has_conveyor)
        with closing(Renderer(world.model, *FRAME_SIZE, is_plain=True)) as renderer:
            for at in np.flatnonzero(scene.on_conveyor.numpy() == has_conveyor):
                yaw = random.uniform(-0.6, 0.6)
                world.place_arm(scene.pose[at].numpy())
                world.data.joint("cube").qpos = [*scene.cube_m[at].tolist(), np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
                if has_conveyor:
                    world.data.joint("belt").qpos = random.uniform(0, 0.3)
                frame = renderer.picture(world.snapshot(), CAMERA)
                frames[at] = Image.of(frame, "jpeg", int(random.integers(70, 96))).to_rgb() if at % 2 else frame
    return torch.from_numpy(frames)


def perceptron(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Finder(nn.Module):
    """A heat map's centre is the cube's place in the picture. A perceptron turns that into a sighting."""

    def __init__(self) -> None:
        super().__init__()
        self.grid = torch.cartesian_prod(*(torch.linspace(-2, 2, side // 2) for side in FRAME_SIZE))
        self.colours = nn.Sequential(nn.Conv2d(3, 8, 2, stride=2), nn.ReLU())
        self.heat = nn.Conv2d(8, 1, 1)
        self.place, self.conveyor = perceptron(2, 32, 32, 2), perceptron(8, 16, 1)

    def forward(self, image: Tensor) -> Tensor:
        colours = self.colours(image.permute(0, 3, 1, 2).float() / 64 - 2)
        centre = (4 * self.heat(colours)).flatten(1).softmax(1) @ self.grid
        return torch.cat([centre + self.place(centre), self.conveyor(colours.mean((2, 3)))], 1)


class Planner(nn.Module):
    """It is told where the fingertips are, and how far from the cube, since millimetres there decide the grasp."""

    def __init__(self, poses: Tensor) -> None:
        super().__init__()
        self.mean, self.spread = poses.mean(0), poses.std(0)
        each_knot = torch.eye(_KNOTS)[None]
        self.between = nn.functional.interpolate(each_knot, _HORIZON, mode="linear", align_corners=True)[0]
        self.knots = perceptron(18, _WIDTH, _WIDTH, _WIDTH, _KNOTS * len(JOINTS))

    def forward(self, seen: Tensor, state: Tensor) -> Tensor:
        tip = tip_m(state)
        place, height = (tip[:, :2] - _MIDDLE_M) / _SPREAD_M, (tip[:, 2:] - 0.05) / 0.03
        gap, grip = seen[:, :2] - place, (state[:, 5:] - GRIPPING) / 4
        close_up = torch.cat([4 * gap, 2 * height + 2, grip], 1).tanh()
        features = torch.cat([(state - self.mean) / self.spread, seen, place, height, gap, 2 * close_up], 1)
        knots: Tensor = self.knots(features).reshape(-1, len(JOINTS), _KNOTS)
        return state[:, None] + (knots @ self.between).transpose(1, 2) * 15


class Policy(nn.Module):
    def __init__(self, finder: Finder, planner: Planner) -> None:
        super().__init__()
        self.finder, self.planner = finder, planner

    def forward(self, image: Tensor, state: Tensor) -> Tensor:
        rows: Tensor = self.planner(self.finder(image), state)
        return rows


def train_finder(scene: Scene, steps: int) -> Finder:
    finder, frames, truth = Finder(), photograph(scene), sighting(scene)

    def next_loss() -> Tensor:
        batch = torch.randint(len(frames), (16,))
        return nn.functional.l1_loss(finder(frames[batch]), truth[batch])

    fit(finder, next_loss, steps, peak_rate=1e-2)
    return finder


def train_planner(scene: Scene, steps: int) -> Planner:
    planner, chunks, truth = Planner(scene.pose), plan(scene, _HORIZON), sighting(scene)
    # The finder is a millimetre off, or more where the fingers hide part of the cube.
    error_m = torch.where(scene.cube_m[:, 2:] > CUBE_HALF_M, 0.005, 0.001)
    error = torch.cat([error_m / _SPREAD_M] * 2 + [torch.full_like(error_m, 0.03)], 1)

    def next_loss() -> Tensor:
        batch = torch.randint(len(chunks), (256,))
        seen = truth[batch] + error[batch] * torch.randn(len(batch), 3)
        return nn.functional.smooth_l1_loss(planner(seen, scene.pose[batch]), chunks[batch], beta=0.5)

    fit(planner, next_loss, steps, peak_rate=4e-3)
    return planner


def export(policy: Policy, poses: Tensor, path: Path) -> None:
    names = ["image", "state", "actions"]
    torch.onnx.export(
        policy,
        (torch.zeros(2, *FRAME_SIZE, 3, dtype=torch.uint8), poses[:2]),
        path,
        input_names=names[:2],
        output_names=names[2:],
        dynamic_axes={name: {0: "batch"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    manifest = {
        "version": 1,
        "cameras": {CAMERA: {"input": "image", "layout": "hwc", "resize": FRAME_SIZE}},
        "state": "state",
        "actions": "actions",
        "chunk_hz": CHUNK_HZ,
        "joints": JOINTS,
        "units": "degrees",
        "state_min": poses.amin(0).floor().tolist(),
        "state_max": poses.amax(0).ceil().tolist(),
    }
    path.with_suffix(".json").write_text(json.dumps(manifest, indent=2) + "\n")


@click.command(help=__doc__)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=POLICY, help="The .onnx file.")
@click.option("--steps", type=click.IntRange(min=20), default=20_000, show_default=True, help="The planner's.")
def main(out: Path, steps: int) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # a sharp heat map is mostly denormals, which are slow
    scene = wander(steps // 4)
    stills = torch.randperm(len(scene.pose))[: steps // 6]
    finder = train_finder(Scene(*(part[stills] for part in scene)), steps // 6)
    export(Policy(finder, train_planner(scene, steps)), scene.pose, out)
    print(f"saved {out} ({out.stat().st_size // 1000} kB)")


if __name__ == "__main__":
    main()
