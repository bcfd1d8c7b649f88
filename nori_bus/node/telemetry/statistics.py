"""The answer to `stats`, which Prometheus gets too."""

from collections import Counter
from contextlib import suppress

import psutil
from msgspec.structs import replace

from nori_bus.keys.access import Identity
from nori_bus.node.orders import Delivery
from nori_bus.node.policies.policy import Policy
from nori_bus.node.policies.registry import Registry
from nori_bus.node.policies.routing import Router
from nori_bus.node.policies.shadows import Shadows
from nori_bus.node.policies.version import Version
from nori_bus.node.telemetry.meter import Meter
from nori_bus.wire.messages import Statistics
from nori_bus.wire.statistics import PolicyStatistics, RobotStatistics, VersionStatistics


def statistics(
    reader: Identity, registry: Registry, shadows: Shadows, meter: Meter, orders: Delivery, now_s: float
) -> Statistics:
    calls, router = registry.open_calls, registry.router
    open_calls = Counter(call.session.robot for call in calls)
    running = sum(call.started_s is not None for call in calls)
    return Statistics(
        status=router.status,
        uptime_s=now_s - meter.started_s,
        memory_bytes=psutil.Process().memory_info().rss,
        queued=len(calls) - running,
        running=running,
        robots=[
            _as_seen_by(
                reader, orders.with_own_word(meter.report(robot, open_calls[robot], orders.book.orders(robot), now_s))
            )
            for robot in sorted({*meter.robots, *open_calls, *orders.book.stopped_robots})
            if reader.may("read", robot)
        ],
        stop_of_all=orders.book.stop_of_all,
        policies=[
            _of_policy(policy, router, shadows)
            for policy in router.policies.values()
            if reader.may_call(policy.current.settings.shadow_of or policy.name)
        ],
    )


def _as_seen_by(reader: Identity, robot: RobotStatistics) -> RobotStatistics:
    return robot if reader.may_call(robot.policy) else replace(robot, policy="", version=0)


def _of_policy(policy: Policy, router: Router, shadows: Shadows) -> PolicyStatistics:
    current, sessions = policy.current, policy.sessions_by_version(router.presence())
    return PolicyStatistics(
        policy=policy.name,
        kind=current.kind,
        is_default=policy.name == router.default,
        status=current.public_status if policy.is_listed else "removed",
        version=current.number,
        checkpoint=current.checkpoint,
        error=current.error or policy.failure,
        versions=[_of_version(each, sessions[each.number]) for each in policy.versions if each.status != "unloaded"],
        restarts=policy.restarts,
        shadow_of=current.settings.shadow_of,
        shadow=shadows.report(current) if current.settings.shadow_of else None,
        **policy.tally.as_fields(),
    )


def _of_version(version: Version, sessions: int) -> VersionStatistics:
    pid, memory_bytes = version.worker.pid if version.worker else None, None
    with suppress(psutil.Error):
        memory_bytes = pid and psutil.Process(pid).memory_info().rss
    return VersionStatistics(
        version=version.number,
        status=version.status,
        checkpoint=version.checkpoint,
        sessions=sessions,
        pid=pid,
        memory_bytes=memory_bytes,
    )
