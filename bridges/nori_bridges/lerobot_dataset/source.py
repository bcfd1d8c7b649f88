"""A LeRobot dataset's episodes as acts to ask, with the demonstrated actions to compare."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nori_bridges.lerobot_dataset.reading import is_dataset, open_metadata, place_of, reading
from nori_bus import BusError, Call, Depth, Image, Inputs, Meta, State
from nori_bus.sdk import Case, ReplaySource, Selection, as_floats, listing
from nori_foreign.lerobot import ACTION, STATE, depth_camera, value_names, whole_millimetres

_DEFAULT_ACT_HZ = 1.0


class DatasetSource(ReplaySource):
    """`location` is a folder, or a Hub id. The frames are those that LeRobot's loader gives to training."""

    def __init__(self, location: str, selection: Selection, on_progress: Callable[[float], None]) -> None:
        super().__init__(location, selection, on_progress)
        if tuple(selection.patterns) != ("*",):
            raise BusError("bad_setting", "--topic is for recordings; a dataset has --episode")
        self._location, self._info = location, open_metadata(location)
        if ACTION not in self._info.features:
            raise BusError(
                "bad_input", f"{self.name} has no `{ACTION}` to compare with: {listing(self._info.features)}"
            )
        total = self._info.total_episodes
        if absent := [str(episode) for episode in selection.episodes if not 0 <= episode < total]:
            raise BusError("bad_setting", f"{self.name} has no episode {listing(absent)}: it has {total}, from 0")
        self._episodes = sorted(set(selection.episodes) or range(total))

    @staticmethod
    def recognises(folder: Path) -> bool:
        return is_dataset(folder)

    def cases(self, meta: Meta) -> Iterator[Case]:
        if not self._episodes:
            return
        fps, feature = self._info.fps, self._info.features[ACTION]
        dof = math.prod(feature["shape"])
        demonstrator = Meta(chunk_hz=fps, dof=dof, joints=value_names(feature))
        rows = math.ceil((meta.horizon - 1) * fps / (meta.chunk_hz or fps)) + 1
        with reading(self._location):
            frames = self._frames(rows)
            for done, episode in enumerate(self._episodes):
                bounds = self._info.episodes[episode]
                first, length = bounds["dataset_from_index"], bounds["length"]
                start = (frames.absolute_to_relative_idx or {}).get(first, first)
                for frame in self._asked(length):
                    self.on_progress((done + frame / length) / len(self._episodes))
                    now = frames[start + frame]
                    inputs = self._inputs(now)
                    past = [self._inputs(frames[start + at]) for at in _past(frame, fps, meta)]
                    yield Case(
                        time_s=(first + frame) / fps,
                        where=f"episode {episode} at {frame / fps:.2f} s",
                        episode=episode,
                        call=Call(
                            timeout_s=1,
                            instruction=now["task"],
                            seed=first + frame,
                            images=inputs.images,
                            state=inputs.state,
                            depths=inputs.depths,
                            past=past,
                        ),
                        expected=as_floats(now[ACTION], ACTION).reshape(-1, dof)[: length - frame],
                        meta=demonstrator,
                        waits_for_chunks=False,
                    )

    def _frames(self, rows: int) -> Any:
        """Each frame comes with the `rows` actions from it on."""
        from lerobot.datasets import LeRobotDataset

        return LeRobotDataset(
            **place_of(self._location),
            episodes=self._episodes if self.selection.episodes else None,
            delta_timestamps={ACTION: [row / self._info.fps for row in range(rows)]},
            return_uint8=True,
        )

    def _asked(self, length: int) -> list[int]:
        fps, span = self._info.fps, self.selection.span
        step = max(1.0, fps / (self.selection.act_hz or _DEFAULT_ACT_HZ))
        first = math.ceil((span.from_s or 0) * fps)
        frames = (first + round(turn * step) for turn in range(math.ceil(length / step)))
        return [frame for frame in frames if frame < length and frame / fps in span]

    def _inputs(self, frame: Mapping[str, Any]) -> Inputs:
        cameras = [key for key in self._info.camera_keys if key not in self._info.depth_keys]
        inputs = Inputs(images={key: _image(frame[key].numpy()) for key in cameras})
        for key in self._info.depth_keys:
            inputs.depths = (inputs.depths or {}) | {
                depth_camera(key): _depth(frame[key].numpy(), self._info.features[key])
            }
        if STATE in frame:
            names = value_names(self._info.features[STATE])
            inputs.state = State(values=as_floats(frame[STATE], STATE).reshape(-1), names=names or None)
        return inputs


def _past(frame: int, fps: float, meta: Meta) -> list[int]:
    """The frames that the policy looks back on, oldest first, as far as the episode has them."""
    frames = (frame - round(back * fps / (meta.history_hz or fps)) for back in range(meta.history - 1, 0, -1))
    return [at for at in frames if at >= 0]


def _image(channels_first: np.ndarray) -> Image:
    if channels_first.dtype != np.uint8:  # frames stored as pictures come scaled to 1
        channels_first = np.rint(channels_first * 255).astype(np.uint8)
    return Image.of(channels_first.transpose(1, 2, 0), "raw")


def _depth(millimetres: np.ndarray, feature: Mapping[str, Any]) -> Depth:
    """A video has no zero: where there was no reading, it holds its least depth."""
    least_mm = round((feature.get("info") or {}).get("video.depth_min", 0) * 1000)
    return Depth.of(whole_millimetres(millimetres[0], least_mm), "raw")
