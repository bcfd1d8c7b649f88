"""An imported recording has no calls to repeat. So the policy is shown the frames that `export` would give to training,
and its chunks are held against the commands that followed them."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import cast

import numpy as np

from nori_bus.errors import BusError, listing
from nori_bus.recording.export.clip import Clip, Row
from nori_bus.recording.export.footage import MAX_FPS
from nori_bus.recording.export.samples import ACTION, STATE
from nori_bus.recording.reader import OnProgress, Recording
from nori_bus.replay.sources import Case, ReplaySource, Selection
from nori_bus.wire.arrays import Floats
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Call, Inputs, State
from nori_bus.wire.meta import Meta

_DEFAULT_ACT_HZ = 1.0


class Demonstration(ReplaySource):
    def __init__(self, location: str, selection: Selection, on_progress: OnProgress) -> None:
        super().__init__(location, selection, on_progress)
        self._clip = clip = Clip(Recording(Path(location), on_progress), selection.span, selection.patterns)
        if ACTION not in clip.streams or len(clip.streams) == 1:
            raise BusError(
                "bad_input",
                f"{self.name} has no commands to compare with, or no sensor data: import the bag again, "
                "with its controller's topic under `actions` in a --map",
            )
        numbers = [episode.number for episode in clip.episodes]
        if absent := [str(number) for number in selection.episodes if number not in numbers]:
            known = listing(map(str, numbers))
            raise BusError("bad_setting", f"{self.name} has no episode {listing(absent)}: it has {known}")

    def cases(self, meta: Meta) -> Iterator[Case]:
        clip, run = self._clip, self._clip.run
        fps = min(math.ceil(meta.chunk_hz or run.rate_hz or round(clip.slowest_hz) or 1), MAX_FPS)
        joints = clip.streams[ACTION].names or ()
        demonstrator = Meta(
            chunk_hz=fps,
            dof=len(joints),
            joints=joints,
            units=run.units,
            action_kinds=run.action_kinds,
            rotations=run.rotations,
        )
        for (episode, stretch), rows in groupby(clip.rows(clip.streams, fps), attrgetter("episode", "stretch")):
            if episode and episode.number in (self.selection.episodes or [episode.number]):
                for time_s, call, actions in self._asked(rows, fps, meta):
                    yield Case(
                        time_s=time_s,
                        where=f"episode {episode.number} at {time_s:.2f} s",
                        episode=(episode.number, stretch),
                        call=call,
                        expected=np.array(actions),
                        meta=demonstrator,
                        waits_for_chunks=False,
                    )
        self.faults = clip.recording.faults

    def _asked(self, rows: Iterable[Row], fps: int, meta: Meta) -> Iterator[tuple[float, Call, Sequence[Floats]]]:
        """Each call, once a chunk's worth of commands has followed it, or all that there are."""
        chunk_rows = math.ceil((meta.horizon - 1) * fps / (meta.chunk_hz or fps)) + 1
        looks_back = [round(back * fps / (meta.history_hz or fps)) for back in range(meta.history - 1, 0, -1)]
        step, asked = max(1.0, fps / (self.selection.act_hz or _DEFAULT_ACT_HZ)), 0
        seen: deque[Inputs] = deque(maxlen=max(looks_back, default=0) + 1)
        waiting: deque[tuple[float, Call, list[Floats]]] = deque()
        for at, row in enumerate(rows):
            seen.append(now := _inputs(row))
            if at >= round(asked * step):
                time_s = max(0.0, row.time_s - self._clip.origin_s)
                call = Call(
                    timeout_s=1,
                    instruction=row.task,
                    seed=round(time_s * fps),
                    images=now.images,
                    state=now.state,
                    depths=now.depths,
                    past=[seen[-1 - back] for back in looks_back if back < len(seen)],
                )
                waiting.append((time_s, call, []))
                asked += 1
            for _, _, actions in waiting:
                actions.append(cast(State, row.values[ACTION]).values)
            if waiting and len(waiting[0][2]) == chunk_rows:
                yield waiting.popleft()
        yield from waiting


def _inputs(row: Row) -> Inputs:
    return Inputs(
        images={feature.camera: value for feature, value in row.values.items() if isinstance(value, Image)},
        depths={feature.camera: value for feature, value in row.values.items() if isinstance(value, Depth)} or None,
        state=cast(State | None, row.values.get(STATE)),
    )
