"""The node's statistics, served to Prometheus."""

from collections.abc import Callable, Iterator

from nori_bus.errors import BusError, needs_extra
from nori_bus.wire.messages import Statistics
from nori_bus.wire.statistics import PolicyStatistics, RobotStatistics

with needs_extra("metrics"):
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
    from prometheus_client.registry import Collector


def serve_metrics(host: str, port: int, read: Callable[[], Statistics]) -> int:
    """Serves from a thread of its own, and returns the port."""
    registry = CollectorRegistry()
    registry.register(_NodeCollector(read))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise BusError("bad_setting", f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    return server.server_port


class _NodeCollector(Collector):
    def __init__(self, read: Callable[[], Statistics]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        node = self._read()
        yield GaugeMetricFamily("nori_bus_ready", "1 once the model is warm.", node.status == "ready")
        yield GaugeMetricFamily("nori_bus_calls_queued", "Calls waiting for frames or for the model.", node.queued)
        yield GaugeMetricFamily("nori_bus_calls_running", "Calls in the model.", node.running)
        yield from _of_calls(node)
        yield from _of_policies(node)
        yield from _of_topics(node)


def _of_calls(node: Statistics) -> list[Metric]:
    calls = CounterMetricFamily("nori_bus_calls", "Calls answered.", labels=["robot"])
    errors = CounterMetricFamily("nori_bus_errors", "Calls refused or failed.", labels=["robot", "code"])
    latency = SummaryMetricFamily("nori_bus_latency_seconds", "From arrival to result.", labels=["robot"])
    stopped = GaugeMetricFamily("nori_bus_stopped", "1 while the robot is stopped.", labels=["robot"])
    for robot in node.robots:
        calls.add_metric([robot.robot], robot.calls)
        stopped.add_metric([robot.robot], robot.stopped_by is not None)
        for code, count in robot.errors.items():
            errors.add_metric([robot.robot, code], count)
        _add_latency(latency, "robot", robot.robot, robot)
    return [calls, errors, latency, stopped]


def _of_policies(node: Statistics) -> list[Metric]:
    def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"nori_bus_{name}", text, labels=labels)

    def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"nori_bus_{name}", text, labels=labels)

    ready = gauge("policy_ready", "1 once the version in service is warm.", "policy", "version", "checkpoint")
    sessions = gauge("policy_sessions", "Sessions that keep to a version.", "policy", "version")
    playing = gauge("robot_policy", "1 for what last answered the robot.", "robot", "policy", "version")
    calls = counter("policy_calls", "Calls answered.", "policy")
    errors = counter("policy_errors", "Calls refused or failed.", "policy", "code")
    restarts = counter("policy_restarts", "Worker processes that died or hung.", "policy")
    latency = SummaryMetricFamily("nori_bus_policy_call_seconds", "From arrival to result.", labels=["policy"])
    skipped = counter("shadow_skipped", "Live calls that a shadow was not given.", "policy")
    difference = gauge("shadow_difference", "Mean absolute difference from the live policy.", "policy", "joint")
    for policy in node.policies:
        name = policy.policy
        ready.add_metric([name, str(policy.version), policy.checkpoint], policy.status == "ready")
        calls.add_metric([name], policy.calls)
        restarts.add_metric([name], policy.restarts)
        _add_latency(latency, "policy", name, policy)
        for version in policy.versions:
            sessions.add_metric([name, str(version.version)], version.sessions)
        for code, count in policy.errors.items():
            errors.add_metric([name, code], count)
        if policy.shadow:
            skipped.add_metric([name], policy.shadow.skipped)
            for joint, mean in policy.shadow.mean_difference.items():
                difference.add_metric([name, joint], mean)
    for robot in (robot for robot in node.robots if robot.policy):
        playing.add_metric([robot.robot, robot.policy, str(robot.version)], 1)
    return [ready, sessions, playing, calls, errors, restarts, latency, skipped, difference]


def _add_latency(latency: SummaryMetricFamily, label: str, name: str, of: RobotStatistics | PolicyStatistics) -> None:
    for quantile, latency_ms in (("0.5", of.latency_p50_ms), ("0.99", of.latency_p99_ms)):
        if latency_ms is not None:
            latency.add_sample(latency.name, {label: name, "quantile": quantile}, latency_ms / 1e3)
    latency.add_metric([name], of.calls - sum(of.errors.values()), of.latency_sum_ms / 1e3)


def _of_topics(node: Statistics) -> list[Metric]:
    messages = CounterMetricFamily("nori_bus_topic_messages", "Messages received.", labels=["topic"])
    dropped = CounterMetricFamily("nori_bus_topic_dropped", "Messages that never arrived.", labels=["topic"])
    bandwidth = GaugeMetricFamily("nori_bus_topic_bytes_per_second", "Recent bandwidth.", labels=["topic"])
    age = GaugeMetricFamily("nori_bus_topic_age_seconds", "Since the newest message's capture.", labels=["topic"])
    for topic in (topic for robot in node.robots for topic in robot.topics):
        messages.add_metric([topic.topic], topic.messages)
        dropped.add_metric([topic.topic], topic.dropped)
        bandwidth.add_metric([topic.topic], topic.bytes_per_s)
        if topic.age_s is not None:
            age.add_metric([topic.topic], topic.age_s)
    return [messages, dropped, bandwidth, age]
