"""A world's cameras, drawn on a thread of their own from snapshots, so that the tick need not wait for them."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from nori_bus.errors import BusError, listing, printable, suggestion
from nori_bus.sim.physics.rendering import Renderer, camera_names
from nori_bus.sim.physics.world import Snapshot, World
from nori_bus.wire.depth import Millimetres
from nori_bus.wire.images import Pixels

log = logging.getLogger(__name__)

_TOO_SLOW_S = 0.12  # a frame grows twice this old, and by default a node allows 0.25 s between frame and state


class Frames(NamedTuple):
    images: dict[str, Pixels]
    depths: dict[str, Millimetres]
    captured_s: float


class SimulatedCameras:
    def __init__(
        self, world: World, names: Sequence[str] | None, depths: Sequence[str], size: tuple[int, int], *, is_plain: bool
    ) -> None:
        """With no `names`, all of the model's."""
        known = camera_names(world.model)
        self.names = tuple(dict.fromkeys([*(known if names is None else names), *depths]))
        for name in self.names:
            if name not in known:
                raise BusError("bad_setting", f"the model has no camera {printable(name)}; {suggestion(name, known)}")
        self._world, self._depths = world, depths
        self._thread = ThreadPoolExecutor(1, "nori-bus-render")
        self._drawing: Future[Frames] | None = None
        self._slow_frames = 0
        self._renderer = None
        if self.names:
            self._renderer = self._thread.submit(Renderer, world.model, *size, is_plain=is_plain).result()
            self.draw_now(0.0)  # the first frame compiles shaders

    def draw_now(self, now_s: float) -> Frames:
        """This moment's frames. What was being drawn is dropped."""
        self._drawing = None
        return self._thread.submit(self._draw, self._world.snapshot(), now_s).result()

    def newest(self, now_s: float) -> Frames:
        """The frames that have been drawn since the last call, if any. This moment's are then begun."""
        if (drawing := self._drawing) and not drawing.done():
            return Frames({}, {}, now_s)
        self._drawing = self._thread.submit(self._draw_timed, self._world.snapshot(), now_s)
        return drawing.result() if drawing else Frames({}, {}, now_s)

    def close(self) -> None:
        if self._renderer:
            self._thread.submit(self._renderer.close).result()
        self._thread.shutdown()

    def _draw(self, snapshot: Snapshot, now_s: float) -> Frames:
        frames = Frames({}, {}, now_s)
        for name in self.names:
            assert self._renderer
            frames.images[name] = self._renderer.picture(snapshot, name)
            if name in self._depths:
                frames.depths[name] = self._renderer.depth()
        return frames

    def _draw_timed(self, snapshot: Snapshot, now_s: float) -> Frames:
        started_s, frames = time.monotonic(), self._draw(snapshot, now_s)
        if (took_s := time.monotonic() - started_s) > _TOO_SLOW_S:
            self._slow_frames += 1
            if self._slow_frames == 3:
                log.warning(
                    "drawing %s takes %.0f ms, too long for the wall clock: try --set plain=true or lockstep=true",
                    listing(self.names),
                    took_s * 1e3,
                )
        return frames
