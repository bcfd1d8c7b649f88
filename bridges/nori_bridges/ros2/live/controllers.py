"""The controllers that we command: what each takes is found out, or checked, before anything is sent."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.live.graph import Graph, full_name, ros_module, ros_type
from nori_bridges.ros2.map import Entry, Map
from nori_bridges.ros2.values import ACTION_TYPES, JOINT_TYPES, Translator, check_type
from nori_bus import BusError, printable
from nori_bus.sdk import listing

log = logging.getLogger(__name__)

_PARAMETERS = ("joints", "interface_name", "allow_partial_joints_goal")
_LOOK_EVERY_S = 0.5
_DISCOVER_SERVICES_S = 2.0
_ANSWER_WITHIN_S = 5.0
_DELIVER_WITHIN_S = 0.5


def controller_parameters(graph: Graph, topic: str) -> tuple[str, dict[str, Any]]:
    """A controller's name and parameters. ros2_control puts its topics under its name; failing that, it is alone."""
    nodes = sorted({full_name(listener) for listener in graph.listeners(topic)})
    owners = [node for node in nodes if topic.startswith(f"{node}/")] or nodes
    if len(owners) != 1:
        return listing(owners), {}
    return owners[0], graph.parameters(owners[0], _PARAMETERS, _DISCOVER_SERVICES_S, _ANSWER_WITHIN_S)


def agreed_entry(entry: Entry, type_name: str, controller: str, parameters: Mapping[str, Any]) -> Entry:
    """The map's entry, with what the controller says of itself. Where both speak, they must agree."""
    theirs, interface = parameters.get("joints"), parameters.get("interface_name")
    theirs = tuple(theirs) if isinstance(theirs, list) else ()
    if not (joints := entry.joints or theirs):
        raise _misfit(entry, f"{controller} does not tell its `joints` parameter: list them, in its order, in the map")
    if type_name == cdr.FLOAT_ARRAY:
        is_agreed = joints == theirs
    else:
        is_agreed = set(joints) == set(theirs) or (
            set(joints) < set(theirs) and (type_name != cdr.TRAJECTORY or "allow_partial_joints_goal" in parameters)
        )
    if theirs and not is_agreed:
        raise _misfit(entry, f"the map's joints are {listing(joints)}, and {controller} has {listing(theirs)}")
    if interface and (interface not in ("position", "velocity") or entry.fields not in ((), (interface,))):
        wanted = listing(entry.fields) if entry.fields else "position or velocity"
        raise _misfit(entry, f"{controller} commands {printable(str(interface))}, not {wanted}")
    if type_name == cdr.TRAJECTORY and entry.fields == ("velocity",):
        raise _misfit(entry, "a trajectory controller takes positions")
    return replace(entry, joints=joints, fields=(interface,) if interface else entry.fields)


class Controller:
    """For a topic that has a listener. It raises if that could not take our commands."""

    def __init__(self, graph: Graph, robot_map: Map, entry: Entry) -> None:
        self.frame_id = ""
        self._graph, self._topic = graph, entry.topic
        listeners = graph.listeners(entry.topic)
        if len(types := sorted({listener.topic_type for listener in listeners})) != 1:
            raise _misfit(entry, f"its subscribers must take one type, and take {listing(types)}")
        check_type(entry.topic, types[0], ACTION_TYPES, "actions")
        self._name, self._parameters = (
            controller_parameters(graph, entry.topic) if types[0] in JOINT_TYPES else ("", {})
        )
        if types[0] in JOINT_TYPES:
            entry = agreed_entry(entry, types[0], self._name, self._parameters)
        self.translator = Translator(robot_map, entry, types[0])
        for listener in listeners:
            if demands := graph.demands(listener):
                raise _misfit(entry, f"the QoS of {full_name(listener)} does not match: it asks for {listing(demands)}")
        if rivals := sorted({full_name(publisher) for publisher in graph.publishers(entry.topic)}):
            log.warning("%s also publishes %s: the guard cannot limit its commands", listing(rivals), entry.topic)
        # Never latched: a controller that starts later must not be handed an old target.
        self._publisher = graph.node.create_publisher(ros_type(types[0]), entry.topic, graph.profile(1))
        self._has_listener, self._subscribers = True, 0
        self._checked = self._instances(listeners)
        self._doubt: str | None = None  # why nothing may be sent
        graph.node.create_timer(_LOOK_EVERY_S, self._look)

    @property
    def problem(self) -> str | None:
        if self._has_listener and self._publisher.get_subscription_count():
            return self._doubt
        return f"no controller is listening to {self._topic}"

    def send(self, targets: Mapping[str, float], stamp_s: float, reach_s: float) -> None:
        if (subscribers := self._publisher.get_subscription_count()) != self._subscribers:
            self._subscribers = subscribers
            self._look()
        if subscribers and not self._doubt:
            header = {"stamp": cdr.time_of(stamp_s), "frame_id": self.frame_id}
            self._publisher.publish(self.translator.write(targets, header, reach_s))

    def flush(self) -> None:
        """The last command is the one that zeroes a velocity."""
        self._publisher.wait_for_all_acked(ros_module("rclpy.duration").Duration(seconds=_DELIVER_WITHIN_S))

    def _instances(self, listeners: Sequence[Any]) -> set[bytes]:
        """A controller that is loaded again has a new id, and may take an array in another order."""
        is_unnamed = self.translator.type_name == cdr.FLOAT_ARRAY
        return {bytes(one.endpoint_gid) for one in listeners if is_unnamed and full_name(one) == self._name}

    def _look(self) -> None:
        listeners = self._graph.listeners(self._topic)
        if new := self._instances(listeners) - self._checked:
            self._doubt = f"{self._name} was loaded again, and has not told the same `joints` and `interface_name`"
            self._checked |= new
            threading.Thread(target=self._check_again, daemon=True).start()
        self._has_listener = bool(listeners)

    def _check_again(self) -> None:
        with suppress(Exception):  # the node may be closed meanwhile, and then the doubt stands
            if controller_parameters(self._graph, self._topic) == (self._name, self._parameters):
                self._doubt = None


def _misfit(entry: Entry, problem: str) -> BusError:
    return BusError("bad_setting", printable(f"cannot command {entry.topic}: {problem}"))
