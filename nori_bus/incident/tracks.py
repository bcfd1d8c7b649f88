"""The first pass over a recording: each robot's numbers over time, and when its cameras took their frames."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nori_bus.recording.container import Packet
from nori_bus.recording.format import DROPS_TOPIC, content_of, is_joint_map, is_on
from nori_bus.recording.reader import Entry, Recording, Span, latency_s
from nori_bus.recording.robot_topics import parse
from nori_bus.recording.runs import Run, RunReader, tells_of_run
from nori_bus.wire.matching import short_joint_name
from nori_bus.wire.messages import Call, Chunk
from nori_bus.wire.meta import Meta
from nori_bus.wire.topics import robot_of

Values = NDArray[np.float64]

MEASURED, EXECUTED, CALIBRATED, MODEL = "state", "actions", "actions/calibrated", "actions/model"
CALL_STATE, CALL_ACTIONS = "calls/state", "calls/actions"

_MAX_TABLES = 64  # of a robot: one for each topic and set of names


class Table:
    """Rows of named values, at times in seconds since the file's first message."""

    def __init__(self) -> None:
        self._times_s, self._values = array("d"), array("f")

    def add(self, time_s: float, values: Sequence[float]) -> None:
        self._times_s.append(time_s)
        self._values.extend(values)

    def drop_from(self, time_s: float, width: int) -> None:
        while self._times_s and self._times_s[-1] >= time_s:
            del self._times_s[-1], self._values[-width:]

    def arrays(self) -> tuple[Values, NDArray[np.float32]]:
        return np.asarray(self._times_s), np.asarray(self._values).reshape(len(self._times_s), -1)


@dataclass
class Camera:
    is_from_calls: bool
    times_s: list[float] = field(default_factory=list)
    size_bytes: int = 0


@dataclass
class Tracks:
    """Of one robot."""

    run: Run
    tables: dict[tuple[str, str, tuple[str, ...]], Table] = field(default_factory=dict)  # by source, session and names
    cameras: dict[str, Camera] = field(default_factory=dict)  # by topic
    meta: Meta | None = None  # of the last call
    dropped: int = 0  # messages that the recorder missed

    def series(self, source: str) -> dict[str, tuple[Values, Values]]:
        """Each value's times and values, by its name. Those that have no names are numbered."""
        parts: dict[str, list[tuple[Values, NDArray[np.float32]]]] = defaultdict(list)
        has_sessions = len({session for its_source, session, _ in self.tables if its_source == source}) > 1
        for (its_source, session, names), table in self.tables.items():
            if its_source == source:
                times_s, rows = table.arrays()
                for column, name in enumerate(self._named(names)):
                    parts[f"{session}: {name}" if has_sessions and session else name].append((times_s, rows[:, column]))
        series = {}
        for name, found in parts.items():
            times_s, values = (np.concatenate(arrays, dtype=np.float64) for arrays in zip(*found, strict=True))
            order = np.argsort(times_s, kind="stable")
            series[name] = times_s[order], values[order]
        return series

    def table(self, source: str, names: Sequence[str], session: str = "") -> Table:
        key = source, session, tuple(names)
        if key not in self.tables and len(self.tables) < _MAX_TABLES:
            self.tables[key] = Table()
        return self.tables.get(key) or Table()

    def _named(self, names: Sequence[str]) -> list[str]:
        if not any(names) and self.meta and len(self.meta.state_names) == len(names):
            names = self.meta.state_names
        return [short_joint_name(name) or str(column) for column, name in enumerate(names)]


def read_tracks(recording: Recording, span: Span, patterns: Sequence[str]) -> list[Tracks]:
    """Episodes and events are those of the whole file, since a mark may come long after the span."""
    robots: dict[str, Tracks] = {}
    dropped: Counter[str] = Counter()
    runs, origin_s = RunReader(), recording.unix_times_s[0]

    def tracks_of(topic: str) -> Tracks:
        robot = robot_of(topic)
        return robots.get(robot) or robots.setdefault(robot, Tracks(Run(robot, origin_s)))

    def is_wanted(packet: Packet) -> bool:
        """A frame is only noted, which saves decoding it."""
        topic, content, time_s = packet.channel.topic, content_of(packet), packet.time_ns / 1e9 - origin_s
        if not is_on(packet, patterns):
            return topic == DROPS_TOPIC
        if content in ("image", "call_image") and time_s in span:
            camera = tracks_of(topic).cameras.setdefault(topic, Camera(is_from_calls=content == "call_image"))
            camera.times_s.append(time_s)
            camera.size_bytes += len(packet.data)
        return tells_of_run(packet) or (time_s in span and topic.partition("/")[2].startswith((MEASURED, EXECUTED)))

    for entry in recording.entries(wanted=is_wanted):
        runs.add(entry)
        if entry.message.topic == DROPS_TOPIC:
            for topic, count in (parse(entry.message.data, dict[str, int]) or {}).items():
                dropped[robot_of(topic)] += count
        elif entry.time_s in span:
            _add(tracks_of(entry.message.topic), entry)
    for run in runs.runs():
        if run.robot in robots:
            robots[run.robot].run = run
    for robot, tracks in robots.items():
        tracks.dropped = dropped[robot]
        if not all(camera.is_from_calls for camera in tracks.cameras.values()):
            tracks.cameras = {topic: camera for topic, camera in tracks.cameras.items() if not camera.is_from_calls}
    return [robots[robot] for robot in sorted(robots)]


def _add(tracks: Tracks, entry: Entry) -> None:
    time_s, message, _ = entry
    name = message.topic.partition("/")[2]
    if name == MEASURED and (state := message.state) and len(state.values):
        tracks.table(MEASURED, state.names or [""] * len(state.values)).add(time_s, state.values.tolist())
    elif name.startswith(EXECUTED) and isinstance(message.data, dict) and is_joint_map(message.data):
        source, _, arm = name.rpartition("/") if name.count("/") == 2 else (name, "", "")
        session = arm if source == MODEL else ""  # each arm's policy has the same names
        tracks.table(source, list(message.data), session).add(time_s, list(message.data.values()))
    elif message.call and message.call.chunk:
        _add_act(tracks, time_s - latency_s(message.call.chunk), message.call.request, message.call.chunk)


def _add_act(tracks: Tracks, observed_s: float, call: Call, chunk: Chunk) -> None:
    """A chunk's rows are laid out from its observation, up to the next chunk's."""
    meta = tracks.meta = chunk.meta
    session, width = call.session, chunk.actions.shape[1]
    if call.state and len(values := call.state.values):
        tracks.table(CALL_STATE, call.state.names or [""] * len(values), session).add(observed_s, values.tolist())
    table = tracks.table(CALL_ACTIONS, meta.joints or [str(column) for column in range(width)], session)
    table.drop_from(observed_s, width)
    for row, action in enumerate(chunk.actions.tolist()[: None if meta.chunk_hz else 1]):
        table.add(observed_s + row / (meta.chunk_hz or math.inf), action)
