"""Several recordings as one dataset's episodes: which are kept, where each begins and ends, and at what rate.

An episode that two files hold, whole or in parts, is exported once, with its latest mark.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from nori_bus.errors import BusError, listing
from nori_bus.recording.clock import Moment
from nori_bus.recording.episodes import Episode, distinct
from nori_bus.recording.export.clip import MAX_GAP_S, Clip, Row
from nori_bus.recording.export.samples import ACTION, Feature
from nori_bus.recording.reader import OnProgress, Recording
from nori_bus.robot.config.binding import units_differ

MAX_FPS = 240
_MAX_GUESSED_FPS = 100
_USUAL_RATES_HZ = (5, 10, 15, 20, 25, 30, 50, 60, 100)
_LATE_SHARE = 0.85  # of its nominal rate, which a robot whose ticks are late still reaches
_SLOW_SHARE = 0.6
_FEWEST_FRAMES = 2  # one has no motion to learn from
_FIRST_PASS_SHARE = 0.05  # of the work


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What to export. An empty list leaves nothing out."""

    patterns: Sequence[str] = ("*",)
    start: Moment | None = None
    end: Moment | None = None
    outcomes: Collection[str] = ()
    numbers: Collection[int] = ()
    only_corrections: bool = False

    def admits(self, episode: Episode) -> bool:
        is_numbered = not self.numbers or episode.number in self.numbers
        return is_numbered and episode.outcome in (self.outcomes or ("success", "failure", "unmarked"))


class Take(NamedTuple):
    """Unbroken motion, which becomes one episode of the dataset. Use up its rows before asking for the next."""

    episode: Episode
    rows: Iterator[Row]


