"""The demo's SO-101, which keeps snapshots of its first episodes. The GIF is drawn from them afterwards."""

import copy
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import PIL.Image
import PIL.ImageOps

from nori_bus.errors import needs_extra
from nori_bus.robot.driver import Reading
from nori_bus.robot.lockstep import LockstepClock
from nori_bus.sim.film import LAST_FRAME_MS, captioned, save_gif
from nori_bus.sim.physics.driver import MujocoDriver
from nori_bus.sim.physics.rendering import Renderer
from nori_bus.sim.physics.world import Snapshot
from nori_bus.sim.so101 import CAMERA, FRAME_SIZE

with needs_extra("mujoco"):
    import mujoco

_EPISODES = 2
_SIZE = (300, 480)
_FRAME_MS = 70
_INK, _PLACED, _MISSED = (50, 58, 74), (0, 120, 70), (190, 40, 40)


@dataclass
class _Take:
    snapshots: list[Snapshot] = field(default_factory=list)
    success_s: float | None = None


class FilmedSo101(MujocoDriver):
    def __init__(self, seed: int, conveyor: bool, wrong_cube: bool, *, lockstep: bool, viewer: bool) -> None:
        super().__init__(seed=seed, conveyor=conveyor, wrong_cube=wrong_cube, lockstep=lockstep, viewer=viewer)
        if lockstep:
            self.clock = LockstepClock(is_paced=viewer)
        self._takes: list[_Take] = []

    def observe(self) -> Reading:
        reading = super().observe()
        if len(self._takes) <= _EPISODES:
            take = self._takes[-1]
            while len(take.snapshots) * _FRAME_MS <= self.world.time_s * 1e3:
                take.snapshots.append(self.world.snapshot())
            take.success_s = self.success_s
        return reading

    def reset(self) -> bool:
        if len(self._takes) <= _EPISODES:
            self._takes.append(_Take())
        return super().reset()

    def write_film(self, path: Path) -> None:
        evenly_lit = copy.copy(self.world.model)  # a GIF would show the edge of a spotlight as bands
        evenly_lit.light_type[:] = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        with (
            closing(Renderer(evenly_lit, *_SIZE, is_plain=False)) as stage,
            closing(Renderer(self.world.model, *FRAME_SIZE, is_plain=True)) as inset,
        ):
            save_gif(list(self._frames(stage, inset)), path, colours=255)

    def _frames(self, stage: Renderer, inset: Renderer) -> Iterator[tuple[PIL.Image.Image, int]]:
        """The scene from the side, and in a corner what the policy saw."""
        for number, take in enumerate(self._takes[:_EPISODES], 1):
            verdict = ("missed", _MISSED) if take.success_s is None else (f"placed in {take.success_s:.1f} s", _PLACED)
            for at, snapshot in enumerate(take.snapshots):
                picture = PIL.Image.fromarray(stage.picture(snapshot, "side"))
                seen = PIL.Image.fromarray(inset.picture(snapshot, CAMERA)).resize((120, 90))
                picture.paste(PIL.ImageOps.expand(seen, 1, _INK), (picture.width - 130, 30))
                is_last = at == len(take.snapshots) - 1
                status, colour = verdict if is_last else ("the policy's view", _INK)
                shown_ms = LAST_FRAME_MS if is_last else _FRAME_MS
                yield captioned(picture, f"episode {number}", status, _INK, colour), shown_ms
