"""A ROS user's way to stop, resume and instruct the robot, and to see how it is."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.live.graph import Graph, ros_type
from nori_bus import BusError, Controls, RobotStatus, Stop

log = logging.getLogger(__name__)

_REPORT_EVERY_S = 0.25
_KNOWN_AFTER_S = 1.0
_OK, _WARN, _ERROR = b"\0", b"\1", b"\2"


class Announced:
    """A Trigger request cannot say which stop it means. So it ends only those that were announced a second before."""

    def __init__(self) -> None:
        self._history: deque[tuple[float, Sequence[Stop]]] = deque(maxlen=round(4 * _KNOWN_AFTER_S / _REPORT_EVERY_S))

    def note(self, stops: Sequence[Stop], now_s: float) -> None:
        self._history.append((now_s, stops))

    def known(self, now_s: float) -> Sequence[Stop]:
        return next((stops for time_s, stops in reversed(self._history) if now_s - time_s >= _KNOWN_AFTER_S), ())


class Orders:
    def __init__(self, graph: Graph, controls: Controls, warnings: Callable[[], list[str]]) -> None:
        self._controls, self._warnings, self._name = controls, warnings, graph.name
        self._announced = Announced()
        if (graph.name, "/") in graph.node.get_node_names_and_namespaces():
            log.warning("a node /%s exists already, and may take our stops: give the map a `node_name`", graph.name)
        self._node = node = graph.add_node(graph.name)
        trigger, self._array = ros_type("std_srvs/srv/Trigger"), ros_type("diagnostic_msgs/msg/DiagnosticArray")
        node.create_service(trigger, "~/stop", self._stop)
        node.create_service(trigger, "~/resume", self._resume)
        node.create_subscription(ros_type(cdr.STRING), "~/task", self._set_task, graph.profile(1), raw=True)
        self._diagnostics = node.create_publisher(self._array, "/diagnostics", graph.profile(1))
        node.create_timer(_REPORT_EVERY_S, self._report)

    def _stop(self, request: Any, response: Any) -> Any:
        response.success = self._controls.stop(f"the ROS service /{self._name}/stop was called")
        response.message = "stopped" if response.success else "the stop stands, but no hold has reached the controller"
        return response

    def _resume(self, request: Any, response: Any) -> Any:
        was_stopped = bool(self._controls.status().stops)
        response.success = self._controls.resume(self._announced.known(time.monotonic()))
        if response.success:
            response.message = "resumed" if was_stopped else "the robot was not stopped"
        else:
            response.message = f"still stopped, by a stop too new to have been seen: {_why(self._controls.status())}"
        return response

    def _set_task(self, data: bytes) -> None:
        try:
            # `ros2 topic pub` repeats itself, and each new task restarts the policy.
            if (text := cdr.read(cdr.STRING, data)["data"]) != self._controls.status().task:
                self._controls.set_task(text)
        except BusError as error:
            log.warning("a task on /%s/task was refused: %s", self._name, error.message)

    def _report(self) -> None:
        status, warnings = self._controls.status(), self._warnings()
        problems = [status.problem, *warnings] if status.problem else warnings
        level = _ERROR if status.stops else _WARN if problems else _OK
        text = f"stopped: {_why(status)}" if status.stops else "; ".join([status.motion, *problems])
        facts = {"motion": status.motion, "task": status.task, "episode": status.episode, "stop": _why(status)}
        pair, entry = ros_type("diagnostic_msgs/msg/KeyValue"), ros_type("diagnostic_msgs/msg/DiagnosticStatus")
        values = [pair(key=key, value=str(value)) for key, value in facts.items()]
        message = self._array(
            status=[
                entry(level=level, name=f"{self._name}: robot", message=text, hardware_id=self._name, values=values)
            ]
        )
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._diagnostics.publish(message)
        self._announced.note(status.stops, time.monotonic())


def _why(status: RobotStatus) -> str:
    return "; ".join(stop.reason or f"by {stop.by}" for stop in status.stops)
