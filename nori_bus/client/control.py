"""The connection that carries no images: the node's status, its clock, and this robot's orders."""

import math

import msgspec

from nori_bus.client.clock import ClockOffset
from nori_bus.client.latch import Latch
from nori_bus.client.link import Channel
from nori_bus.client.refusals import explained
from nori_bus.errors import BusError
from nori_bus.wire.codec import UNDERSTOOD
from nori_bus.wire.messages import Describe, Description, Failure, Obey, Orders, Ping, Pong, Task

_PING_INTERVAL_S = 0.25
_QUICK_FIRST_PINGS = 3  # so that the clock's offset is good from the start
_DESCRIBE_ID = "describe"


class Control(Channel):
    heartbeat = True

    def __init__(self, robot: str) -> None:
        super().__init__()
        self.latch: Latch | None = None
        self.policy = ""  # the one to describe
        self._robot = robot
        self._task: Task | None = None
        self._had_orders = False
        self.on_down()

    def on_down(self) -> None:
        self.description: Description | None = None
        self.refusal: BusError | None = None  # of the policy; orders still come through
        self.clock = ClockOffset()
        self.has_orders = False
        self.node_understands: tuple[str, ...] = ()  # known by the time that the clock is
        self._pongs = 0
        self._described: tuple[str, str, str] | None = None  # the status and meta that were last asked about
        self._ping_sent_s: float | None = None
        self._ping_due_s = 0.0
        self._revision = 0
        self._report: Obey | None = None

    def on_turn(self, now_s: float) -> None:
        # One ping at a time: a node that is not reading must not collect a backlog.
        is_due = self._ping_sent_s is None and now_s >= self._ping_due_s
        if is_due:
            self._ping_sent_s = now_s
            self.send(Ping(understands=UNDERSTOOD))
        if self.latch:
            report = self.latch.report(self._robot, self._revision)
            if is_due or report != self._report:
                self._report = report
                self.send(report)

    def on_message(self, message: msgspec.Struct, now_s: float) -> None:
        match message:
            case Pong() if self._ping_sent_s is not None:
                self.clock.add(self._ping_sent_s, message.now_s, now_s)
                self.node_understands = message.understands
                self._pongs += 1
                self._ping_sent_s = None
                self._ping_due_s = now_s + (_PING_INTERVAL_S if self._pongs >= _QUICK_FIRST_PINGS else 0.0)
                if self.refusal or self._described != (message.status, message.meta_id, self.policy):
                    self._described = message.status, message.meta_id, self.policy
                    self.send(Describe(id=_DESCRIBE_ID, understands=UNDERSTOOD, policy=self.policy))
            case Description():
                self.description, self.refusal = message, None
            case Failure() if message.id == _DESCRIBE_ID:
                self.description, self.refusal = None, explained(message)
            case Orders() if self.latch:
                is_new_task = message.task not in (None, self._task)
                self.latch.apply(message, is_new_task=is_new_task, task_set_s=self._task_set_s(message, now_s))
                self._task, self._revision = message.task, message.revision
                self.has_orders = self._had_orders = True
            case Failure():
                raise message.as_error()

    def _task_set_s(self, orders: Orders, now_s: float) -> float:
        """On our clock. A node that does not say may have held the task for days before we first reached it."""
        if orders.task_set_s is None or self.clock.offset_s is None:
            return now_s if self._had_orders else -math.inf
        return min(orders.task_set_s - self.clock.offset_s, now_s)
