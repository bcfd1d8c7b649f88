"""What there is on a live graph, for a user who has no map yet."""

import time
from contextlib import suppress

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
_SAMPLE_WITHIN_S = 1.0


def survey(graph: Graph, wait_s: float) -> list[Seen]:
    deadline_s, topics = time.monotonic() + wait_s, dict[str, list[str]]()
    while time.monotonic() < deadline_s:
        time.sleep(_QUIET_FOR_S)
        before, topics = topics, {name: types for name, types in graph.topics().items() if name not in _ROS_OWN}
        if topics and topics == before:
            break
    return [_seen(graph, topic, types[0]) for topic, types in topics.items()]


def _seen(graph: Graph, topic: str, type_name: str) -> Seen:
    publishers, listeners = graph.publishers(topic), graph.listeners(topic)
    if type_name in ACTION_TYPES and listeners and (is_named_as_command(topic, type_name) or not publishers):
        parameters = controller_parameters(graph, topic)[1] if type_name in JOINT_TYPES else {}
        remark = f"to {listing(sorted(set(map(full_name, listeners))))}"
        joints = tuple(given) if isinstance(given := parameters.get("joints"), list) else ()
        return Seen(topic=topic, type_name=type_name, is_command=True, joints=joints, remark=remark)
    if not publishers:
        return Seen(topic=topic, type_name=f"({type_name})", remark="nobody publishes it")
    message: cdr.Fields | None = None
    if type_name in (cdr.JOINT_STATE, *IMAGE_TYPES):
        with suppress(BusError):
            message = one_message(graph, topic, type_name, time.monotonic() + _SAMPLE_WITHIN_S)
        if message is None and topic.endswith(("/compressed", "/compressedDepth")):
            # image_transport offers every camera in each of its forms, whether or not that one can work.
            return Seen(topic=topic, type_name=f"({type_name})", remark="silent")
    joints = tuple(message.get("name", ())) if message else ()
    return Seen(
        topic=topic,
        type_name=type_name,
        is_depth=pictures.is_depth(message) if message else "depth" in topic,
        joints=joints,
        remark=" ".join(joints),
    )
