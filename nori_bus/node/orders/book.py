"""Each robot's standing orders: its stops, and its task.

The robot keeps its stops too and reports them, so a restarted node, which knows nothing, learns of them.
"""

import math
from dataclasses import dataclass

from nori_bus.errors import BusError, printable
from nori_bus.keys.access import Identity, Right
from nori_bus.wire.limits import MAX_ROBOTS
from nori_bus.wire.messages import Command, Obey, Orders, Stop, Task
from nori_bus.wire.stops import Stops, new_id
from nori_bus.wire.topics import check_name

PRESENT_FOR_S = 10.0

_RIGHT_TO: dict[str, Right] = {"stop": "stop", "resume": "resume", "task": "set the task of"}


@dataclass
class _Page:
    stops: Stops
    task: Task | None = None
    task_set_s: float | None = None
    revision: int = 1
    heard_s: float = -math.inf
    stopped_s: float = -math.inf  # when its newest stop reached the node


class OrderBook:
    def __init__(self) -> None:
        self.stop_of_all: Stop | None = None  # also holds for robots that connect later
        self._all_stopped_s = -math.inf
        self._pages: dict[str, _Page] = {}

    @property
    def stopped_robots(self) -> list[str]:
        return [robot for robot, page in self._pages.items() if page.stops.shown]

    def note_presence(self, robot: str, now_s: float) -> None:
        self._page(robot).heard_s = now_s

    def is_present(self, robot: str, now_s: float) -> bool:
        return robot in self._pages and now_s - self._pages[robot].heard_s < PRESENT_FOR_S

    def refusal(self, robot: str) -> BusError | None:
        stop = self._pages[robot].stops.shown if robot in self._pages else self.stop_of_all
        if stop is None:
            return None
        reason = f" ({printable(stop.reason, 200)})" if stop.reason else ""
        return BusError("stopped", f"{robot} was stopped by {printable(stop.by)}{reason}; `nori-bus resume` ends it")

    def orders(self, robot: str) -> Orders:
        page = self._pages.get(robot) or self._new_page()
        return Orders(
            revision=page.revision,
            stop=page.stops.shown,
            other_stops=page.stops.standing[1:],
            ended=page.stops.ended,
            task=page.task,
            task_set_s=page.task_set_s,
        )

    def command(self, identity: Identity, command: Command, now_s: float) -> dict[str, int]:
        """Carry it out, and return the robots that should acknowledge, each with the revision that shows it."""
        pages = {robot: self._page(robot) for robot in self._addressed(identity, command)}
        stop = Stop(id=new_id(), by=identity.name, reason=command.text) if command.action == "stop" else None
        given_s = now_s if command.given_s is None else command.given_s
        for page in pages.values():
            page.revision += 1
            if stop:
                page.stops.stop(stop)
                page.stopped_s = now_s
            elif command.action == "task":
                page.task, page.task_set_s = Task(id=new_id(), text=command.text), now_s
            elif page.stopped_s <= given_s:
                page.stops.resume()
        if not command.robots and identity.may_everywhere(_RIGHT_TO[command.action]):
            if stop:
                self.stop_of_all, self._all_stopped_s = stop, now_s
            elif self._all_stopped_s <= given_s:
                self.stop_of_all = None
        return {robot: pages[robot].revision for robot in pages if command.robots or self.is_present(robot, now_s)}

    def hear(self, robot: str, report: Obey, now_s: float) -> None:
        page = self._page(robot)
        page.heard_s, known = now_s, page.stops.standing
        page.stops.merge([report.stop, *report.other_stops], [report.cleared, *report.ended])
        if any(stop not in known for stop in page.stops.standing):
            page.stopped_s = now_s

    def _addressed(self, identity: Identity, command: Command) -> list[str]:
        right = _RIGHT_TO[command.action]
        for robot in command.robots:
            identity.require(right, check_name(robot, "robot"))
        if command.robots:
            return command.robots
        if command.action == "task":
            raise BusError("bad_request", "a task is set for robots by name")
        if identity.may_everywhere(right):
            return list(self._pages)
        identity.require(right, identity.name)
        return [robot for robot in (identity.name, *identity.robots) if identity.may(right, robot)]

    def _page(self, robot: str) -> _Page:
        if robot not in self._pages:
            if len(self._pages) >= MAX_ROBOTS:
                self._forget_one()
            self._pages[robot] = self._new_page()
        return self._pages[robot]

    def _new_page(self) -> _Page:
        return _Page(Stops([self.stop_of_all] if self.stop_of_all else []), stopped_s=self._all_stopped_s)

    def _forget_one(self) -> None:
        """The longest silent robot goes, unless its own stop would go with it."""
        spare = [robot for robot, page in self._pages.items() if page.stops.standing in ([], [self.stop_of_all])]
        if not spare:
            raise BusError("too_large", f"{MAX_ROBOTS} robots are stopped, which is the limit; resume some")
        del self._pages[min(spare, key=lambda robot: self._pages[robot].heard_s)]
