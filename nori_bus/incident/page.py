"""The report as one HTML file that needs no network. All of a recording's text reaches it as JSON, never as markup."""

import base64
import hashlib
import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from nori_bus.errors import BusError, printable
from nori_bus.incident.charts import charts_of
from nori_bus.incident.frames import read_films
from nori_bus.incident.numbers import Numbers
from nori_bus.incident.thinning import Attention
from nori_bus.incident.timeline import Timeline, timeline_of
from nori_bus.incident.tracks import CALIBRATED, Tracks, read_tracks
from nori_bus.recording.clock import ClockTime, Moment, shown
from nori_bus.recording.format import METADATA_NAME
from nori_bus.recording.reader import Recording, Span

MAX_POINTS = 5_000_000  # of all lines together; an hour of 14 joints at 30 Hz has 4.6 million
MAX_CHARTS = 100  # of a robot

_SCRIPTS = ("draw.js", "page.js")


def render(recording: Recording, span: Span, patterns: Sequence[str], at: Moment | None) -> str:
    origin_s, last_s = recording.unix_times_s
    start_s = max(span.from_s or 0.0, 0.0)
    end_s = min(math.inf if span.to_s is None else span.to_s, last_s - origin_s)
    focus = None if at is None else _focus(recording, at, start_s, end_s)
    if not (robots := read_tracks(recording, span, patterns)):
        raise BusError("bad_input", f"{recording.name} has nothing to show on those topics at that time")
    timelines = [timeline_of(tracks.run, span) for tracks in robots]
    alarms_s = [event.time_s for timeline in timelines for event in timeline.events if event.is_alarm]
    focus_s = focus and min((time_s for time_s in alarms_s if focus[0] <= time_s < focus[1]), default=focus[0])
    attention = {
        tracks.run.robot: _attention(timeline, focus_s) for tracks, timeline in zip(robots, timelines, strict=True)
    }
    remarks = _remarks(recording)  # the second pass decodes less, and so finds fewer faults
    films = read_films(recording, robots, attention)
    start = datetime.fromtimestamp(origin_s + start_s).astimezone()
    numbers = Numbers()
    data = {
        "name": printable(recording.container.path.name),
        "zone": f"{start:%Z}" if f"{start:%Z}" == "UTC" else f"{start:%Z} (UTC{start:%z})",
        "origin_local_s": origin_s + (start.utcoffset() or timedelta()).total_seconds(),
        "start_s": start_s,
        "end_s": max(end_s, start_s + 0.1),
        "focus_s": focus_s,
        "remarks": remarks,
        "robots": [
            {
                **_robot(tracks, timeline, attention[tracks.run.robot], numbers, MAX_POINTS // len(robots)),
                "films": [films[topic] for topic in sorted(tracks.cameras)],
            }
            for tracks, timeline in zip(robots, timelines, strict=True)
        ],
        "numbers": numbers.blocks,
    }
    script = "\n".join(map(_source, _SCRIPTS))
    return Template(_source("page.html")).substitute(
        style=_source("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )


def _focus(recording: Recording, at: Moment, start_s: float, end_s: float) -> tuple[float, float]:
    """The stretch that `at` means: 14:03 is a whole minute."""
    time_s, resolution_s = recording.time_s(at), at.resolution_s if isinstance(at, ClockTime) else 0.0
    if time_s + resolution_s < start_s or time_s > end_s:
        first, last = (shown(recording.unix_times_s[0] + bound_s) for bound_s in (start_s, end_s))
        raise BusError("bad_setting", f"--at is outside {recording.name}, which runs from {first} to {last} local time")
    return max(time_s, start_s), time_s + resolution_s


def _attention(timeline: Timeline, focus_s: float | None) -> Attention:
    alarms_s, others_s = ([e.time_s for e in timeline.events if e.is_alarm == wanted] for wanted in (True, False))
    return Attention(([] if focus_s is None else [focus_s], 10.0, 5.0), (alarms_s, 1.0, 1.0), (others_s, 0.03, 0.5))


def _remarks(recording: Recording) -> list[str]:
    reason = recording.container.metadata.get(METADATA_NAME, {}).get("saved for")
    return [*([f"A flight record, saved for: {printable(reason)}"] if reason else []), *recording.faults]


def _robot(
    tracks: Tracks, timeline: Timeline, attention: Attention, numbers: Numbers, max_points: int
) -> dict[str, Any]:
    charts, remarks = charts_of(tracks), []
    if len(charts) > MAX_CHARTS:
        remarks.append(f"Only the first {MAX_CHARTS} of {len(charts)} charts are drawn")
        del charts[MAX_CHARTS:]
    share = max_points / max(sum(len(line.values) for chart in charts for line in chart.lines.values()), 1)
    if share < 1:
        remarks.append("Away from events, the charts keep only the highs and lows; narrow it with --from and --to")
    if timeline.events_left_out:
        remarks.append(f"{timeline.events_left_out} lesser events are left out; `nori-bus info --events` lists all")
    if tracks.dropped:
        remarks.append(f"The recorder missed {tracks.dropped} messages, so a gap here may not be the robot's")
    if tracks.meta and not any(source == CALIBRATED for source, *_ in tracks.tables):
        remarks.append("The model's line is each chunk laid out from its observation, with rows that were never played")
    if not any(act.latency_ms is not None for act in tracks.run.acts):
        remarks.append("This recording holds no latencies")
    return {
        "name": printable(tracks.run.robot),
        "units": printable(tracks.run.units or ""),
        "remarks": remarks,
        "timeline": timeline,
        "charts": [
            {
                "title": printable(chart.title, 200),
                "is_timing": chart.is_timing,
                "lines": [numbers.add(role, line, attention, share) for role, line in chart.lines.items()],
            }
            for chart in charts
        ],
    }


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
