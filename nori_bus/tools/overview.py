"""A node and its robots at one moment, for `status` and `top`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from nori_bus.client.client import Client
from nori_bus.errors import listing, printable
from nori_bus.process.terminal import table
from nori_bus.tools import policies, text
from nori_bus.tools.topics import is_stale, known_topics, topic_rows
from nori_bus.wire.messages import Description, Statistics
from nori_bus.wire.statistics import LONE_NAME, RobotStatistics

_SILENT_AFTER_S = 5.0


@dataclass(frozen=True)
class Overview:
    address: str
    description: Description
    stats: Statistics

    @classmethod
    def of(cls, bus: Client, robots: Sequence[str], timeout_s: float) -> "Overview":
        """With no `robots`, all that the key may read."""
        description, stats = bus.describe(timeout_s), bus.stats(timeout_s)
        shown = [robot for robot in stats.robots if not robots or robot.robot in robots]
        return cls(bus.address, description, replace(stats, robots=shown))

    def as_data(self) -> dict[str, Any]:
        fields = {**text.plain(self.stats), **text.plain(self.description), "policies": text.plain(self.stats.policies)}
        del fields["id"]
        robots = [{**text.plain(robot), "state": self._state(robot)} for robot in self.stats.robots]
        return {"address": self.address, "error": None, "meta": None, **fields, "robots": robots}

    def lines(self, *, with_topics: bool) -> Iterator[str]:
        yield from (f"{label:8}{printable(line)}" for label, line in self._node_lines())
        yield ""
        if self._has_versions:
            yield from (*policies.lines(self.stats.policies), "")
        if stop := self.stats.stop_of_all:
            reason = f" ({printable(stop.reason, 200)})" if stop.reason else ""
            yield (
                f"ALL ROBOTS are STOPPED by {printable(stop.by)}{reason}, any that connects later too, unless resumed "
                "by name; `nori-bus resume` ends it"
            )
        if not self.stats.robots:
            yield "No robot that this key may read has been heard from."
            return
        header = [
            "ROBOT",
            "STATE",
            "CALLS",
            "HZ",
            "OPEN",
            "P50",
            "P99",
            "ERRORS",
            *["POLICY"] * self._has_versions,
            "TASK",
        ]
        yield from table([header, *map(self._robot_row, self.stats.robots)])
        for robot in self.stats.robots:
            yield from (f"{printable(robot.robot)}: WARNING: {printable(warning, 400)}" for warning in robot.warnings)
            if robot.last_error:
                counts = listing(f"{count} {code}" for code, count in robot.errors.items())
                yield f"{printable(robot.robot)}: {counts}; the last: {printable(robot.last_error, 400)}"
        if with_topics:
            yield ""
            yield from table(topic_rows(known_topics(self.stats), self.description.max_age_s))

    @property
    def _has_versions(self) -> bool:
        """A node that was started with --kind, and has never been reloaded, has nothing to tell apart."""
        return any((policy.policy, policy.version) != (LONE_NAME, 1) for policy in self.stats.policies)

    def _node_lines(self) -> Iterator[tuple[str, str]]:
        node, stats = self.description, self.stats
        uptime, memory = text.duration(stats.uptime_s), text.size(stats.memory_bytes)
        yield "node", f"{self.address} is {node.status if node.status != 'error' else 'broken'}; up {uptime}, {memory}"
        name = f"{node.policy}, version {node.version}: " * self._has_versions
        if meta := node.meta:
            yield "policy", f"{name}{meta.kind}, checkpoint {meta.checkpoint}; {listing(meta.abilities)}"
            if "act" in meta.abilities:
                rate = f"{meta.chunk_hz:g} Hz" if meta.chunk_hz else "an unknown rate"
                yield (
                    "chunk",
                    f"{meta.horizon} rows at {rate}; joints: {', '.join(meta.joints) or f'{meta.dof}, unnamed'}",
                )
                yield "cameras", listing([*meta.cameras, *(f"{name} (depth)" for name in meta.depths)])
            if meta.runtime:
                yield "runtime", ", ".join(f"{name} {value}" for name, value in meta.runtime.items())
        else:
            yield "policy", f"{name}{node.kind}: {node.error or 'not loaded yet'}"
        yield "queue", f"{stats.queued} waiting, {stats.running} running"
        yield "key", f"{node.key} ({node.role})"

    def _robot_row(self, robot: RobotStatistics) -> list[str]:
        state = self._state(robot)
        return [
            robot.robot,
            f"STOPPED by {robot.stopped_by}" if state == "stopped" else state.upper() if state == "stale" else state,
            str(robot.calls),
            f"{robot.calls_hz:.1f}",
            str(robot.open_calls),
            *(text.duration(ms and ms / 1e3) for ms in (robot.latency_p50_ms, robot.latency_p99_ms)),
            str(sum(robot.errors.values())),
            *[f"{robot.policy} v{robot.version}" if robot.policy else "-"] * self._has_versions,
            printable(robot.task or "-", 60),
        ]

    def _state(self, robot: RobotStatistics) -> str:
        if robot.stopped_by is not None:
            return "stopped"
        is_publishing = any(
            topic.hz > 1 / _SILENT_AFTER_S if topic.age_s is None else topic.age_s < _SILENT_AFTER_S
            for topic in robot.topics
        )
        if not is_publishing and not robot.open_calls and robot.calls_hz < 1 / _SILENT_AFTER_S:
            return "silent"
        return "stale" if any(is_stale(topic, self.description.max_age_s) for topic in robot.topics) else "live"
