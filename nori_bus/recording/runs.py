"""What each robot did in a recording: its episodes, ticks, events and acts. All times are Unix time.

It reads the files of `robot --record` and `record`, and flight records. What the robot did not state, as in the first
release's files, is worked out from the ticks and calls. No frame is decoded, and like ticks are kept as one stretch.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, TypeVar

from nori_bus.recording.container import Packet
from nori_bus.recording.episodes import Episode, Stamp
from nori_bus.recording.format import content_of, is_on
from nori_bus.recording.reader import WHOLE, Entry, Recording, Span, latency_s
from nori_bus.recording.robot_topics import ChunkReport, EpisodeReport, EventReport, MotionReport, parse
from nori_bus.wire.messages import CallRecord, Message

_TOPICS = ("motion", "events", "episodes", "chunks")
_ANONYMOUS_SENDER = "flight"  # every flight record of the first release has it
LONGEST_TICK_S = 2.0  # a longer silence is a hole in the recording
_SAME_TICK_S = 0.005  # `record` stamps the messages of one tick a little apart


class Event(NamedTuple):
    time_s: float
    kind: str
    text: str
    session: str = ""


class Act(NamedTuple):
    """A chunk that came."""

    time_s: float
    task: str
    policy: str
    checkpoint: str
    latency_ms: float | None


ItemT = TypeVar("ItemT", Event, Act)


class Doing(NamedTuple):
    """What one tick says."""

    sender: str
    episode: int  # the last that began; see `Run.episode_at` for whether it still runs
    motion: str
    by: str  # "policy", "human" or "none"
    starved: bool | None  # None: the robot did not say

    @property
    def is_driven(self) -> bool:
        return self.by != "none" and self.motion not in ("holding", "stopped", "returning", "idle")


@dataclass
class Stretch:
    """Ticks in a row that say the same."""

    doing: Doing
    start_s: float  # the first tick
    end_s: float  # the last
    ticks: int = 1


@dataclass
class Run:
    """One robot. If it was restarted during the recording, its episode numbers repeat."""

    robot: str
    origin_s: float  # the file's first message: add it to an entry's `time_s`
    episodes: list[Episode] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    acts: list[Act] = field(default_factory=list)
    rate_hz: float | None = None  # the nominal one
    robot_type: str | None = None
    units: str | None = None
    action_kinds: dict[str, str] = field(default_factory=dict)  # as for `ActionSpace`
    rotations: dict[str, str] = field(default_factory=dict)
    bad_marks: int = 0  # messages on `episodes` that cannot be read

    def doing_at(self, time_s: float) -> Doing | None:
        """What the last tick up to then said."""
        at = bisect_right(self.stretches, time_s, key=attrgetter("start_s"))
        return self.stretches[at - 1].doing if at else None

    def is_starved(self, stretch: Stretch) -> bool:
        """The first release says only when starving begins. It lasts as long as the hold."""
        if stretch.doing.starved is not None:
            return stretch.doing.starved
        events = _between(self.events, stretch.start_s, stretch.start_s)
        return stretch.doing.motion == "holding" and any(event.kind == "starved" for event in events)

    def episode_at(self, time_s: float) -> Episode | None:
        """None between episodes."""
        at = bisect_right(self.episodes, time_s, key=attrgetter("start_s"))
        return self.episodes[at - 1] if at and time_s <= self.episodes[at - 1].end_s else None


def read_runs(recording: Recording, span: Span = WHOLE, patterns: Sequence[str] = ("*",)) -> list[Run]:
    """By the robot's name. Afterwards `recording.faults` says what was torn or damaged."""
    reader = RunReader()
    for entry in recording.entries(span, lambda packet: tells_of_run(packet) and is_on(packet, patterns)):
        reader.add(entry)
    return reader.runs()


def tells_of_run(packet: Packet) -> bool:
    return content_of(packet) == "call" or packet.channel.topic.partition("/")[2] in _TOPICS


