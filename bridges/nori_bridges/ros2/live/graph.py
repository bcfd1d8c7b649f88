"""Our place in a ROS graph, on the user's own rclpy: a private context, and nodes that each have a thread."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from nori_bus import BusError, printable
from nori_bus.sdk import Throttle

log = logging.getLogger(__name__)

POLL_S = 0.05
_REPEAT_ERROR_AFTER_S = 10.0
_FOR_EVER_NS = 10**18  # each middleware has its own infinity
# They subscribe to a command topic without obeying it.
_ONLOOKERS = re.compile(r"_ros2cli|_NODE_NAME_UNKNOWN_|rosbag2_recorder|foxglove|rosbridge|rviz|rqt|plotjuggler")


def ros_module(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        python = f"Python 3.{sys.version_info.minor}"
        raise BusError(
            "missing_extra",
            f"ROS 2's {name} cannot be imported by this {python} ({printable(str(error).partition(chr(10))[0])}): "
            "source your ROS setup.bash, and install nori-bus for the Python that ROS uses",
        ) from None


def ros_type(type_name: str) -> Any:
    """The class of `package/msg/Name` or `package/srv/Name`."""
    module, _, name = type_name.rpartition("/")
    return getattr(ros_module(module.replace("/", ".")), name)


def full_name(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def wait_until(condition: Callable[[], object], deadline_s: float) -> bool:
    while not (is_true := bool(condition())) and time.monotonic() < deadline_s:
        time.sleep(POLL_S)
    return is_true


class Graph(ExitStack):
    """rclpy's own `init` is never called, so signals stay ours and our flags are not read as ROS's."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.qos = name, ros_module("rclpy.qos")
        self._errors = Throttle(_REPEAT_ERROR_AFTER_S)
        self._context = ros_module("rclpy.context").Context()
        self._context.init([])
        self.callback(self._context.try_shutdown)
        self.domain = self._context.get_domain_id()
        self.node = self.add_node(f"{name}_robot")

    def add_node(self, name: str) -> Any:
        """Its callbacks run one at a time, and never wait for those of another node."""
        node = ros_module("rclpy.node").Node(
            name, context=self._context, enable_rosout=False, start_parameter_services=False
        )
        executor = ros_module("rclpy.executors").SingleThreadedExecutor(context=self._context)
        executor.add_node(node)
        is_over = threading.Event()
        thread = threading.Thread(target=self._spin, args=[executor, is_over], name=f"ros2-{name}", daemon=True)
        thread.start()
        # In reverse. Destroying a node under a spinning executor raises there.
        for step in (node.destroy_node, executor.shutdown, thread.join, executor.wake, is_over.set):
            self.callback(step)
        return node

    def profile(self, depth: int, *, is_reliable: bool = True, is_latched: bool = False) -> Any:
        reliability, durability = self.qos.ReliabilityPolicy, self.qos.DurabilityPolicy
        return self.qos.QoSProfile(
            depth=depth,
            reliability=reliability.RELIABLE if is_reliable else reliability.BEST_EFFORT,
            durability=durability.TRANSIENT_LOCAL if is_latched else durability.VOLATILE,
        )

    def publishers(self, topic: str) -> list[Any]:
        return self._others(self.node.get_publishers_info_by_topic(topic))

    def listeners(self, topic: str) -> list[Any]:
        """The subscribers that may be a controller."""
        found = self._others(self.node.get_subscriptions_info_by_topic(topic))
        return [endpoint for endpoint in found if not _ONLOOKERS.match(endpoint.node_name)]

    def are_reliable(self, publishers: Sequence[Any]) -> bool:
        return all(one.qos_profile.reliability == self.qos.ReliabilityPolicy.RELIABLE for one in publishers)

    def demands(self, subscriber: Any) -> list[str]:
        """What it asks of a publisher that ours do not offer. rclpy's own check takes "no deadline" for one."""
        asked = subscriber.qos_profile
        wishes = {
            "transient local durability": asked.durability == self.qos.DurabilityPolicy.TRANSIENT_LOCAL,
            "a deadline": 0 < asked.deadline.nanoseconds < _FOR_EVER_NS,
            "manual liveliness": asked.liveliness == self.qos.LivelinessPolicy.MANUAL_BY_TOPIC,
            "a liveliness lease": 0 < asked.liveliness_lease_duration.nanoseconds < _FOR_EVER_NS,
        }
        return [wish for wish, is_asked in wishes.items() if is_asked]

    def topics(self) -> dict[str, list[str]]:
        return dict(self.node.get_topic_names_and_types())

    def parameters(self, node: str, names: Sequence[str], discover_s: float, answer_s: float) -> dict[str, Any]:
        """Those that it has, as text, a list of texts or a truth. None of them, if it does not answer."""
        service, found = ros_type("rcl_interfaces/srv/GetParameters"), {}
        client = self.node.create_client(service, f"{node}/get_parameters")
        try:
            for name in names if wait_until(client.service_is_ready, time.monotonic() + discover_s) else ():
                # One at a time, since a node answers nothing at all if it lacks any of those that are asked for.
                for value in self._call(client, service.Request(names=[name]), time.monotonic() + answer_s):
                    if given := value.string_value or list(value.string_array_value) or value.bool_value:
                        found[name] = given
        finally:
            self.node.destroy_client(client)
        return found

    def _call(self, client: Any, request: Any, deadline_s: float) -> Sequence[Any]:
        while time.monotonic() < deadline_s:  # a first answer is lost if the server has not yet discovered us
            future = client.call_async(request)
            if wait_until(future.done, min(deadline_s, time.monotonic() + 1.0)):
                return list(future.result().values)
        return []

    def _others(self, endpoints: Sequence[Any]) -> list[Any]:
        ours = (self.name, f"{self.name}_robot", f"{self.name}_cameras")
        return [endpoint for endpoint in endpoints if endpoint.node_name not in ours]

    def _spin(self, executor: Any, is_over: threading.Event) -> None:
        while not is_over.is_set():
            try:
                executor.spin_once(timeout_sec=0.5)
            except Exception as error:  # nobody waits on this thread, and a stop must still get through
                if self._errors.allows(time.monotonic()):
                    log.error("a ROS callback failed: %s", printable(f"{type(error).__name__}: {error}"))
                is_over.wait(0.001)
