"""The report's lanes and its list of events. Times are in seconds since the file's first message."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from nori_bus.errors import printable
from nori_bus.recording.history import events_of
from nori_bus.recording.reader import Span
from nori_bus.recording.runs import LONGEST_TICK_S, Doing, Run

MAX_EVENTS = 5000

_ALARMS = ("fault", "stop", "takeover", "outage", "starved", "rejected")
_NEVER_FOLDED = ("fault", "stop", "resume", "takeover", "handback", "pause", "task", "episode", "outcome")
_REPEATS_WITHIN_S = 1.0
_MAX_TEXT_CHARS = 500


@dataclass
class Band:
    start_s: float
    end_s: float
    kind: str
    label: str = ""


@dataclass
class Marker:
    time_s: float
    kind: str
    text: str
    is_alarm: bool
    times: int = 1


@dataclass
class Timeline:
    episodes: list[Band]
    driving: list[Band]
    events: list[Marker]
    events_left_out: int


def timeline_of(run: Run, span: Span) -> Timeline:
    def shown(start_s: float, end_s: float, kind: str, label: str = "") -> list[Band]:
        band = Band(round(start_s - run.origin_s, 3), round(end_s - run.origin_s, 3), kind, printable(label, 200))
        return [band] if band.start_s in span or band.start_s < (span.from_s or 0) < band.end_s else []

    episodes = [
        band
        for episode in run.episodes
        for band in shown(episode.start_s, episode.end_s, episode.outcome, f"{episode.number} {episode.policy}".strip())
    ]
    driving = [band for stretch in _driving(run) for band in shown(*stretch)]
    markers = _markers(run, span)
    kept = sorted(markers, key=lambda one: (one.kind not in _NEVER_FOLDED, not one.is_alarm))[:MAX_EVENTS]
    return Timeline(episodes, driving, sorted(kept, key=lambda one: one.time_s), len(markers) - len(kept))


def _driving(run: Run) -> Iterator[tuple[float, float, str]]:
    """A stretch lasts until the next tick."""
    for stretch, later in zip_longest(run.stretches, run.stretches[1:]):
        goes_on = later is not None and later.start_s - stretch.end_s < LONGEST_TICK_S
        yield (
            stretch.start_s,
            later.start_s if goes_on else stretch.end_s + 1 / (run.rate_hz or 30),
            _state(stretch.doing, run.is_starved(stretch)),
        )


def _state(doing: Doing, is_starved: bool) -> str:
    if doing.is_driven:
        return "human" if doing.by == "human" else "policy"
    return "starved" if is_starved else doing.motion if doing.motion in ("stopped", "returning") else "holding"


def _markers(run: Run, span: Span) -> list[Marker]:
    """An event that comes at every tick, as a glitch may, is one marker."""
    markers: list[Marker] = []
    latest: dict[str, tuple[Marker, float]] = {}  # by kind, with the time of its last repeat
    for event in events_of(run):
        if (time_s := round(event.time_s - run.origin_s, 3)) not in span:
            continue
        marker, last_s = latest.get(event.kind, (None, 0.0))
        if marker and event.kind not in _NEVER_FOLDED and time_s - last_s < _REPEATS_WITHIN_S:
            marker.times += 1
        else:
            kind, text = printable(event.kind, 40), printable(event.text, _MAX_TEXT_CHARS)
            markers.append(marker := Marker(time_s, kind, text, event.kind in _ALARMS))
        latest[event.kind] = marker, time_s
    return markers