class RunReader:
    """For a caller that makes its own pass over the entries. It ignores those that it has no use for."""

    def __init__(self) -> None:
        self._robots: dict[str, _Robot] = {}

    def add(self, entry: Entry) -> None:
        message = entry.message
        robot, _, name = message.topic.partition("/")
        if message.call or name in _TOPICS:
            if robot not in self._robots:
                self._robots[robot] = _Robot(Run(robot, message.captured_s - entry.time_s))
            self._robots[robot].add(name, message)

    def runs(self) -> list[Run]:
        return [self._robots[robot].finish() for robot in sorted(self._robots)]


@dataclass
class _Marks:
    first_s: float  # when the episode ended; later messages only mark it anew
    stamp: Stamp
    report: EpisodeReport


class _Robot:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._chunks: list[Act] = []
        self._calls: list[Act] = []
        self._marks: dict[tuple[str, int], _Marks] = {}  # by sender and number
        self._last_senders: dict[int, str] = {}  # of the ticks of each episode
        self._tick_senders: set[str] = set()

    def add(self, name: str, message: Message) -> None:
        time_s, data = message.captured_s, message.data
        if message.call:
            self._add_call(time_s, message.call)
        elif name == "motion" and (motion := parse(data, MotionReport)):
            self._add_tick(time_s, message.sender, motion)
        elif name == "events" and (event := parse(data, EventReport)):
            self._run.events.append(Event(time_s, event.kind, event.text, event.session))
        elif name == "chunks" and (chunk := parse(data, ChunkReport)):
            self._chunks.append(
                Act(time_s, chunk.task or "", chunk.policy or "", chunk.checkpoint or "", chunk.latency_ms)
            )
        elif name == "episodes":
            self._add_mark(Stamp(message.sender, message.seq, time_s), parse(data, EpisodeReport))

    def finish(self) -> Run:
        run = self._run
        run.acts = sorted(self._chunks or self._calls, key=attrgetter("time_s"))
        run.events.sort(key=attrgetter("time_s"))
        run.stretches.sort(key=attrgetter("start_s"))
        ticks: dict[tuple[str, int], list[Stretch]] = defaultdict(list)
        for stretch in run.stretches:
            ticks[stretch.doing.sender, stretch.doing.episode].append(stretch)
        episodes = (_episode(run, *key, ticks[key], self._marks.get(key)) for key in [*{**ticks, **self._marks}])
        run.episodes = sorted(filter(None, episodes), key=attrgetter("start_s"))
        return run

    def _add_tick(self, time_s: float, sender: str, tick: MotionReport) -> None:
        run = self._run
        run.rate_hz, run.units = tick.rate_hz or run.rate_hz, tick.units or run.units
        run.robot_type = tick.robot_type or run.robot_type
        run.action_kinds, run.rotations = tick.action_kinds or run.action_kinds, tick.rotations or run.rotations
        by = tick.by or ("policy" if tick.motion == "playing" else "none")
        doing = Doing(sender, tick.episode, tick.motion, by, tick.starved)
        last = run.stretches[-1] if run.stretches else None
        if last and last.doing == doing and time_s - last.end_s < LONGEST_TICK_S:
            last.end_s, last.ticks = max(time_s, last.end_s), last.ticks + 1
        else:
            run.stretches.append(Stretch(doing, time_s, time_s))
            self._last_senders[tick.episode] = sender
            self._tick_senders.add(sender)

    def _add_call(self, time_s: float, record: CallRecord) -> None:
        if record.chunk:
            task, latency_ms = record.request.instruction, latency_s(record.chunk) * 1e3
            self._calls.append(Act(time_s, task, record.policy, record.checkpoint, latency_ms))
        elif record.error and record.error.code not in ("stopped", "cancelled"):  # those were asked for
            self._run.events.append(Event(time_s, "failed call", f"{record.error.message} [{record.error.code}]"))

    def _add_mark(self, stamp: Stamp, report: EpisodeReport | None) -> None:
        if report is None:
            self._run.bad_marks += 1
            return
        sender = stamp.sender
        if sender not in self._tick_senders and report.run is None:  # another program judges the robot's episode
            sender = self._last_senders.get(report.episode, sender)
        known = self._marks.get(key := (sender, report.episode))
        self._marks[key] = _Marks(known.first_s if known else stamp.time_s, stamp, report)


