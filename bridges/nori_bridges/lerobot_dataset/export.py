"""A recording written as a LeRobot dataset, by LeRobot's own writer."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nori_bridges.lerobot_dataset.frames import Frame, Grid
from nori_bridges.lerobot_dataset.samples import Key, Stream, Survey, samples_of
from nori_bus.errors import BusError, listing, needs_extra, printable
from nori_bus.recording.container_writer import in_the_way
from nori_bus.recording.format import is_on
from nori_bus.recording.reader import Entry, Recording, Span, in_capture_order
from nori_bus.wire.images import Image
from nori_bus.wire.messages import State
from nori_foreign.lerobot import ACTION

_MAX_GAP_S = 0.5
_MAX_DEFAULT_FPS = 100
_MIN_VIDEO_PX = 64  # the AV1 encoder's


class Exported(NamedTuple):
    episodes: int
    frames: int
    fps: int
    remarks: list[str]


def export(
    recording: Recording,
    out: Path,
    *,
    span: Span,
    patterns: Sequence[str],
    fps: int | None,
    task: str | None,
    as_video: bool,
) -> Exported:
    """Reads the recording twice. `out` appears only once it is whole."""
    if os.path.lexists(out):
        raise in_the_way(out)

    def entries() -> Iterator[Entry]:
        return in_capture_order(recording.entries(span, lambda packet: is_on(packet, patterns)))

    survey = Survey(entries())
    streams = survey.streams()
    if not (sensed := [stream for key, stream in streams.items() if key.feature != ACTION]):
        raise BusError("bad_input", f"{recording.name} has no camera or state on {listing(patterns)} at that time")
    slowest_hz = min(stream.rate_hz or _MAX_DEFAULT_FPS for stream in sensed)
    fps = fps or min(max(round(slowest_hz), 1), _MAX_DEFAULT_FPS)
    grid = Grid(list(streams), fps, max(_MAX_GAP_S, 2 / slowest_hz), survey.max_latency_s)
    frames = grid.frames((entry.time_s, samples_of(entry)) for entry in entries())
    # Half a frame on, since a tick's orders and outcome are stamped a moment after its reading.
    half_s = 0.5 / fps
    stretches = groupby(frames, lambda frame: (survey.episode_at(frame.time_s + half_s), frame.stretch))
    episodes = (
        (_row(frame, streams, survey.task_at(frame.time_s + half_s) if task is None else task) for frame in stretch)
        for (episode, _), stretch in stretches
        if episode is not None
    )
    features = {key.feature: _feature(stream, as_video) for key, stream in streams.items()}
    return Exported(*_write(episodes, features, fps, out), fps, _remarks(streams))


def _write(
    episodes: Iterable[Iterable[dict[str, Any]]], features: dict[str, Any], fps: int, out: Path
) -> tuple[int, int]:
    """Returns the numbers of episodes and frames."""
    os.environ.setdefault("SVT_LOG", "1")  # or the encoder prints its settings for every video
    with needs_extra("lerobot"):
        import datasets  # type: ignore[import-untyped]
        from lerobot.datasets import LeRobotDataset

    datasets.disable_progress_bars()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".nori-bus-export-", dir=out.parent) as scratch:
            root = Path(scratch, "dataset")
            dataset = LeRobotDataset.create(
                "local/recording", fps, features, root, streaming_encoding=True, encoder_drop_on_full=False
            )
            try:
                for rows in episodes:
                    for row in rows:
                        dataset.add_frame(row)
                    dataset.save_episode()
            finally:
                dataset.finalize()
            if not dataset.meta.total_frames:
                raise BusError("bad_input", f"at no time of an episode are all of {listing(features)} there")
            root.rename(out)
    except (OSError, RuntimeError) as error:
        raise BusError("bad_output", f"cannot write {printable(f'{out}: {error}')}") from None
    return dataset.meta.total_episodes, dataset.meta.total_frames


def _feature(stream: Stream, as_video: bool) -> dict[str, Any]:
    if len(stream.shape) == 1:
        return {"dtype": "float32", "shape": stream.shape, "names": stream.names and list(stream.names)}
    fits_video = all(size >= _MIN_VIDEO_PX and size % 2 == 0 for size in stream.shape[:2])
    dtype = "video" if as_video and fits_video else "image"
    return {"dtype": dtype, "shape": stream.shape, "names": ["height", "width", "channels"]}


def _row(frame: Frame, streams: Mapping[Key, Stream], task: str) -> dict[str, Any]:
    return {"task": task} | {key.feature: _array(value, streams[key]) for key, _, value in frame.samples}


def _array(value: Image | State, stream: Stream) -> np.ndarray:
    if isinstance(value, Image):
        return value.to_rgb()
    if value.names and stream.names and value.names != stream.names:
        return value.values[[value.names.index(name) for name in stream.names]]
    return value.values


def _remarks(streams: Mapping[Key, Stream]) -> list[str]:
    remarks = []
    if sensed := [key.feature for key in streams if key.is_from_calls and key.feature != ACTION]:
        remarks.append(f"{listing(sensed)} came from the calls, as no topic had them")
    if Key(ACTION, True) in streams:
        remarks.append("the actions are the policy's chunks, as the robot published none on <robot>/actions")
    elif Key(ACTION, False) not in streams:
        remarks.append("the dataset has no actions: there is no act, and no map of joints on <robot>/actions")
    return remarks
