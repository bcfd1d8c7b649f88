"""A dataset's rate, robot type and features: those of the recordings, or those of a dataset to merge with."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nori_bus import BusError, Depth, Image, State, printable
from nori_bus.sdk import listing, short_joint_name
from nori_bus.sdk.recordings import Clip, Feature, Footage, Row, Stream
from nori_foreign.lerobot import ACTION, DEPTH_SUFFIX, IMAGES, STATE, value_names

INTERVENTION = "intervention"
INTERVENTION_FEATURE = {"dtype": "bool", "shape": (1,), "names": None}
_MIN_VIDEO_PX = 64  # the AV1 encoder's


@dataclass
class Layout:
    fps: int
    robot_type: str | None
    features: dict[str, Any]  # as LeRobot describes them, without those that it adds by itself
    sources: dict[str, Feature] = field(default_factory=dict)  # of each, but for `intervention`
    remarks: list[str] = field(default_factory=list)

    def frame(self, row: Row) -> dict[str, Any]:
        frame = {key: _array(row.values[source], self.features[key]) for key, source in self.sources.items()}
        return frame | ({INTERVENTION: np.array([row.role == "human"])} if INTERVENTION in self.features else {})


def own_layout(footage: Footage, fps: int | None, robot_type: str | None, *, as_video: bool) -> Layout:
    """The features that `lerobot-record` would give this robot, and `intervention` if anybody took over."""
    first = footage.clips[0]
    features = {key: _described(stream, as_video) for key, stream in _streams(first).items()}
    layout = Layout(fps or footage.fps(), robot_type or footage.robot_type(), features)
    for clip in footage.clips:
        if spare := _fit(layout, clip, first.name):
            raise BusError("bad_input", f"{clip.name} has {listing(spare)}, and {first.name} has not")
    if any(clip.has_corrections for clip in footage.clips):
        features[INTERVENTION] = dict(INTERVENTION_FEATURE)
    return layout


def layout_like(other: Any, name: str, footage: Footage, fps: int | None, robot_type: str | None) -> Layout:
    """`other` is a dataset's metadata."""
    from lerobot.utils.constants import DEFAULT_FEATURES

    if fps not in (None, other.fps):
        raise BusError("bad_setting", f"{name} has {other.fps} fps, so leave out --fps")
    if other.robot_type and (ours := robot_type or footage.robot_type()) not in (None, other.robot_type):
        raise BusError(
            "bad_input",
            printable(
                f"{name} is of a robot of type {other.robot_type}, not {ours}; if they are alike, give "
                f"--robot-type {other.robot_type}"
            ),
        )
    features = {key: copy.deepcopy(feature) for key, feature in other.features.items() if key not in DEFAULT_FEATURES}
    layout = Layout(other.fps, other.robot_type, features)
    if spare := {item for clip in footage.clips for item in _fit(layout, clip, name)}:
        layout.remarks.append(f"left out, as {name} has no such thing: {listing(sorted(spare))}")
    return layout


def _streams(clip: Clip) -> dict[str, Stream]:
    """By LeRobot's names."""
    streams: dict[str, Stream] = {}
    for feature, stream in clip.streams.items():
        camera = IMAGES + feature.camera
        key = {"camera": camera, "depth": camera + DEPTH_SUFFIX, "state": STATE, "action": ACTION}[feature.kind]
        if other := streams.get(key):
            problem = f"{other.feature} and {feature} would both be {printable(key)}"
            raise BusError("bad_input", f"in {clip.name}, {problem}: leave one out with --topic")
        streams[key] = stream
    return streams


def _described(stream: Stream, as_video: bool) -> dict[str, Any]:
    if len(stream.shape) == 1:
        return {"dtype": "float32", "shape": stream.shape, "names": stream.names and list(stream.names)}
    fits_video = all(size >= _MIN_VIDEO_PX and size % 2 == 0 for size in stream.shape[:2])
    return {
        "dtype": "video" if as_video and fits_video else "image",
        "shape": stream.shape,
        "names": ["height", "width", "channels"],
        "info": {"is_depth_map": stream.feature.kind == "depth"},
    }


def _fit(layout: Layout, clip: Clip, owner: str) -> list[str]:
    """Refuses a clip that cannot fill the layout, which is `owner`'s. Returns what it has to spare."""
    streams = _streams(clip)
    wanted = {key: feature for key, feature in layout.features.items() if key != INTERVENTION}
    if absent := [key for key in wanted if key not in streams]:
        raise BusError("bad_input", f"{owner} has {listing(absent)}, and {clip.name} has only {listing(streams)}")
    spare = [key for key in streams if key not in wanted]
    for key, feature in wanted.items():
        stream, names = streams[key], value_names(feature) if len(streams[key].shape) == 1 else ()
        layout.sources[key] = stream.feature
        if names and stream.names:
            if absent := _not_among(names, stream.names):
                problem = f"{key} has {listing(absent)} in {owner}, and only {listing(stream.names)} in {clip.name}"
                raise BusError("bad_input", problem)
            spare += [f"{name} in {key}" for name in _not_among(stream.names, names)]
        elif stream.shape != _channels_last(feature):
            problem = f"has the shape {tuple(feature['shape'])} in {owner}, and {stream.shape} in {clip.name}"
            raise BusError("bad_input", f"{printable(key)} {problem}")
        elif len(stream.shape) == 1 and bool(names) != bool(stream.names):
            layout.remarks.append(f"{key} has no names in {clip.name if names else owner}, so its order is unchecked")
    return spare


def _not_among(names: Collection[str], others: Collection[str]) -> list[str]:
    known = set(map(short_joint_name, others))
    return [name for name in names if short_joint_name(name) not in known]


def _channels_last(feature: Mapping[str, Any]) -> tuple[int, ...]:
    shape = tuple(feature["shape"])
    is_channels_first = len(shape) == 3 and (feature.get("names") or [""])[0] in ("channel", "channels")
    return (*shape[1:], shape[0]) if is_channels_first else shape


def _array(value: Image | Depth | State, feature: Mapping[str, Any]) -> np.ndarray:
    if isinstance(value, Image | Depth):
        pixels = value.to_rgb() if isinstance(value, Image) else value.to_millimetres()[..., np.newaxis]
        return pixels if pixels.shape == tuple(feature["shape"]) else pixels.transpose(2, 0, 1)
    names, values = value_names(feature), value.values
    if value.names and names and value.names != names:
        position = {short_joint_name(name): at for at, name in enumerate(value.names)}
        values = values[[position[short_joint_name(name)] for name in names]]
    return values.astype(feature["dtype"], copy=False)
