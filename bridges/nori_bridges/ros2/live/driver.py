"""`--driver ros2`: one target a tick to ROS 2 controllers, so that the player and the guard stay in charge."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from nori_bridges.ros2 import cdr, urdf
from nori_bridges.ros2.live.controllers import Controller
from nori_bridges.ros2.live.graph import Graph, wait_until
from nori_bridges.ros2.live.listening import Listener, one_message, published_type
from nori_bridges.ros2.live.orders import Orders
from nori_bridges.ros2.live.senses import Senses
from nori_bridges.ros2.live.survey import survey
from nori_bridges.ros2.map import DEFAULT_RATE_HZ
from nori_bridges.ros2.map_file import load_map
from nori_bridges.ros2.stamps import CLOCK_TOPIC
from nori_bridges.ros2.suggesting import starter_file
from nori_bridges.ros2.values import JOINT_TYPES, Owners, Translator
from nori_bus import BusError, Controls, Driver, Reading
from nori_bus.sdk import listing, suggestion

log = logging.getLogger(__name__)

_STATE_QUEUE = 16  # several publishers may share a topic, each with its own joints
_HEAR_ALL_FOR_S = 0.5
_MAX_WAIT_S = 20.0  # the robot gives `connect` 30 s
_SLOWEST_PACE = 0.9
_LONGEST_REACH_S = 0.2


class Ros2Driver(Driver):
    """The settings are keys of the map, for the plain case that needs no file."""

    releases_torque = False

    def __init__(
        self,
        map: Path | None = None,
        cameras: tuple[str, ...] = (),
        depth: tuple[str, ...] = (),
        state: tuple[str, ...] = (),
        actions: tuple[str, ...] = (),
        joints: tuple[str, ...] = (),
        units: str = "",
        urdf: str = "",
        wait_s: float = 10.0,
    ) -> None:
        if not 0 < wait_s <= _MAX_WAIT_S:
            raise BusError("bad_setting", f"wait_s must be above 0 and at most {_MAX_WAIT_S:g}")
        flags = {"cameras": cameras, "depth": depth, "state": state, "actions": actions, "joints": joints}
        given = {key: value for key, value in {**flags, "units": units, "urdf": urdf}.items() if value}
        if map is None and not given:
            raise _suggest_a_map(wait_s)
        self._map, self._wait_s = load_map(map, given), wait_s
        if not self._map.actions:
            raise BusError("bad_setting", "name the controller's topic: --set actions=TOPIC, or `actions` in the map")
        self.cameras, self.robot_type = tuple(self._map.cameras), self._map.robot_type
        self.rate_hz = self._map.rate_hz or DEFAULT_RATE_HZ
        self._graph: Graph | None = None
        self._controllers: list[Controller] = []
        self._period_s, self._sent_s = 1 / self.rate_hz, 0.0

    def connect(self) -> None:
        self._deadline_s = time.monotonic() + self._wait_s
        self._graph = graph = Graph(self._map.node_name)
        self._require(lambda: self._absent(graph), f" (ROS_DOMAIN_ID is {graph.domain})")
        self._listen(graph)
        self._controllers = [Controller(graph, self._map, entry) for entry in self._map.actions]
        translators, owners = [controller.translator for controller in self._controllers], Owners()
        for translator in translators:
            owners.claim(translator.entry.topic, [column.name for column in translator.columns])
        self.joints = tuple(owners.topics)
        self.velocity_joints = tuple(column.name for one in translators if one.is_velocity for column in one.columns)
        self.rotations = {names: form for one in translators for names, form in one.rotations.items()}
        is_in_joints = any(translator.type_name in JOINT_TYPES for translator in translators)
        self.units = self._map.units if is_in_joints else None

        self._deadline_s = max(self._deadline_s, time.monotonic() + self._wait_s / 4)
        self._require(self._not_ready)
        time.sleep(_HEAR_ALL_FOR_S)
        self._senses.settle([joint for joint in self.joints if joint in self._senses.owners.topics])
        self._match_poses()
        self._load_limits(graph, translators)
        for warning in self._warnings():
            log.warning("%s", warning)

    def attach(self, controls: Controls) -> None:
        assert self._graph
        Orders(self._graph, controls, self._warnings)

    def observe(self) -> Reading:
        return self._senses.reading(time.monotonic())

    def apply(self, targets: Mapping[str, float]) -> None:
        # A trajectory is to be done just as the next one comes, whatever --rate-hz is.
        now_s = time.monotonic()
        if now_s - self._sent_s < _LONGEST_REACH_S:
            self._period_s += (now_s - self._sent_s - self._period_s) / 8
        self._sent_s, simulated = now_s, self._senses.stamps.simulated
        stamp_s, reach_s = simulated.now_s or time.time(), self._period_s * (simulated.pace or 1.0)
        for controller in self._controllers:
            controller.send(targets, stamp_s, reach_s)
        if problems := [problem for controller in self._controllers if (problem := controller.problem)]:
            raise BusError("unreachable", "; ".join(problems))

    def close(self, *, release_torque: bool) -> None:
        if self._graph is not None:
            with self._graph:
                for controller in self._controllers:
                    controller.flush()

    def _require(self, problems: Callable[[], list[str]], remark: str = "") -> None:
        if not wait_until(lambda: not problems(), self._deadline_s) and (found := problems()):
            raise BusError("missing_input", f"the ROS robot is not ready{remark}: {'; '.join(found)}")

    def _absent(self, graph: Graph) -> list[str]:
        unpublished = [topic for topic in self._map.sensed_topics if not graph.publishers(topic)]
        problems = [f"nobody publishes {topic}" for topic in unpublished]
        for entry in self._map.actions:
            if f"{entry.topic}/_action/status" in graph.topics():
                problems.append(f"{entry.topic} is an action: use a forward or trajectory controller, and its topic")
            elif not graph.listeners(entry.topic):
                problems.append(f"no controller is listening to {entry.topic}: see `ros2 control list_controllers`")
        if problems:
            wanted = [*unpublished, *(entry.topic for entry in self._map.actions)]
            unknown = next((topic for topic in wanted if topic not in graph.topics()), "")
            problems.append(suggestion(unknown, graph.topics()))
        return problems

    def _listen(self, graph: Graph) -> None:
        types = {topic: published_type(graph, topic) or "" for topic in self._map.sensed_topics}
        self._senses = Senses(self._map, types)
        Listener(graph, graph.node, CLOCK_TOPIC, cdr.CLOCK, 1, self._hear_clock)
        state_topics = {entry.topic for entry in self._map.state}
        cameras_node = graph.add_node(f"{graph.name}_cameras") if types.keys() - state_topics else None
        for topic, type_name in types.items():
            node, depth = (graph.node, _STATE_QUEUE) if topic in state_topics else (cameras_node, 1)
            Listener(graph, node, topic, type_name, depth, partial(self._hear, topic))

    def _hear(self, topic: str, data: bytes) -> None:
        self._senses.take(topic, data, time.monotonic(), time.time())

    def _hear_clock(self, data: bytes) -> None:
        self._senses.stamps.simulated.hear(cdr.seconds(cdr.read(cdr.CLOCK, data)["stamp"]), time.monotonic())

    def _not_ready(self) -> list[str]:
        problems, heard = self._senses.problems(time.monotonic()), dict(self._senses.owners.topics)
        unheard = [joint for joint in self.joints if joint not in (*heard, *self.velocity_joints)]
        if unheard and not problems:
            problems.append(f"no `state` topic tells where {listing(unheard)} is; they tell {listing(heard)}")
        return problems + [problem for controller in self._controllers if (problem := controller.problem)]

    def _match_poses(self) -> None:
        """A target is in the frame of the pose that the robot reports under the same names."""
        for controller in self._controllers:
            if controller.translator.type_name == cdr.POSE:
                topic = self._senses.owners.topics[controller.translator.columns[0].name]
                controller.frame_id = self._senses.frame_ids[topic]

    def _load_limits(self, graph: Graph, translators: list[Translator]) -> None:
        robot_map, heard = self._map, self._senses.joints
        everything = (*translators, *self._senses.translators)
        named = [entry.prefix + joint for entry in robot_map.state for joint in heard.get(entry.topic, ())]
        robot_map.check_joints([*named, *(one.entry.prefix + c.ros_name for one in everything for c in one.columns)])
        if robot_map.urdf is None and not robot_map.limits:
            return
        joints = self._urdf(graph)
        for one in everything:
            entry = replace(one.entry, joints=one.entry.joints or tuple(heard.get(one.entry.topic, ())))
            urdf.check_sliding_joints(robot_map, joints, entry)
        limits, lacking = urdf.profile_fields(robot_map, joints, translators)
        if lacking:
            log.warning("%s: add that to the map's `limits`, or give --profile", "; ".join(lacking))
        self.profile = {"version": 2, "joints": limits} if limits else None

    def _urdf(self, graph: Graph) -> dict[str, urdf.UrdfJoint]:
        if not isinstance(source := self._map.urdf, str):
            return urdf.load_urdf(source) if source else {}
        if (message := one_message(graph, source, cdr.STRING, self._deadline_s)) is None:
            raise BusError("missing_input", f"no URDF came on {source}: run robot_state_publisher, or give a file")
        return urdf.parse_urdf(message["data"], source)

    def _warnings(self) -> list[str]:
        stamps, warnings = self._senses.stamps, []
        if (pace := stamps.simulated.pace) is not None and pace < _SLOWEST_PACE:
            warnings.append(f"simulated time runs at {pace:.2f} of real time: --speed should match it")
        for topic, offset_s in dict(stamps.offsets_s).items() if self._map.stamps == "auto" else ():
            warnings.append(
                f"the stamps on {topic} are {abs(offset_s):.2f} s {'behind' if offset_s > 0 else 'ahead of'} our "
                "clock, so its quickest message counts as instant"
            )
        return warnings


def _suggest_a_map(wait_s: float) -> BusError:
    with Graph("nori_bus") as graph:
        if not (topics := survey(graph, wait_s)):
            advice = f"start the robot's own nodes, and check that ROS_DOMAIN_ID is {graph.domain} there too"
            return BusError("missing_input", f"no ROS topic was seen in {wait_s:g} s: {advice}")
    click.echo(starter_file(topics))
    return BusError("bad_setting", "the driver needs a map: save the one above, check it, and give --set map=FILE")