def _episode(run: Run, sender: str, number: int, ticks: Sequence[Stretch], marks: _Marks | None) -> Episode | None:
    if (bounds := _bounds(run, number, ticks, marks)) is None:
        return None
    start_s, end_s = bounds
    said = marks.report if marks else EpisodeReport(number)
    events, acts = _between(run.events, start_s, end_s), _between(run.acts, start_s, end_s)
    if not acts and not said.checkpoint:  # a failure with no chunk must not drop out of its checkpoint's rate
        its_acts = [act for act in run.acts if not said.policy or act.policy == said.policy]
        acts = _between(its_acts, -math.inf, start_s)[-1:] or its_acts[:1]
    kinds = [event.kind for event in events]
    starved = sum(stretch.ticks for stretch in ticks if stretch.start_s <= end_s and run.is_starved(stretch))
    return Episode(
        robot=run.robot,
        number=number,
        run=said.run or sender,
        run_ids=frozenset({said.run or "", sender} - {"", _ANONYMOUS_SENDER}),
        start_s=start_s,
        end_s=end_s,
        duration_s=end_s - start_s if said.duration_s is None else said.duration_s,
        reported=marks.stamp if marks else None,
        success=said.success,
        score=said.score,
        note=said.note or "",
        discarded=said.discarded,
        task=said.task or _joined(act.task for act in acts),
        policy=said.policy or _joined(act.policy for act in acts),
        checkpoint=said.checkpoint or _joined(act.checkpoint for act in acts),
        takeovers=kinds.count("takeover") if said.takeovers is None else said.takeovers,
        faults=kinds.count("fault") if said.faults is None else said.faults,
        starved_ticks=starved if said.starved_ticks is None else said.starved_ticks,
        is_counted_by_robot=said.faults is not None,
        block=said.block,
        compared=said.compared or (),
        seed=said.seed,
    )


def _bounds(run: Run, number: int, ticks: Sequence[Stretch], marks: _Marks | None) -> tuple[float, float] | None:
    """Ticks keep an episode's number until the next begins, so its end is its mark, or else its last motion."""
    driven = [stretch for stretch in ticks if stretch.doing.is_driven and (number or stretch.doing.by == "policy")]
    if marks:
        if driven and driven[0].start_s <= marks.first_s:
            return ticks[0].start_s, min(marks.first_s, ticks[-1].end_s)
        start_s = marks.first_s - (marks.report.duration_s or 0.0)
        return start_s, marks.first_s
    if not driven:
        return None
    # It lasts to a stop or a fault that came while the robot held.
    returns_s = (s.start_s for s in ticks if s.doing.motion == "returning" and s.start_s > driven[-1].end_s)
    last_s = next(returns_s, ticks[-1].end_s)
    alarms = [e.time_s for e in _between(run.events, driven[-1].end_s, last_s) if e.kind in ("stop", "fault")]
    return ticks[0].start_s, max([driven[-1].end_s, *alarms[:1]])


def _between(items: Sequence[ItemT], start_s: float, end_s: float) -> Sequence[ItemT]:
    first = bisect_left(items, start_s - _SAME_TICK_S, key=attrgetter("time_s"))
    return items[first : bisect_right(items, end_s + _SAME_TICK_S, key=attrgetter("time_s"))]


def _joined(texts: Iterable[str]) -> str:
    return " + ".join(dict.fromkeys(filter(None, texts)))
