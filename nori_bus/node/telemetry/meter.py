"""Counts each robot's topics and calls, for `stats` and Prometheus. It keeps no image and no instruction."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nori_bus.node.topics.store import FORGET_AFTER_S
from nori_bus.wire.limits import MAX_ROBOTS
from nori_bus.wire.messages import Failure, Message, Orders, Outcome
from nori_bus.wire.sensors import sensor_of
from nori_bus.wire.statistics import RobotStatistics, TopicStatistics

MAX_TOPICS_PER_ROBOT = 128
_RATE_WINDOW_S = 1.0
_LATENCIES_KEPT = 256


class _Tally(NamedTuple):
    at_s: float
    events: int
    size_bytes: int


class Rate:
    """Events and bytes a second, over the last one or two windows. It falls toward zero in a silence."""

    def __init__(self) -> None:
        self.events = 0
        self._size_bytes = 0
        self._last_s = -math.inf
        self._older = self._newer = _Tally(-math.inf, 0, 0)

    def add(self, size_bytes: int, now_s: float) -> None:
        self.events += 1
        self._size_bytes += size_bytes
        self._last_s = now_s
        if now_s - self._newer.at_s >= _RATE_WINDOW_S:
            tally = _Tally(now_s, self.events, self._size_bytes)
            self._older, self._newer = self._newer if self.events > 1 else tally, tally

    def per_s(self, now_s: float) -> tuple[float, float]:
        events, span_s = self.events - self._older.events, self._last_s - self._older.at_s
        if not events or span_s <= 0:
            return 0.0, 0.0
        span_s += max(0.0, now_s - self._last_s - span_s / events)  # for as long as the next is overdue
        return events / span_s, (self._size_bytes - self._older.size_bytes) / span_s


@dataclass
class _Topic:
    rate: Rate = field(default_factory=Rate)
    sender: str = ""
    seq: int = 0
    dropped: int = 0
    captured_s: float | None = None  # on the node's clock
    shape: dict[str, Any] = field(default_factory=dict)


class CallTally:
    """Of one robot's calls, or one policy's."""

    def __init__(self) -> None:
        self.rate = Rate()
        self.errors: Counter[str] = Counter()
        self.last_error: str | None = None
        self.latency_sum_s = 0.0
        self.policy, self.version = "", 0  # of the last result
        self._latencies_s: deque[float] = deque(maxlen=_LATENCIES_KEPT)

    def add(self, answer: Outcome | Failure, arrived_s: float, now_s: float) -> None:
        self.rate.add(0, now_s)
        if isinstance(answer, Failure):
            self.errors[answer.code] += 1
            self.last_error = str(answer.as_error())
        else:
            self._latencies_s.append(now_s - arrived_s)
            self.latency_sum_s += now_s - arrived_s
            self.policy, self.version = answer.policy, answer.version

    def as_fields(self) -> dict[str, Any]:
        latencies_s = sorted(self._latencies_s)
        return {
            "calls": self.rate.events,
            "latency_p50_ms": latencies_s[len(latencies_s) // 2] * 1e3 if latencies_s else None,
            "latency_p99_ms": latencies_s[len(latencies_s) * 99 // 100] * 1e3 if latencies_s else None,
            "latency_sum_ms": self.latency_sum_s * 1e3,
            "errors": dict(self.errors),
            "last_error": self.last_error,
        }


@dataclass
class _Robot:
    heard_s: float = 0.0
    topics: dict[str, _Topic] = field(default_factory=dict)  # the longest silent first
    calls: CallTally = field(default_factory=CallTally)


class Meter:
    def __init__(self, started_s: float) -> None:
        self.started_s = started_s
        self._robots: dict[str, _Robot] = {}  # the longest silent first

    @property
    def robots(self) -> list[str]:
        return list(self._robots)

    def count_message(self, robot: str, message: Message, size_bytes: int, now_s: float) -> None:
        topics = self._heard_from(robot, now_s).topics
        topic = topics[message.topic] = topics.pop(message.topic) if message.topic in topics else _Topic()
        if len(topics) > MAX_TOPICS_PER_ROBOT:
            del topics[next(iter(topics))]
        topic.rate.add(size_bytes, now_s)
        if message.sender == topic.sender:
            topic.dropped += max(0, message.seq - topic.seq - 1)
        topic.sender, topic.seq = message.sender, message.seq
        topic.captured_s = None if message.offset_s is None else message.captured_s + message.offset_s
        if sensor := sensor_of(message):
            topic.shape = sensor.shape(getattr(message, sensor.field))

    def count_call(self, robot: str, answer: Outcome | Failure, arrived_s: float, now_s: float) -> None:
        self._heard_from(robot, now_s).calls.add(answer, arrived_s, now_s)

    def forget_departed_robots(self, now_s: float) -> None:
        while self._robots and now_s - self._robots[oldest := next(iter(self._robots))].heard_s > FORGET_AFTER_S:
            del self._robots[oldest]

    def report(self, robot: str, open_calls: int, orders: Orders, now_s: float) -> RobotStatistics:
        counted = self._robots.get(robot) or _Robot()
        return RobotStatistics(
            robot=robot,
            topics=[_report_topic(name, topic, now_s) for name, topic in sorted(counted.topics.items())],
            open_calls=open_calls,
            calls_hz=counted.calls.rate.per_s(now_s)[0],
            policy=counted.calls.policy,
            version=counted.calls.version,
            **counted.calls.as_fields(),
            stopped_by=orders.stop.by if orders.stop else None,
            task=orders.task.text if orders.task else None,
        )

    def _heard_from(self, robot: str, now_s: float) -> _Robot:
        counted = self._robots[robot] = self._robots.pop(robot) if robot in self._robots else _Robot()
        counted.heard_s = now_s
        if len(self._robots) > MAX_ROBOTS:
            del self._robots[next(iter(self._robots))]
        return counted


def _report_topic(name: str, topic: _Topic, now_s: float) -> TopicStatistics:
    hz, bytes_per_s = topic.rate.per_s(now_s)
    return TopicStatistics(
        topic=name,
        hz=hz,
        bytes_per_s=bytes_per_s,
        age_s=None if topic.captured_s is None else now_s - topic.captured_s,
        messages=topic.rate.events,
        dropped=topic.dropped,
        **topic.shape,
    )
