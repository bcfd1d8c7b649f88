"""What a recording holds, for `nori-bus info`."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone

import msgspec

from nori_bus.errors import listing
from nori_bus.process.terminal import table
from nori_bus.recording import shadows, units
from nori_bus.recording.format import DROPS_TOPIC, METADATA_NAME, VERSION
from nori_bus.recording.reader import Entry, Recording
from nori_bus.recording.shadows import Shadow
from nori_bus.wire.messages import CallRecord, Message

_MAX_LISTED = 32


class Topic(msgspec.Struct):
    content: str
    first_s: float
    last_s: float
    messages: int = 0
    dropped: int = 0
    units: str | None = None  # of joint positions


class Policy(msgspec.Struct):
    kind: str
    source: str
    runtime: dict[str, str]


class Summary(msgspec.Struct):
    version: int
    size_bytes: int
    started: str | None = None  # ISO 8601, in UTC
    duration_s: float = 0.0
    notes: dict[str, str] = {}
    topics: dict[str, Topic] = {}
    acts: int = 0  # that gave a chunk
    checkable_acts: int = 0
    errors: dict[str, int] = {}  # calls that failed, by code
    instructions: list[str] = []
    checkpoints: dict[str, Policy] = {}
    shadows: dict[str, Shadow] = {}
    dropped: int = 0
    faults: list[str] = []


def summarise(recording: Recording) -> Summary:
    summary = Summary(VERSION, recording.container.size_bytes)
    dropped: Counter[str] = Counter()
    for entry in recording.entries():
        if entry.message.topic != DROPS_TOPIC:
            _count(summary, entry)
        elif isinstance(counts := entry.message.data, dict):
            dropped.update({topic: count for topic, count in counts.items() if type(count) is int})
    for name, topic in summary.topics.items():
        topic.dropped = dropped[name]
        topic.units = recording.container.metadata.get(units.METADATA_NAME, {}).get(name)
    summary.dropped = dropped.total()
    summary.notes = recording.container.metadata.get(METADATA_NAME, {})
    summary.faults = recording.faults
    return summary


def describe(summary: Summary) -> Iterator[str]:
    """Lines for a terminal."""
    errors = listing(f"{count} {code}" for code, count in summary.errors.items())
    facts = [
        ["format", f"version {summary.version}, {summary.size_bytes / 1e6:.2f} MB"],
        ["time", f"{summary.duration_s:.2f} s from {summary.started}" if summary.started else "no messages"],
        *([name, text] for name, text in summary.notes.items()),
        ["acts", f"{summary.acts}, of which {summary.checkable_acts} can be checked"],
        ["failed calls", errors],
        ["dropped", f"{summary.dropped} messages"],
        *(["instruction", text] for text in summary.instructions),
    ]
    for checkpoint, policy in summary.checkpoints.items():
        facts += [["checkpoint", checkpoint], ["  model", f"{policy.kind} {policy.source}"]]
        facts += [["  runtime", listing(f"{name} {text}" for name, text in policy.runtime.items())]]
    yield from table(facts + [["MISSING", fault] for fault in summary.faults])
    rows = [
        [name, topic.content, str(topic.messages), _rate(topic), str(topic.dropped), topic.units or "-"]
        for name, topic in sorted(summary.topics.items())
    ]
    if rows:
        yield ""
        yield from table([["topic", "content", "messages", "Hz", "dropped", "units"], *rows])
    yield from shadows.lines(summary.shadows)


def _count(summary: Summary, entry: Entry) -> None:
    time_s, message, lacks_images = entry
    if summary.started is None:
        summary.started = datetime.fromtimestamp(message.captured_s, timezone.utc).isoformat(timespec="seconds")
    summary.duration_s = max(summary.duration_s, time_s)
    if message.topic not in summary.topics:
        summary.topics[message.topic] = Topic(_content(message), time_s, time_s)
    topic = summary.topics[message.topic]
    topic.messages += 1
    topic.last_s = time_s
    if message.call:
        _count_call(summary, message.call, lacks_images)
    elif message.topic.endswith("/shadow"):
        shadows.count(summary.shadows, message.data)


def _count_call(summary: Summary, record: CallRecord, lacks_images: bool) -> None:
    if record.error:
        summary.errors[record.error.code] = summary.errors.get(record.error.code, 0) + 1
    if record.chunk:
        summary.acts += 1
        summary.checkable_acts += not lacks_images
    if outcome := record.chunk or record.result:
        summary.checkpoints[record.checkpoint] = Policy(outcome.meta.kind, outcome.meta.source, outcome.meta.runtime)
    text = record.request.instruction
    if text and text not in summary.instructions and len(summary.instructions) < _MAX_LISTED:
        summary.instructions.append(text)


def _content(message: Message) -> str:
    if image := message.image:
        return f"{image.encoding} {image.width}x{image.height}"
    if depth := message.depth:
        return f"depth {depth.encoding} {depth.width}x{depth.height}"
    if message.state:
        return f"state of {len(message.state.values)}"
    return "calls" if message.call else "data"


def _rate(topic: Topic) -> str:
    return f"{(topic.messages - 1) / (topic.last_s - topic.first_s):.1f}" if topic.last_s > topic.first_s else "-"
