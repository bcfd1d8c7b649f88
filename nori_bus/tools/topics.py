"""Which topics there are, what is on them, and how much of it."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from nori_bus.client.client import Client
from nori_bus.errors import BusError, printable, suggestion
from nori_bus.tools import text
from nori_bus.wire import codec, topics
from nori_bus.wire.depth import Depth
from nori_bus.wire.messages import Message, Statistics
from nori_bus.wire.statistics import TopicStatistics

log = logging.getLogger(__name__)

MAX_MEASURED_TOPICS = 1024
_WAKE_EVERY_S = 0.1


def as_patterns(names: Sequence[str]) -> list[str]:
    """`/arm1/state`, as in ROS, is `arm1/state`; a robot's name alone is all its topics."""
    bare = [name.strip("/") for name in names]
    patterns = [name if {"/", "*"} & set(name) or not name else f"{name}/*" for name in bare]
    for pattern in patterns:
        topics.check_pattern(pattern)
    return patterns


def known_topics(stats: Statistics) -> list[TopicStatistics]:
    """The node publishes `calls` only while someone listens, so it has no size or age to give for it."""
    calls = [
        TopicStatistics(
            topic=f"{robot.robot}/calls", hz=robot.calls_hz, bytes_per_s=0, age_s=None, messages=robot.calls, dropped=0
        )
        for robot in stats.robots
        if robot.calls
    ]
    return sorted([*(topic for robot in stats.robots for topic in robot.topics), *calls], key=lambda topic: topic.topic)


def topic_rows(listed: Sequence[TopicStatistics], max_age_s: float) -> list[list[str]]:
    rows = [["TOPIC", "HOLDS", "HZ", "BANDWIDTH", "AGE", "DROPPED"]]
    for topic in listed:
        age = text.duration(topic.age_s) + (" STALE" if is_stale(topic, max_age_s) else "")
        bandwidth = "-" if _holds(topic) == "calls" else f"{text.size(topic.bytes_per_s)}/s"
        rows.append([topic.topic, _holds(topic), f"{topic.hz:.1f}", bandwidth, age, str(topic.dropped)])
    return rows


def is_stale(topic: TopicStatistics, max_age_s: float) -> bool:
    """Only a policy's inputs have an age limit."""
    return bool(topic.image or topic.depth or topic.state_width is not None) and (topic.age_s or 0) > max_age_s


def _holds(topic: TopicStatistics) -> str:
    if topic.image:
        encoding, height, width = topic.image
        return f"{encoding} {width}x{height}"
    if topic.depth:
        encoding, height, width = topic.depth
        return f"depth {encoding} {width}x{height}"
    if topic.state_width is not None:
        return f"{topic.state_width} values"
    return "calls" if topic.topic.split("/")[1] == "calls" else "data"


def follow(bus: Client, patterns: Sequence[str], depth: int) -> Iterator[Message | None]:
    """Messages without end, and None in a silence. It logs why there is one, where it can tell."""
    with bus.subscribe(*patterns, depth=depth) as subscription:
        names = [topic.topic for topic in known_topics(bus.stats())]
        for pattern in patterns:
            if not any(topics.matches(name, [pattern]) for name in names):
                log.warning("nothing has been published on %s yet; %s", pattern, suggestion(pattern, names))
        was_connected = False
        while True:
            if was_connected and not bus.description:
                log.warning("the node at %s is out of reach; waiting for it", bus.address)
            was_connected = bus.description is not None
            try:
                message = subscription.get(_WAKE_EVERY_S)
            except BusError as error:
                if error.code != "timeout":
                    raise
                message = None
            yield message


def message_data(message: Message, age_s: float | None) -> dict[str, Any]:
    shown = {
        "topic": message.topic,
        "seq": message.seq,
        "captured_s": message.captured_s,
        "age_s": None if age_s is None else round(age_s, 4),
    }
    if state := message.state:
        values = text.plain(state.values)
        return {**shown, "state": dict(zip(state.names, values, strict=True)) if state.names else values}
    if message.depth:
        return {**shown, "depth": text.plain(message.depth) | _readings(message.depth)}
    kind = "image" if message.image else "call" if message.call else "data"
    return {**shown, kind: text.plain(getattr(message, kind))}


