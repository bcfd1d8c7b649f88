"""What there is on a live graph, for a user who has no map yet."""

import time
from dataclasses import replace

from nori_bridges.ros2 import cdr, pictures
from nori_bridges.ros2.live.controllers import controller_parameters
from nori_bridges.ros2.live.graph import Graph, full_name
from nori_bridges.ros2.live.listening import one_message
from nori_bridges.ros2.suggesting import Seen, is_named_as_command
from nori_bridges.ros2.values import ACTION_TYPES, IMAGE_TYPES, JOINT_TYPES
from nori_bus import BusError
from nori_bus.sdk import listing

_ROS_OWN = ("/parameter_events", "/rosout")
_QUIET_FOR_S = 1.5  # discovery has no end, so it counts as over once nothing new has come for this long
_SAMPLE_WITHIN_S = 3.0


def survey(graph: Graph, wait_s: float) -> list[Seen]:
    deadline_s, topics = time.monotonic() + wait_s, dict[str, list[str]]()
    while time.monotonic() < deadline_s:
        time.sleep(_QUIET_FOR_S)
        before, topics = topics, {name: types for name, types in graph.topics().items() if name not in _ROS_OWN}
        if topics and topics == before:
            break
    return [_seen(graph, topic, types[0]) for topic, types in topics.items() if "/_" not in topic]  # not hidden


def _seen(graph: Graph, topic: str, type_name: str) -> Seen:
    publishers, listeners = graph.publishers(topic), graph.listeners(topic)
    seen = Seen(topic=topic, type_name=type_name)
    is_only_listened_to = not publishers and type_name in ACTION_TYPES and type_name != cdr.JOINT_STATE
    if listeners and (is_named_as_command(topic, type_name) or is_only_listened_to):
        joints = controller_parameters(graph, topic)[1].get("joints") if type_name in JOINT_TYPES else None
        remark = f"to {listing(sorted(set(map(full_name, listeners))))}"
        return replace(seen, is_command=True, joints=tuple(joints) if isinstance(joints, list) else (), remark=remark)
    if not publishers:
        return replace(seen, problem="nobody publishes it")
    try:
        return _sampled(graph, seen) if type_name in (cdr.JOINT_STATE, *IMAGE_TYPES) else seen
    except BusError as error:
        return replace(seen, problem=error.message)


def _sampled(graph: Graph, seen: Seen) -> Seen:
    if (message := one_message(graph, seen.topic, seen.type_name, time.monotonic() + _SAMPLE_WITHIN_S)) is None:
        return replace(seen, problem=f"it said nothing in {_SAMPLE_WITHIN_S:g} s")
    if seen.type_name == cdr.JOINT_STATE:
        return replace(seen, joints=tuple(message["name"]), remark=" ".join(message["name"]))
    pictures.check_frame(message)
    return replace(seen, is_depth=pictures.is_depth(message))
