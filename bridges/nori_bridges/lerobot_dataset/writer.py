"""Takes written as a LeRobot dataset by LeRobot's own writer, and merged by its own tools."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nori_bridges.lerobot_dataset.layout import INTERVENTION, INTERVENTION_FEATURE, Layout
from nori_bus import BusError
from nori_bus.sdk import listing, needs_extra
from nori_bus.sdk.recordings import Episode, Row

with needs_extra("lerobot"):
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]
    from lerobot.configs.video import VIDEO_ENCODER_INFO_KEYS, encoder_config_from_video_info, is_depth_map
    from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata
    from lerobot.datasets.aggregate import aggregate_datasets
    from lerobot.datasets.compute_stats import aggregate_stats, compute_episode_stats
    from lerobot.datasets.dataset_tools import add_features
    from lerobot.datasets.feature_utils import features_equal_for_merge
    from lerobot.datasets.io_utils import write_info, write_stats

# In the table of episodes. Unlike features, its columns need not be the same in datasets that are merged.
_MARKS = {
    "outcome": pa.string(),
    "score": pa.float64(),
    "note": pa.string(),
    "policy": pa.string(),
    "checkpoint": pa.string(),
    "run": pa.string(),
    "number": pa.int64(),
}


class Written(NamedTuple):
    episode: Episode
    interventions: list[bool]  # by frame


def write(
    takes: Iterable[tuple[Episode, Iterable[Row]]], layout: Layout, task: str | None, root: Path
) -> tuple[list[Written], bool]:
    """Also returns whether every frame has a task."""
    dataset = LeRobotDataset.create(
        str(root),
        layout.fps,
        copy.deepcopy(layout.features),
        root,
        robot_type=layout.robot_type,
        rgb_encoder=_encoder(layout.features, for_depth=False),
        depth_encoder=_encoder(layout.features, for_depth=True),
        streaming_encoding=True,
        encoder_drop_on_full=False,
    )
    written, tasks = [], set()
    try:
        for episode, rows in takes:
            written.append(Written(episode, []))
            for row in rows:
                tasks.add(text := row.task if task is None else task)
                dataset.add_frame({**layout.frame(row), "task": text})
                written[-1].interventions.append(row.role == "human")
            dataset.save_episode()
    finally:
        dataset.finalize()
    if not written:
        raise BusError("bad_input", f"at no time of a chosen episode are all of {listing(layout.sources)} there")
    _add_episode_columns(root, _marks(written))
    return written, "" not in tasks


def describe_like(root: Path, other: LeRobotDatasetMetadata, name: str) -> None:
    """Each version of LeRobot puts other remarks in a feature, and a merge needs them equal."""
    info = LeRobotDatasetMetadata(str(root), root).info
    for key, theirs in other.features.items():
        ours, info.features[key] = info.features[key], copy.deepcopy(theirs)
        if ours["dtype"] == "video" and (facts := info.features[key].get("info")):
            facts.update(
                {fact: ours["info"][fact] for fact in ours["info"].keys() & {*facts, *VIDEO_ENCODER_INFO_KEYS}}
            )
    if unlike := [
        key
        for key, ours in info.features.items()
        if not features_equal_for_merge({key: ours}, {key: other.features[key]})
    ]:
        raise BusError("unsupported", f"{listing(unlike)} cannot be encoded here as it is in {name}")
    write_info(info, root)


def merge(other: LeRobotDatasetMetadata, ours: Path, written: Sequence[Written], scratch: Path) -> Path:
    """The other's episodes, then ours. If it has no `intervention`, its frames get false."""
    roots, merged = [other.root, ours], scratch / "merged"
    aggregate_datasets([str(root) for root in roots], str(merged), roots, merged)
    flags = np.concatenate([np.zeros(other.total_frames, bool), *(take.interventions for take in written)])
    if INTERVENTION in other.features or not flags.any():
        return merged
    added = {INTERVENTION: (flags, dict(INTERVENTION_FEATURE))}
    whole = add_features(LeRobotDataset(str(merged), merged), added, scratch / "whole", str(scratch / "whole"))
    _add_intervention_stats(whole, flags)
    return Path(whole.root)


def _encoder(features: Mapping[str, Any], *, for_depth: bool) -> Any:
    """That of the videos that these features describe, or LeRobot's default."""
    videos = (one for one in features.values() if one["dtype"] == "video" and is_depth_map(one) == for_depth)
    facts = next((video.get("info") or video.get("video_info") or {} for video in videos), None)
    return None if facts is None else encoder_config_from_video_info({**facts, "is_depth_map": for_depth})


def _marks(written: Sequence[Written]) -> dict[str, pa.Array]:
    marks = {name: pa.array([getattr(take.episode, name) for take in written], kind) for name, kind in _MARKS.items()}
    spans = [_spans(take.interventions) for take in written]
    return marks | {"corrections": pa.array(spans, pa.list_(pa.list_(pa.int64())))}


def _add_intervention_stats(dataset: LeRobotDataset, flags: np.ndarray) -> None:
    """`add_features` computes none, and without them the dataset would not load once an episode is added to it."""
    by_episode = np.split(flags, np.cumsum(dataset.meta.episodes["length"])[:-1])
    stats = [compute_episode_stats({INTERVENTION: part}, {INTERVENTION: INTERVENTION_FEATURE}) for part in by_episode]
    columns = {
        f"stats/{INTERVENTION}/{name}": pa.array([episode[INTERVENTION][name].tolist() for episode in stats])
        for name in stats[0][INTERVENTION]
    }
    _add_episode_columns(dataset.root, columns)
    write_stats({**(dataset.meta.stats or {}), **aggregate_stats(stats)}, dataset.root)


def _add_episode_columns(root: Path, columns: Mapping[str, pa.Array]) -> None:
    for path in root.glob("meta/episodes/*/*.parquet"):
        table = pq.read_table(path)
        for name, values in columns.items():
            table = table.append_column(name, values.take(table["episode_index"]))
        pq.write_table(table.replace_schema_metadata(), path)


def _spans(flags: Sequence[bool]) -> list[tuple[int, int]]:
    """Of each run of true: its first index, and the one after its last."""
    runs = (list(run) for is_true, run in groupby(range(len(flags)), flags.__getitem__) if is_true)
    return [(run[0], run[-1] + 1) for run in runs]
