"""The newest camera frames and state of each robot, and as much of their past as the policy looks back on."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from nori_bus.errors import BusError
from nori_bus.wire.limits import MAX_ROBOTS
from nori_bus.wire.messages import Message
from nori_bus.wire.topics import robot_of

MAX_TOPICS_PER_ROBOT = 64
MAX_ROBOT_BYTES = 2**28
MAX_STORE_BYTES = 2**32
FORGET_AFTER_S = 600.0
_MAX_HISTORY = 4096
_MAX_SENDERS = 8
_MAX_MARKS = 4096


class Stored(NamedTuple):
    message: Message
    size_bytes: int
    arrived_s: float


@dataclass
class Topic:
    history: deque[Stored] = field(default_factory=deque)  # oldest first, all from one sender, never empty
    last_seq: dict[str, int] = field(default_factory=dict)  # by sender

    @property
    def newest(self) -> Message:
        return self.history[-1].message


@dataclass
class _Robot:
    topics: dict[str, Topic] = field(default_factory=dict)
    size_bytes: int = 0


class Store:
    def __init__(self) -> None:
        self.history_s = 0.0
        self.size_bytes = 0
        self._robots: dict[str, _Robot] = {}
        # Topic and sender -> a sequence number that was waited for in vain, or that a reset has done away with.
        self._overdue: dict[tuple[str, str], int] = {}
        self._forgotten: dict[tuple[str, str], int] = {}

    def topics(self, robot: str) -> dict[str, Topic]:
        return self._robots[robot].topics if robot in self._robots else {}

    def holds(self, topic: str) -> bool:
        return topic in self.topics(robot_of(topic))

    def sender_of(self, topic: str) -> str | None:
        held = self.topics(robot_of(topic)).get(topic)
        return held.newest.sender if held else None

    def is_on_its_way(self, topic: str, sender: str, seq: int) -> bool:
        """Whether a message that its sender has published is still to come."""
        held = self.topics(robot_of(topic)).get(topic)
        return seq > (held.last_seq.get(sender, -1) if held else self._forgotten.get((topic, sender), -1))

    def note_overdue(self, topic: str, sender: str, seq: int) -> None:
        _put_mark(self._overdue, (topic, sender), seq)

    def put(self, message: Message, size_bytes: int, now_s: float) -> None:
        name = robot_of(message.topic)
        robot = self._robots.get(name) or _Robot()
        topic = robot.topics.get(message.topic) or Topic()
        if message.seq <= topic.last_seq.get(message.sender, -1):
            return  # overtaken on an older connection
        self._check_room(name, robot, topic, size_bytes)
        self._robots[name] = robot
        robot.topics[message.topic] = topic

        topic.last_seq.pop(message.sender, None)
        topic.last_seq[message.sender] = message.seq
        if len(topic.last_seq) > _MAX_SENDERS:
            del topic.last_seq[next(iter(topic.last_seq))]
        topic.history.append(Stored(message, size_bytes, now_s))
        self._count(robot, size_bytes)
        while len(topic.history) > 1 and self._oldest_must_go(robot, topic):
            self._count(robot, -topic.history.popleft().size_bytes)

    def forget_silent_topics(self, name: str, silent_since_s: float) -> None:
        """No call waits for them again, whatever its marks say, until something newer is published."""
        for mark in [mark for mark in self._overdue if robot_of(mark[0]) == name]:
            _put_mark(self._forgotten, mark, self._overdue.pop(mark))
        for topic in self._forget(name, lambda topic: topic.history[-1].arrived_s < silent_since_s):
            mark = topic.newest.topic, topic.newest.sender
            _put_mark(self._forgotten, mark, max(topic.newest.seq, self._forgotten.get(mark, -1)))

    def forget_sender(self, name: str, sender: str) -> None:
        self._forget(name, lambda topic: topic.newest.sender == sender)

    def forget_departed_robots(self, now_s: float) -> None:
        """Only whole robots: a frozen camera must stay, so that calls go on being refused for it."""
        for name, robot in list(self._robots.items()):
            if all(now_s - topic.history[-1].arrived_s > FORGET_AFTER_S for topic in robot.topics.values()):
                self.forget_silent_topics(name, now_s)

    def _forget(self, name: str, must_go: Callable[[Topic], bool]) -> list[Topic]:
        gone = list(filter(must_go, self.topics(name).values()))
        for topic in gone:
            robot = self._robots[name]
            self._count(robot, -sum(stored.size_bytes for stored in topic.history))
            del robot.topics[topic.newest.topic]
            if not robot.topics:
                del self._robots[name]
        return gone

    def _check_room(self, name: str, robot: _Robot, topic: Topic, size_bytes: int) -> None:
        if not robot.topics and len(self._robots) >= MAX_ROBOTS:
            raise BusError("too_large", f"the node holds topics for {MAX_ROBOTS} robots, which is its limit")
        if not topic.history and len(robot.topics) >= MAX_TOPICS_PER_ROBOT:
            raise BusError(
                "too_large",
                f"{name} is at the limit of {MAX_TOPICS_PER_ROBOT} camera and state topics; `reset` frees silent ones",
            )
        if self._is_over(robot, size_bytes) and self._is_over(
            robot, size_bytes - sum(stored.size_bytes for stored in topic.history)
        ):
            raise BusError(
                "too_large",
                f"frames are held up to {MAX_ROBOT_BYTES} bytes a robot, and {MAX_STORE_BYTES} in all",
            )

    def _oldest_must_go(self, robot: _Robot, topic: Topic) -> bool:
        oldest, second, newest = topic.history[0].message, topic.history[1].message, topic.newest
        return (
            oldest.sender != newest.sender
            or not 0 <= newest.captured_s - second.captured_s < self.history_s
            or len(topic.history) > _MAX_HISTORY
            or self._is_over(robot, 0)
        )

    def _is_over(self, robot: _Robot, more_bytes: int) -> bool:
        return robot.size_bytes + more_bytes > MAX_ROBOT_BYTES or self.size_bytes + more_bytes > MAX_STORE_BYTES

    def _count(self, robot: _Robot, more_bytes: int) -> None:
        robot.size_bytes += more_bytes
        self.size_bytes += more_bytes


def _put_mark(marks: dict[tuple[str, str], int], mark: tuple[str, str], seq: int) -> None:
    marks[mark] = seq
    if len(marks) > _MAX_MARKS:
        del marks[next(iter(marks))]
