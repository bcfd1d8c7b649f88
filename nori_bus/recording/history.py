"""What happened in a recording, in order of time: for `info --events` and the incident report."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from nori_bus.process.terminal import table
from nori_bus.recording.clock import shown
from nori_bus.recording.episodes import Episode
from nori_bus.recording.reader import Recording, Span
from nori_bus.recording.runs import Event, Run, read_runs


class Happening(msgspec.Struct):
    time: datetime
    time_s: float  # since the first message
    robot: str
    kind: str
    text: str


class History(msgspec.Struct):
    events: list[Happening]
    version: int = 1


def read(recording: Recording, span: Span) -> History:
    """The whole file is read whatever the span, since an episode's mark may come long after it."""
    happenings = [
        Happening(datetime.fromtimestamp(event.time_s).astimezone(), time_s, run.robot, event.kind, event.text)
        for run in read_runs(recording)
        for event in events_of(run)
        if (time_s := round(event.time_s - run.origin_s, 3)) in span
    ]
    return History(sorted(happenings, key=lambda happening: happening.time_s))


def describe(history: History) -> Iterator[str]:
    rows = [
        [shown(event.time.timestamp(), "milliseconds"), f"{event.time_s:.2f}", event.robot, event.kind, event.text]
        for event in history.events
    ]
    return table([["time", "seconds", "robot", "event", "what"], *rows]) if rows else iter(["No events"])


def events_of(run: Run) -> list[Event]:
    """The robot's own, each episode's start and end, and each change of checkpoint."""
    events = [Event(episode.start_s, "episode", _start(episode)) for episode in run.episodes]
    events += [Event(e.time_s, e.kind, f"{e.session}: {e.text}" if e.session else e.text) for e in run.events]
    events += [Event(episode.end_s, "outcome", _end(episode)) for episode in run.episodes if episode.reported]
    playing: dict[str, str] = {}  # by policy
    for act in run.acts:
        if (before := playing.setdefault(act.policy, act.checkpoint)) != act.checkpoint:
            events.append(Event(act.time_s, "checkpoint", f"now {act.checkpoint}, not {before}"))
            playing[act.policy] = act.checkpoint
    return sorted(events, key=lambda event: event.time_s)


def _start(episode: Episode) -> str:
    policy, task = f" with {episode.policy}" * bool(episode.policy), f": {episode.task}" * bool(episode.task)
    return f"episode {episode.number} begins{policy}{task}"


def _end(episode: Episode) -> str:
    score, note = (
        "" if episode.score is None else f", score {episode.score:g}",
        f": {episode.note}" * bool(episode.note),
    )
    return f"episode {episode.number} ends after {episode.duration_s:.1f} s, {episode.outcome}{score}{note}"
