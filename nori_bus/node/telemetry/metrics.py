"""The node's statistics, served to Prometheus."""

from collections.abc import Callable, Iterator

from nori_bus.errors import BusError, needs_extra
from nori_bus.wire.messages import Statistics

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
        for quantile, latency_ms in (("0.5", robot.latency_p50_ms), ("0.99", robot.latency_p99_ms)):
            if latency_ms is not None:
                latency.add_sample(latency.name, {"robot": robot.robot, "quantile": quantile}, latency_ms / 1e3)
        latency.add_metric([robot.robot], robot.calls - sum(robot.errors.values()), robot.latency_sum_ms / 1e3)
    return [calls, errors, latency, stopped]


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
