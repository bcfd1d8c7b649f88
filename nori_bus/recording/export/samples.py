"""A recording's messages as samples of a dataset's features."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from nori_bus.errors import printable
from nori_bus.recording.format import is_joint_map
from nori_bus.recording.reader import Entry, latency_s
from nori_bus.wire.arrays import Floats
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.matching import name_by_position, short_camera_name
from nori_bus.wire.messages import Call, Chunk, State

Value = Image | Depth | State


class Feature(NamedTuple):
    kind: Literal["camera", "depth", "state", "action"]
    camera: str = ""

    def __str__(self) -> str:
        return printable(f"{self.kind} {self.camera}".strip())


STATE, ACTION = Feature("state"), Feature("action")


class Key(NamedTuple):
    feature: Feature
    is_from_calls: bool = False  # used only if the robot published no such topic


class Sample(NamedTuple):
    key: Key
    time_s: float
    value: Value


def samples_of(entry: Entry) -> Iterator[Sample]:
    time_s, message, _ = entry
    name = message.topic.partition("/")[2]
    if message.image:
        yield Sample(Key(Feature("camera", name.removeprefix("camera/"))), time_s, message.image)
    elif message.depth:
        yield Sample(Key(Feature("depth", name.removeprefix("depth/"))), time_s, message.depth)
    elif name == "state" and message.state:
        yield Sample(Key(STATE), time_s, message.state)
    elif name == "actions" and message.data and is_joint_map(message.data):
        yield Sample(Key(ACTION), time_s, _vector(np.array([*message.data.values()], np.float32), message.data))
    elif message.call and (chunk := message.call.chunk):
        yield from _samples_of_act(message.call.request, chunk, time_s - latency_s(chunk))


def _samples_of_act(call: Call, chunk: Chunk, time_s: float) -> Iterator[Sample]:
    meta = chunk.meta
    images = call.images if isinstance(call.images, dict) else name_by_position(call.images or [], meta.cameras)
    for camera, image in images.items():
        yield Sample(Key(Feature("camera", short_camera_name(camera)), True), time_s, image)
    for camera, depth in (call.depths or {}).items():
        yield Sample(Key(Feature("depth", short_camera_name(camera)), True), time_s, depth)
    if call.state:
        yield Sample(Key(STATE, True), time_s, _vector(call.state.values, meta.state_names))
    for row, action in enumerate(chunk.actions if meta.chunk_hz else chunk.actions[:1]):
        yield Sample(Key(ACTION, True), time_s + row / (meta.chunk_hz or 1), _vector(action, meta.joints))


def _vector(values: Floats, names: Iterable[str]) -> State:
    given = tuple(names)
    return State(values=values, names=given if len(given) == len(values) else None)
