"""New orders go to the robots at once, and their giver learns who has carried them out."""

import logging
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from nori_bus.errors import BusError, listing
from nori_bus.keys.access import Identity
from nori_bus.node.orders.book import PRESENT_FOR_S, OrderBook
from nori_bus.node.transport.sockets import Peer, Transport
from nori_bus.wire.messages import Command, Obey, Orders, Receipt
from nori_bus.wire.statistics import RobotStatistics

log = logging.getLogger(__name__)

_MAX_AWAITED = 256
_MAX_LISTENERS_PER_ROBOT = 16


class _Listener(NamedTuple):
    """A program that obeys under a robot's name. There may be several, and then all must acknowledge."""

    peer: Peer
    report: Obey
    heard_s: float


@dataclass
class _Awaited:
    peer: Peer
    command: Command
    revisions: dict[str, int]  # of the robots that have yet to acknowledge
    deadline_s: float
    acknowledged: list[str] = field(default_factory=list)


class Delivery:
    def __init__(self, transport: Transport) -> None:
        self.book = OrderBook()
        self._transport = transport
        self._listeners: dict[str, dict[str | Peer, _Listener]] = {}  # robot -> its latch, or else its connection
        self._awaited: list[_Awaited] = []

    @property
    def next_due_s(self) -> float:
        return min((awaited.deadline_s for awaited in self._awaited), default=math.inf)

    def note_presence(self, robot: str, now_s: float) -> None:
        self.book.note_presence(robot, now_s)

    def refusal(self, robot: str) -> BusError | None:
        return self.book.refusal(robot)

    def issue(self, peer: Peer, identity: Identity, command: Command, now_s: float) -> None:
        revisions = self.book.command(identity, command, now_s)
        for robot in revisions:
            self._send_orders(robot)
        log.info("%s from %s for %s", command.action, identity.name, listing(command.robots or ["all"]))
        # A stop is never refused as busy: past the limit, it is answered without the wait.
        wait_s = command.timeout_s if len(self._awaited) < _MAX_AWAITED else 0.0
        self._awaited.append(_Awaited(peer, command, revisions, now_s + wait_s))
        self.settle(now_s)

    def hear(self, peer: Peer, robot: str, report: Obey, now_s: float) -> Orders:
        self.book.hear(robot, report, now_s)
        orders, listeners = self.book.orders(robot), self._listeners.setdefault(robot, {})
        listeners.pop(report.latch or peer, None)  # so that the longest silent comes first
        obeyed = replace(report, revision=min(report.revision, orders.revision))
        listeners[report.latch or peer] = _Listener(peer, obeyed, now_s)
        if len(listeners) > _MAX_LISTENERS_PER_ROBOT:
            del listeners[next(iter(listeners))]
        self.settle(now_s)
        return replace(orders, id=report.id)

    def settle(self, now_s: float) -> None:
        for awaited in list(self._awaited):
            for robot, revision in list(awaited.revisions.items()):
                reports = self._reports(robot)
                if reports and all(_is_done(awaited.command, revision, report) for report in reports):
                    awaited.acknowledged.append(robot)
                    del awaited.revisions[robot]
            if not awaited.revisions or now_s >= awaited.deadline_s:
                self._awaited.remove(awaited)
                self._transport.send(awaited.peer, self._receipt(awaited, now_s))

    def drop_lapsed(self, now_s: float) -> None:
        for robot, listeners in list(self._listeners.items()):
            self._keep(robot, {key: each for key, each in listeners.items() if now_s - each.heard_s < PRESENT_FOR_S})

    def with_own_word(self, counted: RobotStatistics) -> RobotStatistics:
        """A robot knows its task best: it may have been started with one."""
        reports = self._reports(counted.robot)
        task = next((report.task for report in reversed(reports) if report.task is not None), counted.task)
        return replace(counted, task=task, warnings=[text for report in reports for text in report.warnings])

    def _send_orders(self, robot: str) -> None:
        """A listener whose connection has closed is gone, and nobody waits for it."""
        orders, reached = self.book.orders(robot), {}
        for key, listener in self._listeners.get(robot, {}).items():
            identity = self._transport.identity(listener.peer)
            if identity and identity.may("read", robot) and self._transport.send(listener.peer, orders):
                reached[key] = listener
        self._keep(robot, reached)

    def _keep(self, robot: str, listeners: dict[str | Peer, _Listener]) -> None:
        self._listeners[robot] = listeners
        if not listeners:
            del self._listeners[robot]

    def _reports(self, robot: str) -> list[Obey]:
        return [listener.report for listener in self._listeners.get(robot, {}).values()]

    def _receipt(self, awaited: _Awaited, now_s: float) -> Receipt:
        silent = sorted(awaited.revisions)
        return Receipt(
            id=awaited.command.id,
            acknowledged=sorted(awaited.acknowledged),
            silent=silent,
            unconfirmed=[
                robot
                for robot in silent
                if any(report.revision >= awaited.revisions[robot] for report in self._reports(robot))
            ],
            absent=[robot for robot in silent if not self.book.is_present(robot, now_s)],
        )


def _is_done(command: Command, revision: int, report: Obey) -> bool:
    if report.revision < revision:
        return False
    if command.action == "stop":
        return report.stop is not None and report.held is not False
    return command.action == "task" or report.stop is None
