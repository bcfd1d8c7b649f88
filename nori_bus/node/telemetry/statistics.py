"""The answer to `stats`, which Prometheus gets too."""

from collections import Counter
from collections.abc import Sequence

import psutil

from nori_bus.keys.access import Identity
from nori_bus.node.orders import Delivery
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.telemetry.meter import Meter
from nori_bus.wire.messages import Statistics, Status


def statistics(
    reader: Identity, status: Status, calls: Sequence[OpenCall], meter: Meter, orders: Delivery, now_s: float
) -> Statistics:
    open_calls = Counter(call.session.robot for call in calls)
    running = sum(call.started_s is not None for call in calls)
    return Statistics(
        status=status,
        uptime_s=now_s - meter.started_s,
        memory_bytes=psutil.Process().memory_info().rss,
        queued=len(calls) - running,
        running=running,
        robots=[
            orders.with_own_word(meter.report(robot, open_calls[robot], orders.book.orders(robot), now_s))
            for robot in sorted({*meter.robots, *open_calls, *orders.book.stopped_robots})
            if reader.may("read", robot)
        ],
        stop_of_all=orders.book.stop_of_all,
    )
