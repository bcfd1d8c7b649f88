"""The newest of what a robot's topics have said, and whether any has gone silent. No rclpy, and no clock of its own.

ROS's threads decode, so that a tick only picks up the results.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nori_bridges.ros2 import cdr, pictures
from nori_bridges.ros2.map import Map
from nori_bridges.ros2.stamps import Stamps
from nori_bridges.ros2.values import IMAGE_TYPES, STATE_TYPES, Owners, Translator, check_type
from nori_bus import BusError, Reading
from nori_bus.sdk import listing


class _Sample(NamedTuple):
    value: Any
    captured_s: float
    arrived_s: float


class Senses:
    def __init__(self, robot_map: Map, types: Mapping[str, str]) -> None:
        """`types` has the type of each sensed topic."""
        self.stamps, self.owners = Stamps(robot_map.stamps), Owners()
        self.frame_ids: dict[str, str] = {}  # by topic
        self.joints: dict[str, dict[str, None]] = {}  # by topic: ROS's names, as they were first heard
        self._map, self._types = robot_map, types
        self._cameras: list[tuple[str, str, Callable[[cdr.Fields], Any]]] = [
            *((name, topic, pictures.colour_frame) for name, topic in robot_map.cameras.items()),
            *((name, topic, pictures.depth_frame) for name, topic in robot_map.depth.items()),
        ]
        for _, topic, _ in self._cameras:
            check_type(topic, types[topic], IMAGE_TYPES, "cameras")
        for entry in robot_map.state:
            check_type(entry.topic, types[entry.topic], STATE_TYPES, "state")
        self.translators = [Translator(robot_map, entry, types[entry.topic]) for entry in robot_map.state]
        for translator in self.translators:
            self.owners.claim(translator.entry.topic, [column.name for column in translator.columns])
        self._values: dict[str, _Sample] = {}
        self._frames: dict[int, _Sample] = {}  # by place in `_cameras`
        self._handed: dict[int, _Sample] = {}
        self._errors: dict[str, BusError] = {}  # by topic, if its last message was of no use
        self._names: list[str] | None = None
        self._lock = threading.Lock()

    def take(self, topic: str, data: bytes, arrived_s: float, wall_s: float) -> None:
        try:
            message = cdr.read(self._types[topic], data)
            stamp_s, sender = cdr.seconds(message.get("stamp")), frozenset(message.get("name", ()))
            captured_s = self.stamps.captured_s(topic, sender, stamp_s, arrived_s, wall_s)
            for at, (_, its_topic, decode) in enumerate(self._cameras):
                if its_topic == topic:
                    self._frames[at] = _Sample(decode(message), captured_s, arrived_s)
            for translator in self.translators:
                if translator.entry.topic == topic:
                    self._take_state(topic, message, translator.read(message), captured_s, arrived_s)
        except BusError as error:
            self._errors[topic] = error
        else:
            self._errors.pop(topic, None)

    def settle(self, first: list[str]) -> None:
        """From now on the state has the values heard so far, and no others. These come first."""
        with self._lock:
            by_topic = sorted(self.owners.topics.items(), key=lambda pair: self._map.sensed_topics.index(pair[1]))
            self._names = list(dict.fromkeys([*first, *(name for name, _ in by_topic)]))

    def problems(self, now_s: float) -> list[str]:
        """A sentence for each topic that the robot cannot go on without."""
        with self._lock:
            values = dict(self._values)
            owners = {name: self.owners.topics[name] for name in self._names or self.owners.topics}
        samples: dict[str, dict[str, _Sample | None]] = {topic: {} for topic in self._map.sensed_topics}
        for name, topic in owners.items():
            samples[topic][name] = values.get(name)
        for at, (name, topic, _) in enumerate(self._cameras):
            samples[topic][name] = self._frames.get(at)
        return list(filter(None, (self._problem(topic, its, now_s) for topic, its in samples.items())))

    def reading(self, now_s: float) -> Reading:
        """Each frame is handed over once."""
        if problems := self.problems(now_s):
            raise BusError("stale_input", "; ".join(problems))
        with self._lock:
            samples = {name: self._values[name] for name in self._names or self._values}
        images, depths, captured_s = dict[str, Any](), dict[str, Any](), dict[str, float]()
        for at, (name, _, decode) in enumerate(self._cameras):
            if (frame := self._frames[at]) is not self._handed.get(at):
                self._handed[at] = frame
                (images if decode is pictures.colour_frame else depths)[name] = frame.value
                captured_s[name] = min(frame.captured_s, captured_s.get(name, frame.captured_s))
        return Reading(
            state={name: sample.value for name, sample in samples.items()},
            state_captured_s=min((sample.captured_s for sample in samples.values()), default=None),
            images=images,
            depths=depths,
            captured_s=captured_s,
        )

    def _take_state(
        self, topic: str, message: cdr.Fields, values: Mapping[str, float], captured_s: float, arrived_s: float
    ) -> None:
        with self._lock:
            if self._names is None:
                self.joints.setdefault(topic, {}).update(dict.fromkeys(message.get("name", ())))
                self.frame_ids[topic] = message.get("frame_id", "")
            elif self._types[topic] == cdr.POSE and message["frame_id"] != self.frame_ids[topic]:
                raise BusError("bad_input", f"its frame changed to {listing([message['frame_id']])}")
            self.owners.claim(topic, values)
            self._values.update({name: _Sample(value, captured_s, arrived_s) for name, value in values.items()})

    def _problem(self, topic: str, samples: Mapping[str, _Sample | None], now_s: float) -> str | None:
        oldest_s = now_s - self._map.patience_s(topic)
        late = {name: sample for name, sample in samples.items() if not sample or sample.captured_s < oldest_s}
        if samples and not late:
            return None
        if error := self._errors.get(topic):
            return f"a message on {topic} cannot be used: {error.message}"
        what = f" of {listing(late)}" if len(late) < len(samples) else ""
        if not samples or not all(late.values()):
            return f"{topic} has said nothing{what}"
        sample = min(filter(None, late.values()), key=lambda one: one.captured_s)
        if sample.arrived_s - sample.captured_s < (now_s - sample.captured_s) / 2:
            return f"{topic} has said nothing{what} for {now_s - sample.arrived_s:.1f} s"
        return (
            f"{topic} is {now_s - sample.captured_s:.1f} s old by its stamps; if they are wrong, synchronise the "
            "clocks, or give the map `stamps: foreign` or `stamps: ignore`"
        )