class Footage:
    """Reads each file twice. `remarks` says what the user should know, once the takes have been read."""

    def __init__(self, paths: Iterable[Path], choice: Choice, on_progress: OnProgress) -> None:
        self._choice, self._on_progress = choice, on_progress
        self._remarks: list[str] = []
        self._done = self._share = 0.0  # of all the work: before the present file's pass, and in it
        recordings = [Recording(path, self._progress) for path in {path.resolve(): path for path in paths}.values()]
        self._all = [
            Clip(recording, recording.span(choice.start, choice.end), choice.patterns)
            for recording in self._passing(recordings, _FIRST_PASS_SHARE)
        ]
        marked = distinct(episode for clip in self._all for episode in clip.episodes)
        self._marked = {
            episode: next(other for other in marked if episode.is_same(other))
            for clip in self._all
            for episode in clip.episodes
        }
        self.clips = sorted(self._chosen(self._usable()), key=lambda clip: (clip.run.robot, clip.origin_s))
        units = sorted({clip.run.units for clip in self.clips if clip.run.units})
        if any(units_differ(units[0], other) for other in units):
            raise BusError("bad_input", f"the recordings are in different units: {listing(units)}")

    @property
    def remarks(self) -> list[str]:
        return [*(f"{clip.name}: {fault}" for clip in self._all for fault in clip.recording.faults), *self._remarks]

    def robot_type(self) -> str | None:
        if len(types := sorted({clip.run.robot_type for clip in self.clips if clip.run.robot_type})) > 1:
            raise BusError(
                "bad_input", f"the robots are of types {listing(types)}; if they are alike, give --robot-type"
            )
        return types[0] if types else None

    def fps(self) -> int:
        """The robot's nominal rate, which late ticks do not change."""
        stated = sorted(
            {_whole(rate) for clip in self.clips if (rate := clip.delta_hz or clip.run.rate_hz) and rate <= MAX_FPS}
        )
        if len(stated) > 1:
            raise BusError("bad_input", f"the robots ran at {listing(map(str, stated))} Hz: choose one with --fps")
        if stated:
            return stated[0]
        slowest = min(self.clips, key=lambda clip: clip.slowest_hz)
        fps = min(_whole(slowest.slowest_hz), _MAX_GUESSED_FPS)
        usual = next((usual for usual in _USUAL_RATES_HZ if usual * _LATE_SHARE <= fps < usual), None)
        if not usual or fps in _USUAL_RATES_HZ or not slowest.run.stretches:
            return fps
        self._remarks.append(f"{slowest.name} states no rate and ran at {fps} Hz, taken for a late {usual}: see --fps")
        return usual

    def takes(self, features: Collection[Feature], fps: int) -> Iterator[Take]:
        for clip in self.clips:
            self._check_rate(clip, features, fps)
        clips = {clip.recording: clip for clip in self.clips}
        rows = chain.from_iterable(
            ((clips[recording], row) for row in clips[recording].rows(features, fps))
            for recording in self._passing(list(clips), 1 - _FIRST_PASS_SHARE)
        )
        for (_, episode), group in groupby(self._in_takes(rows, fps), itemgetter(0, 1)):
            take = map(itemgetter(2), group)
            if len(first := list(islice(take, _FEWEST_FRAMES))) == _FEWEST_FRAMES:
                yield Take(episode, chain(first, take))

    def _in_takes(self, rows: Iterable[tuple[Clip, Row]], fps: int) -> Iterator[tuple[int, Episode, Row]]:
        """Each kept row, with the number of its take."""
        kept = ("human",) if self._choice.only_corrections else ("human", "policy")
        take, last_clip, last_stretch = 0, None, 0
        seen_s: dict[Episode, float] = {}
        for clip, row in rows:
            episode = row.episode and self._marked[row.episode]
            if not episode or not self._choice.admits(episode):
                take += 1
                continue
            gap_s = row.time_s - seen_s.get(episode, -math.inf)
            if clip is not last_clip and gap_s < 0.5 / fps:  # an earlier file had it
                continue
            take += row.stretch != last_stretch if clip is last_clip else gap_s > MAX_GAP_S
            seen_s[episode], last_clip, last_stretch = row.time_s, clip, row.stretch
            if row.role in kept:
                yield take, episode, row
            elif row.role != "still":
                take += 1

    def _usable(self) -> list[Clip]:
        """A part of a split recording may be from before the robot started."""
        clips = [clip for clip in self._all if clip.streams.keys() - {ACTION}]
        if not clips:
            names, patterns = listing(clip.name for clip in self._all), listing(self._choice.patterns)
            raise BusError("bad_input", f"{names} has no camera or state on {patterns} at that time")
        clips = [clip for clip in clips if ACTION in clip.streams] or clips
        for clip in (clip for clip in self._all if clip not in clips):
            self._remarks.append(f"{clip.name} is left out, as it has no motion at that time")
        return clips

    def _chosen(self, clips: Sequence[Clip]) -> list[Clip]:
        choice = self._choice
        episodes = {self._marked[episode] for clip in clips for episode in clip.episodes}
        numbers = {episode.number for episode in episodes}
        if absent := sorted(set(choice.numbers) - numbers):
            known = listing(map(str, sorted(numbers)))
            raise BusError("bad_setting", f"there is no episode {listing(map(str, absent))}: there are {known}")
        outcomes = Counter(episode.outcome for episode in episodes if episode.number in (choice.numbers or numbers))
        if outcomes["discarded"]:
            self._remarks.append(f"discarded episodes are left out: {outcomes['discarded']} of {outcomes.total()}")
        clips = [clip for clip in clips if any(choice.admits(self._marked[episode]) for episode in clip.episodes)]
        if not clips:
            found = listing(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
            raise BusError("bad_input", f"no episode is left to export; the recorded ones are: {found}")
        if choice.only_corrections and not (clips := [clip for clip in clips if clip.has_corrections]):
            raise BusError("bad_input", "there is no correction to export: nobody took over")
        return clips

    def _check_rate(self, clip: Clip, features: Collection[Feature], fps: int) -> None:
        if (rate_hz := clip.delta_hz) and _whole(rate_hz) != fps:
            raise BusError(
                "bad_setting",
                f"the actions of {clip.name} are deltas at {rate_hz:g} Hz, and cannot be put at {fps} fps",
            )
        for feature, stream in clip.streams.items():
            if feature in features and (stream.rate_hz or fps) < fps * _SLOW_SHARE:
                self._remarks.append(
                    f"{clip.name}: {feature} came at {stream.rate_hz:.3g} Hz, so it repeats at {fps} fps"
                )

    def _passing(self, recordings: Sequence[Recording], share: float) -> Iterator[Recording]:
        total_bytes = sum(recording.container.size_bytes for recording in recordings)
        for recording in recordings:
            self._done, self._share = self._done + self._share, share * recording.container.size_bytes / total_bytes
            yield recording

    def _progress(self, done: float) -> None:
        self._on_progress(self._done + self._share * done)


def _whole(rate_hz: float) -> int:
    return max(round(rate_hz), 1)
