"""The first pass over a bag: its topics, their joints and counts, and whether its messages are in order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from nori_bridges.ros2 import cdr, pictures
from nori_bridges.ros2.bags.bag import Bag
from nori_bridges.ros2.bags.storage import Stored, payload
from nori_bridges.ros2.suggesting import Seen, is_named_as_command
from nori_bridges.ros2.values import IMAGE_TYPES
from nori_bus import BusError
from nori_bus.sdk import listing

LATE_S = 1.0  # a recorder writes messages a little out of order, but by less than this
_MAX_TOPICS = 2**16
_MAX_JOINTS = 4096


@dataclass
class Topic:
    type_name: str
    messages: int = 0
    last_s: float = -math.inf
    is_depth: bool | None = None  # known from the first frame that can be decoded
    problem: str = ""  # if there is none
    joints: dict[str, set[str]] = field(default_factory=dict)  # ROS's names, and JointState's fields that have them


class Survey:
    def __init__(self, bag: Bag, on_progress: Callable[[float], None]) -> None:
        self.topics: dict[str, Topic] = {}
        latest_s, goes_back, goes_back_in_a_topic = -math.inf, False, False
        for message in bag.messages(on_progress):
            topic = self._note(message)
            goes_back |= message.logged_s < latest_s - LATE_S
            goes_back_in_a_topic |= message.logged_s < topic.last_s - LATE_S
            latest_s, topic.last_s = max(latest_s, message.logged_s), message.logged_s
        self.is_by_topic = goes_back and not goes_back_in_a_topic  # as a converter may write it; else a clock was set
        self.messages = sum(topic.messages for topic in self.topics.values())
        self.faults = bag.faults
        if not self.messages:
            raise BusError("bad_input", "; ".join([f"{bag.name} has no message that can be read", *self.faults]))
        for name, listed in sorted((bag.counts or {}).items()):
            if (read := self.topics[name].messages if name in self.topics else 0) != listed:
                self.faults.append(f"{listing([name])}: {read} messages were read, and the bag lists {listed}")

    def seen(self) -> list[Seen]:
        return [
            Seen(
                topic=name,
                type_name=topic.type_name,
                is_command=is_named_as_command(name, topic.type_name),
                is_depth=bool(topic.is_depth),
                joints=tuple(topic.joints),
                remark=f"{topic.messages} messages",
                problem=topic.problem,
            )
            for name, topic in self.topics.items()
        ]

    def _note(self, message: Stored) -> Topic:
        if message.topic not in self.topics:
            if len(self.topics) >= _MAX_TOPICS:
                raise BusError("too_large", f"the bag has over {_MAX_TOPICS} topics")
            self.topics[message.topic] = Topic(message.type_name)
        topic = self.topics[message.topic]
        topic.messages += 1
        try:
            if message.type_name in IMAGE_TYPES and topic.is_depth is None:
                pictures.check_frame(frame := cdr.read(message.type_name, payload(message)))
                topic.is_depth, topic.problem = pictures.is_depth(frame), ""
            elif message.type_name in (cdr.JOINT_STATE, cdr.TRAJECTORY) and len(topic.joints) < _MAX_JOINTS:
                _note_joints(topic, cdr.read(message.type_name, payload(message)))
        except BusError as error:  # the second pass counts these
            topic.problem = error.message if message.type_name in IMAGE_TYPES else ""
        return topic


def _note_joints(topic: Topic, message: cdr.Fields) -> None:
    for name in message.get("joint_names", ()):
        topic.joints.setdefault(name, {"position", "velocity"})
    for key in ("position", "velocity", "effort") if "name" in message else ():
        for name, value in zip(message["name"], message[key], strict=False):
            if math.isfinite(value):
                topic.joints.setdefault(name, set()).add(key)
