"""A recording's messages as samples of a dataset's features, and the first pass that finds out what there is."""

import statistics
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nori_bus.errors import BusError, listing, printable
from nori_bus.recording.format import is_joint_map
from nori_bus.recording.reader import Entry, latency_s
from nori_bus.wire import topics
from nori_bus.wire.arrays import Floats
from nori_bus.wire.images import Image
from nori_bus.wire.matching import name_by_position, short_camera_name
from nori_bus.wire.messages import Call, Chunk, State
from nori_foreign.lerobot import ACTION, IMAGES, STATE

_INTERVALS_FOR_A_RATE = 512


class Key(NamedTuple):
    feature: str
    is_from_calls: bool  # used only if the robot published no such topic


class Sample(NamedTuple):
    key: Key
    time_s: float
    value: Image | State


def samples_of(entry: Entry) -> Iterator[Sample]:
    time_s, message, _ = entry
    name = message.topic.partition("/")[2]
    if message.image:
        yield Sample(Key(IMAGES + name.removeprefix("camera/"), False), time_s, message.image)
    elif name == "state" and message.state:
        yield Sample(Key(STATE, False), time_s, message.state)
    elif name == "actions" and message.data and is_joint_map(message.data):
        yield Sample(Key(ACTION, False), time_s, _vector(np.array([*message.data.values()], np.float32), message.data))
    elif message.call and (chunk := message.call.chunk):
        yield from _samples_of_act(message.call.request, chunk, time_s - latency_s(chunk))


def _samples_of_act(call: Call, chunk: Chunk, time_s: float) -> Iterator[Sample]:
    meta = chunk.meta
    images = call.images if isinstance(call.images, dict) else name_by_position(call.images or [], meta.cameras)
    for camera, image in images.items():
        yield Sample(Key(IMAGES + short_camera_name(camera), True), time_s, image)
    if call.state:
        yield Sample(Key(STATE, True), time_s, _vector(call.state.values, meta.state_names))
    for row, action in enumerate(chunk.actions if meta.chunk_hz else chunk.actions[:1]):
        yield Sample(Key(ACTION, True), time_s + row / (meta.chunk_hz or 1), _vector(action, meta.joints))


def _vector(values: Floats, names: Iterable[str]) -> State:
    given = tuple(names)
    return State(values=values, names=given if len(given) == len(values) else None)


@dataclass
class Stream:
    """One feature's samples, in outline."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    last_s: float
    intervals_s: list[float] = field(default_factory=list)
    change_s: float | None = None  # when its shape or its names first changed

    @property
    def rate_hz(self) -> float | None:
        return 1 / statistics.median(self.intervals_s) if self.intervals_s else None


class Timeline:
    """A value that changes now and then."""

    def __init__(self, first: Any) -> None:
        self._times_s: list[float] = []
        self._values = [first]

    @property
    def last(self) -> Any:
        return self._values[-1]

    def set(self, time_s: float, value: Hashable) -> None:
        if value != self.last:
            self._times_s.append(max([time_s, *self._times_s[-1:]]))
            self._values.append(value)

    def at(self, time_s: float) -> Any:
        return self._values[bisect_right(self._times_s, time_s)]


class Survey:
    """Reads all the entries of one robot."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.max_latency_s = 0.0
        self._streams: dict[Key, Stream] = {}
        self._runs = Timeline(None)  # the episode that `nori-bus robot` is playing, if it is
        self._resets = Timeline(0)
        self._tasks = Timeline("")
        self._first_task = ""
        self._has_motion = False
        self._reset_s: dict[Hashable, float | None] = {}  # each session's last
        robots = set()
        for entry in entries:
            robots.add(topics.robot_of(entry.message.topic))
            self._follow(entry)
            for sample in samples_of(entry):
                self._note(sample)
        if len(robots) > 1:
            choice = printable(f"--topic '{min(robots)}/*'")
            raise BusError("bad_setting", f"a dataset is of one robot, not {listing(sorted(robots))}: give {choice}")

    def streams(self) -> dict[Key, Stream]:
        """Cameras first, then state, then actions."""
        published = {_kind(key) for key in self._streams if not key.is_from_calls}
        keys = [key for key in self._streams if not (key.is_from_calls and _kind(key) in published)]
        for key in keys:
            if (change_s := self._streams[key].change_s) is not None:
                raise BusError(
                    "bad_input",
                    f"{printable(key.feature)} changes its size or its names at {change_s:.2f} s: export one side of "
                    "that, with --from-s or --to-s",
                )
        return {key: self._streams[key] for key in sorted(keys, key=lambda key: (key.feature == ACTION, key))}

    def episode_at(self, time_s: float) -> Hashable:
        """None between episodes."""
        return (self._runs if self._has_motion else self._resets).at(time_s)  # type: ignore[no-any-return]

    def task_at(self, time_s: float) -> str:
        return self._tasks.at(time_s) or self._first_task

    def _note(self, sample: Sample) -> None:
        key, time_s, value = sample
        shape, names = (
            ((value.height, value.width, 3), None) if isinstance(value, Image) else (value.values.shape, value.names)
        )
        stream = self._streams.setdefault(key, Stream(shape, names, time_s))
        if stream.change_s is None and (shape, set(names or ())) != (stream.shape, set(stream.names or ())):
            stream.change_s = time_s
        if time_s > stream.last_s and len(stream.intervals_s) < _INTERVALS_FOR_A_RATE:
            stream.intervals_s.append(time_s - stream.last_s)
        stream.last_s = time_s

    def _follow(self, entry: Entry) -> None:
        time_s, message, _ = entry
        name, data = message.topic.partition("/")[2], message.data if isinstance(message.data, dict) else {}
        if name == "motion" and isinstance(data.get("episode"), int) and "motion" in data:
            self._has_motion = True
            run = message.sender, data["episode"]
            goes_on = data["motion"] == "playing" or (data["motion"] == "holding" and self._runs.last == run)
            self._runs.set(time_s, run if goes_on else None)
        elif name == "episodes":
            self._runs.set(time_s, None)
        elif name == "chunks" and isinstance(data.get("task"), str):  # a flight record's
            self._set_task(time_s, data["task"])
        elif (record := message.call) and record.chunk:
            request, session = record.request, (record.key, record.request.session)
            self.max_latency_s = max(self.max_latency_s, latency_s(record.chunk))
            observed_s = time_s - latency_s(record.chunk)
            if self._reset_s.setdefault(session, record.reset_s) != record.reset_s:
                self._reset_s[session] = record.reset_s
                self._resets.set(
                    min(observed_s, time_s - _since_reset_s(request, record.reset_s)), self._resets.last + 1
                )
            self._set_task(observed_s, request.instruction)

    def _set_task(self, time_s: float, instruction: str) -> None:
        self._tasks.set(time_s, instruction)
        self._first_task = self._first_task or instruction


def _kind(key: Key) -> str:
    return IMAGES if key.feature.startswith(IMAGES) else key.feature


def _since_reset_s(call: Call, reset_s: float | None) -> float:
    return 0.0 if call.now_s is None or reset_s is None else call.now_s + (call.offset_s or 0.0) - reset_s