def _readings(depth: Depth) -> dict[str, Any]:
    """Enough to tell a covered sensor, or other units."""
    try:
        values = depth.to_millimetres()
    except BusError as error:
        return {"error": error.message}
    read = values[values > 0]
    span = {"nearest_mm": int(read.min()), "farthest_mm": int(read.max())} if read.size else {}
    return {"share_read": round(read.size / values.size, 3), **span}


class _Sample(NamedTuple):
    sender: str
    seq: int
    captured_s: float
    size_bytes: int


class Flow:
    """One topic's last messages. Intervals are between captures, so the network's jitter is not in them."""

    def __init__(self, topic: str, window: int) -> None:
        self._topic = topic
        self._samples: deque[_Sample] = deque(maxlen=window)
        self._arrived_s = self._reported_s = -math.inf

    def add(self, message: Message, now_s: float) -> None:
        if self._samples and self._samples[-1].sender != message.sender:
            self._samples.clear()  # a new publisher has another clock
        size_bytes = codec.size_bytes(codec.encode(message))
        self._samples.append(_Sample(message.sender, message.seq, message.captured_s, size_bytes))
        self._arrived_s = now_s

    def report(self, now_s: float) -> dict[str, Any]:
        """`silent_s` is set if nothing has come since the last report, and the rates are then zero."""
        samples, is_silent = self._samples, self._arrived_s <= self._reported_s
        self._reported_s = now_s
        intervals_s = [after.captured_s - before.captured_s for before, after in pairwise(samples)]
        sizes = [sample.size_bytes for sample in samples]
        hz = len(intervals_s) / span_s if (span_s := sum(intervals_s)) > 0 and not is_silent else 0.0
        return {
            "topic": self._topic,
            "messages": len(samples),
            "dropped": max(0, samples[-1].seq - samples[0].seq + 1 - len(samples)),
            "silent_s": now_s - self._arrived_s if is_silent else None,
            "hz": hz,
            "min_interval_s": min(intervals_s, default=None),
            "max_interval_s": max(intervals_s, default=None),
            "std_interval_s": statistics.pstdev(intervals_s) if intervals_s else None,
            "bytes_per_s": hz * statistics.fmean(sizes),
            "mean_bytes": statistics.fmean(sizes),
            "min_bytes": min(sizes),
            "max_bytes": max(sizes),
        }


def measure(bus: Client, patterns: Sequence[str], window: int, duration_s: float) -> Iterator[list[dict[str, Any]]]:
    """Each topic's report, once a second and at the end."""
    flows: dict[str, Flow] = {}
    end_s = due_s = math.inf
    for message in follow(bus, patterns, window):
        now_s = time.monotonic()
        if due_s == math.inf:
            end_s, due_s = now_s + duration_s, now_s + min(1.0, duration_s)
        if message and (message.topic in flows or len(flows) < MAX_MEASURED_TOPICS):
            flows.setdefault(message.topic, Flow(message.topic, window)).add(message, now_s)
        if now_s >= due_s:
            yield [flows[topic].report(now_s) for topic in sorted(flows)]
            if now_s >= end_s:
                break
            due_s = now_s + 1.0 if end_s - now_s > 1.5 else end_s
    if not flows:
        raise BusError("timeout", f"nothing came on {printable(', '.join(patterns))} in {duration_s:g} s")


def hz_line(report: dict[str, Any]) -> str:
    low, high, spread = (text.duration(report[f"{name}_interval_s"]) for name in ("min", "max", "std"))
    return _line(report, f"{report['hz']:.2f} Hz  min {low}  max {high}  std dev {spread}")


def bw_line(report: dict[str, Any]) -> str:
    mean, low, high = (text.size(report[f"{name}_bytes"]) for name in ("mean", "min", "max"))
    rate = f"{text.size(report['bytes_per_s'])}/s ({report['bytes_per_s'] * 8e-6:.3g} Mbit/s)"
    return _line(report, f"{rate}  mean {mean}  min {low}  max {high}")


def _line(report: dict[str, Any], figures: str) -> str:
    if report["silent_s"] is not None:
        return f"{printable(report['topic'])}: nothing for {text.duration(report['silent_s'])}"
    return f"{printable(report['topic'])}: {figures}  window {report['messages']}  dropped {report['dropped']}"
