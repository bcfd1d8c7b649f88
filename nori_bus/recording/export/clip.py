"""One recording of one robot: what it holds, and its frames with who was driving in each."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from nori_bus.errors import BusError, listing, printable
from nori_bus.recording.episodes import Episode
from nori_bus.recording.export.grid import SAME_TICK_S, Frame, Grid
from nori_bus.recording.export.samples import ACTION, STATE, Feature, Key, Value, samples_of
from nori_bus.recording.export.survey import Survey, Timeline
from nori_bus.recording.format import is_on
from nori_bus.recording.reader import Entry, Recording, Span, in_capture_order
from nori_bus.recording.runs import Run, RunReader, Stretch, tells_of_run
from nori_bus.wire import topics

MAX_GAP_S = 0.5
_UNKNOWN_RATE_HZ = 100.0
_ALREADY_THERE_TICKS = 2  # an approach to the leader that is this short moves nothing
_TIME = attrgetter("time_s")

# still: the robot waited, so the frames on either side join up. away: it stopped, or moved by itself.
Role = Literal["policy", "human", "still", "away"]


class Row(NamedTuple):
    time_s: float  # Unix time
    values: dict[Feature, Value]
    task: str
    role: Role
    episode: Episode | None  # None between episodes
    stretch: int  # changes at each gap in the recording


class Clip:
    """Reads the file once when it is made, and again for its rows."""

    def __init__(self, recording: Recording, span: Span, patterns: Sequence[str]) -> None:
        self.recording, self.name = recording, recording.name
        self.origin_s = 0.0
        self._span, self._patterns = span, patterns
        self._survey, reader = Survey(), RunReader()
        # An episode's mark counts even if it is on another topic, or later, than what is exported.
        entries = recording.entries(wanted=lambda packet: tells_of_run(packet) or is_on(packet, patterns))
        for entry in in_capture_order(entries):
            self.origin_s = entry.message.captured_s - entry.time_s
            reader.add(entry)
            if entry.time_s in span and topics.matches(entry.message.topic, patterns):
                self._survey.add(entry)
        if len(robots := sorted(self._survey.robots)) > 1:
            choice = printable(f"--topic '{robots[0]}/*'")
            raise BusError("bad_setting", f"{self.name} has the robots {listing(robots)}: choose one with {choice}")
        robot = robots[0] if robots else ""
        self.run = next((run for run in reader.runs() if run.robot == robot), Run(robot, self.origin_s))
        self.streams = self._survey.streams()
        self._roles = _roles(self.run)
        self._between_resets = {} if self.run.stretches else self._unnumbered_episodes()

    @property
    def episodes(self) -> list[Episode]:
        return [*self.run.episodes, *self._between_resets.values()]

    @property
    def has_corrections(self) -> bool:
        return "human" in self._roles.values

    @property
    def delta_hz(self) -> float | None:
        """The rate of its actions if they are deltas, which would mean another speed at any other."""
        if ACTION in self.streams and self.streams[ACTION].key.is_from_calls:
            return self._survey.delta_chunk_hz
        return self.run.rate_hz if self._survey.sends_deltas else None

    @property
    def slowest_hz(self) -> float:
        """Of its sensors."""
        rates = (stream.rate_hz for feature, stream in self.streams.items() if feature != ACTION)
        return min(filter(None, rates), default=_UNKNOWN_RATE_HZ)

    def rows(self, features: Collection[Feature], fps: int) -> Iterator[Row]:
        streams = [stream for feature, stream in self.streams.items() if feature in features]
        for stream in (stream for stream in streams if stream.change_s is not None):
            raise BusError(
                "bad_input",
                f"in {self.name}, {stream.key.feature} changes its size or its names at {stream.change_s:.2f} s: "
                "export one side of that, with --from or --to",
            )
        keys, max_gap_s = [stream.key for stream in streams], max(MAX_GAP_S, 2 / self.slowest_hz)
        has_ticks, lateness_s = self._acts_on_each_state(), self._survey.max_latency_s
        grid = Grid(keys, fps, max_gap_s, lateness_s, has_ticks=has_ticks, is_per_tick=self._survey.sends_deltas)
        for frame in grid.frames((entry.time_s, samples_of(entry)) for entry in self._entries()):
            yield self._row(frame, 0.5 / fps)

    def _acts_on_each_state(self) -> bool:
        """An imported bag has ticks too, but its state may come at any rate."""
        state_hz, action_hz = (stream.rate_hz if (stream := self.streams.get(one)) else None for one in (STATE, ACTION))
        return bool(self.run.stretches and state_hz and action_hz and math.isclose(state_hz, action_hz, rel_tol=0.25))

    def _entries(self) -> Iterator[Entry]:
        return in_capture_order(self.recording.entries(self._span, lambda packet: is_on(packet, self._patterns)))

    def _row(self, frame: Frame, half_s: float) -> Row:
        """What a tick says is stamped with its action, or else within half a frame."""
        stamps = ((time_s, SAME_TICK_S) for key, time_s, _ in frame.samples if key == Key(ACTION))
        tick_s, slack_s = next(stamps, (frame.time_s, half_s))
        early_s, late_s = self.origin_s + tick_s - slack_s, self.origin_s + tick_s + slack_s
        episode = self.run.episode_at(late_s) or self.run.episode_at(early_s)
        episode = episode or self._between_resets.get(self._survey.resets.at(frame.time_s + half_s))
        task = self._survey.task_at(max(frame.time_s + half_s, tick_s + slack_s))
        if episode and episode.task and not self._has_acted(episode.start_s, late_s):  # as when a human begins it
            task = episode.task
        values = {key.feature: value for key, _, value in frame.samples}
        return Row(self.origin_s + frame.time_s, values, task, self._roles.at(late_s), episode, frame.stretch)

    def _has_acted(self, start_s: float, end_s: float) -> bool:
        acts = self.run.acts
        return bisect_left(acts, start_s, key=_TIME) < bisect_right(acts, end_s, key=_TIME)

    def _unnumbered_episodes(self) -> dict[int, Episode]:
        """For a robot that says nothing of its ticks. If it marks its episodes, the rest of its time is in none."""
        if any(episode.duration_s for episode in self.run.episodes):
            return {}
        robot, run_ids, at_s = self.run.robot, frozenset({repr(self.origin_s)}), self.origin_s
        return {
            number: Episode(robot=robot, number=number, run_ids=run_ids, start_s=at_s, end_s=at_s, duration_s=0.0)
            for number in self._survey.resets.values
        }


def _roles(run: Run) -> Timeline[Role]:
    roles = Timeline[Role]("away" if run.stretches else "policy")
    pauses_s = [event.time_s for event in run.events if event.kind in ("pause", "takeover")]
    for before, stretch in zip([None, *run.stretches], run.stretches, strict=False):
        doing = stretch.doing
        if doing.is_driven:
            roles.set(stretch.start_s, "human" if doing.by == "human" else "policy")
        elif doing.motion == "holding":  # waiting for a chunk is part of what the policy did; a pause is not
            at = bisect_left(pauses_s, stretch.start_s - SAME_TICK_S)
            is_paused = at < len(pauses_s) and pauses_s[at] <= stretch.end_s + SAME_TICK_S
            goes_on = roles.values[-1] == "policy" and _is_one_episode(before, stretch) and not is_paused
            roles.set(stretch.start_s, "policy" if goes_on else "still")
        else:
            is_still = doing.motion == "returning" and stretch.ticks <= _ALREADY_THERE_TICKS
            roles.set(stretch.start_s, "still" if is_still else "away")
    return roles


def _is_one_episode(before: Stretch | None, after: Stretch) -> bool:
    episode_of = attrgetter("doing.sender", "doing.episode")
    return before is not None and bool(episode_of(before) == episode_of(after))
