"""A map, held against what a bag really has, before anything is written."""

from collections.abc import Sequence
from dataclasses import replace

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.bags.survey import Survey, Topic
from nori_bridges.ros2.map import Entry, Map
from nori_bridges.ros2.stamps import CLOCK_TOPIC
from nori_bridges.ros2.values import ACTION_TYPES, IMAGE_TYPES, STATE_TYPES, Owners, Translator, check_type
from nori_bus import BusError
from nori_bus.sdk import listing, suggestion


class Fitted:
    def __init__(self, robot_map: Map, survey: Survey) -> None:
        self.map, self._topics = robot_map, survey.topics
        self.topics = [*robot_map.sensed_topics, *(entry.topic for entry in robot_map.actions)]
        if absent := [topic for topic in self.topics if topic not in survey.topics]:
            known = suggestion(absent[0], survey.topics)
            raise BusError("bad_setting", f"the bag has no message on {listing(absent)}, which the map names; {known}")
        self.types = {CLOCK_TOPIC: cdr.CLOCK, robot_map.task_topic: cdr.STRING}
        self.types |= {topic: survey.topics[topic].type_name for topic in self.topics}
        for topic in (*robot_map.cameras.values(), *robot_map.depth.values()):
            check_type(topic, survey.topics[topic].type_name, IMAGE_TYPES, "cameras")
        self.state, sensed = self._translators(robot_map.state, STATE_TYPES, "state")
        self.actions, commanded = self._translators(robot_map.actions, ACTION_TYPES, "actions")
        robot_map.check_joints(one.entry.prefix + c.ros_name for one in self.state + self.actions for c in one.columns)
        self.action_names = list(commanded.topics)
        self.velocities = {column.name for one in self.actions if one.is_velocity for column in one.columns}
        # In the driver's order: what is commanded comes first.
        in_order = dict.fromkeys([*(name for name in self.action_names if name in sensed.topics), *sensed.topics])
        self.state_topics = {name: sensed.topics[name] for name in in_order}

    def _translators(
        self, entries: Sequence[Entry], types: Sequence[str], section: str
    ) -> tuple[list[Translator], Owners]:
        translators, owners = [], Owners()
        for entry in entries:
            check_type(entry.topic, (topic := self._topics[entry.topic]).type_name, types, section)
            translators.append(translator := Translator(self.map, _with_joints(entry, topic), topic.type_name))
            owners.claim(entry.topic, [column.name for column in translator.columns])
        return translators, owners


def _with_joints(entry: Entry, topic: Topic) -> Entry:
    if topic.type_name == cdr.FLOAT_ARRAY and not entry.joints:
        raise BusError(
            "bad_setting",
            f"{entry.topic} does not name its values: in the map, list its `joints` in the controller's order",
        )
    if topic.type_name not in (cdr.JOINT_STATE, cdr.TRAJECTORY):
        return entry
    fields = entry.fields or ("position",)
    there = [joint for joint, its_fields in topic.joints.items() if its_fields.issuperset(fields)]
    if (absent := [joint for joint in entry.joints if joint not in there]) or not there:
        what = f"{' and '.join(fields)} of {listing(absent or ['any joint'])}"
        raise BusError("bad_setting", f"{entry.topic} never has the {what}; it has that of {listing(there)}")
    return replace(entry, joints=entry.joints or tuple(there))
