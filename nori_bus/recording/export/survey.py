"""The first pass over a recording, which finds out what it holds."""

import statistics
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nori_bus.recording.export.samples import Feature, Key, Sample, samples_of
from nori_bus.recording.reader import Entry, latency_s
from nori_bus.wire import topics
from nori_bus.wire.depth import Depth
from nori_bus.wire.messages import Call, State

_INTERVALS_FOR_A_RATE = 512
_ORDER = ("camera", "depth", "state", "action")

ValueT = TypeVar("ValueT")


@dataclass
class Stream:
    """One feature's samples, in outline."""

    key: Key
    shape: tuple[int, ...]  # of a frame: height, width, channels
    names: tuple[str, ...] | None
    last_s: float
    intervals_s: list[float] = field(default_factory=list)
    change_s: float | None = None  # when its shape or its names first changed

    @property
    def feature(self) -> Feature:
        return self.key.feature

    @property
    def is_from_calls(self) -> bool:
        return self.key.is_from_calls

    @property
    def rate_hz(self) -> float | None:
        return 1 / statistics.median(self.intervals_s) if self.intervals_s else None


class Timeline(Generic[ValueT]):
    """A value that changes now and then."""

    def __init__(self, first: ValueT) -> None:
        self._times_s: list[float] = []
        self.values = [first]

    def set(self, time_s: float, value: ValueT) -> None:
        if value != self.values[-1]:
            self._times_s.append(max([time_s, *self._times_s[-1:]]))
            self.values.append(value)

    def at(self, time_s: float) -> ValueT:
        return self.values[bisect_right(self._times_s, time_s)]


class Survey:
    """Times are the entries'."""

    def __init__(self) -> None:
        self.robots: set[str] = set()
        self.max_latency_s = 0.0
        self.sends_deltas = False  # to its driver
        self.delta_chunk_hz: float | None = None  # the rate of the policy's rows, if they hold deltas
        self.resets = Timeline(1)  # the episodes of a robot that does not number them
        self._streams: dict[Key, Stream] = {}
        self._tasks = Timeline("")
        self._first_task = ""
        self._reset_s: dict[Hashable, float | None] = {}  # each session's last

    def add(self, entry: Entry) -> None:
        self.robots.add(topics.robot_of(entry.message.topic))
        self._follow(entry)
        for sample in samples_of(entry):
            self._note(sample)

    def streams(self) -> dict[Feature, Stream]:
        """Cameras first, then depth, state and actions."""
        published = {key.feature.kind for key in self._streams if not key.is_from_calls}
        keys = [key for key in self._streams if not (key.is_from_calls and key.feature.kind in published)]
        keys.sort(key=lambda key: (_ORDER.index(key.feature.kind), key))
        return {key.feature: self._streams[key] for key in keys}

    def task_at(self, time_s: float) -> str:
        return self._tasks.at(time_s) or self._first_task

    def _note(self, sample: Sample) -> None:
        key, time_s, value = sample
        if isinstance(value, State):
            shape, names = value.values.shape, value.names
        else:
            shape, names = (value.height, value.width, 1 if isinstance(value, Depth) else 3), None
        stream = self._streams.setdefault(key, Stream(key, shape, names, time_s))
        if stream.change_s is None and (shape, set(names or ())) != (stream.shape, set(stream.names or ())):
            stream.change_s = time_s
        if time_s > stream.last_s and len(stream.intervals_s) < _INTERVALS_FOR_A_RATE:
            stream.intervals_s.append(time_s - stream.last_s)
        stream.last_s = time_s

    def _follow(self, entry: Entry) -> None:
        time_s, message, _ = entry
        name, data = message.topic.partition("/")[2], message.data if isinstance(message.data, dict) else {}
        if name == "motion":
            kinds = data.get("action_kinds")
            self.sends_deltas |= isinstance(kinds, dict) and "delta" in kinds.values()
        elif name == "chunks" and isinstance(data.get("task"), str):
            self._set_task(time_s, data["task"])
        elif (record := message.call) and record.chunk:
            request, session = record.request, (record.key, record.request.session)
            self.max_latency_s = max(self.max_latency_s, latency_s(record.chunk))
            if "delta" in record.chunk.meta.action_kinds.values():
                self.delta_chunk_hz = record.chunk.meta.chunk_hz
            observed_s = time_s - latency_s(record.chunk)
            if self._reset_s.setdefault(session, record.reset_s) != record.reset_s:
                self._reset_s[session] = record.reset_s
                reset_s = min(observed_s, time_s - _since_reset_s(request, record.reset_s))
                self.resets.set(reset_s, self.resets.values[-1] + 1)
            self._set_task(observed_s, request.instruction)

    def _set_task(self, time_s: float, instruction: str) -> None:
        self._tasks.set(time_s, instruction)
        self._first_task = self._first_task or instruction


def _since_reset_s(call: Call, reset_s: float | None) -> float:
    return 0.0 if call.now_s is None or reset_s is None else call.now_s + (call.offset_s or 0.0) - reset_s
