"""Orders that reach a robot through its own driver, as from a pendant or another middleware. See docs/orders.md."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nori_bus.client.latch import Latch
from nori_bus.errors import BusError
from nori_bus.wire.limits import MAX_INSTRUCTION_CHARS
from nori_bus.wire.messages import Stop

if TYPE_CHECKING:
    from nori_bus.robot.control.tick import Tick

_MAX_REASON_CHARS = 1000
_PROBLEM_SHOWN_S = 2.0
_PROBLEMS = ("glitch", "outage", "rejected", "starved")


@dataclass(frozen=True, kw_only=True)
class RobotStatus:
    motion: str  # as on the topic `motion`: idle, playing, holding, stopped, ...
    episode: int
    task: str
    stops: tuple[Stop, ...]  # all that stand; a fault is one
    problem: str | None  # what has kept the robot from moving in the last two seconds, short of a stop


class Controls:
    """Given to `Driver.attach`. Any thread may call it."""

    def __init__(self, latch: Latch) -> None:
        self._latch = latch
        self._motion, self._episode = "idle", 0
        self._problem: str | None = None
        self._problem_s = 0.0
        self._changed = threading.Condition()
        latch.on_change(self._wake)

    def status(self) -> RobotStatus:
        task = self._latch.task
        return RobotStatus(
            motion=self._motion,
            episode=self._episode,
            task=task.text if task else "",
            stops=self._latch.stops,
            problem=self._problem,
        )

    def stop(self, reason: str, timeout_s: float = 2.0) -> bool:
        """Whether the driver took a command to hold in time. The stop stands either way.

        From the driver's own methods, give a `timeout_s` of 0: the hold cannot come until they return.
        """
        self._latch.stop_here(reason[:_MAX_REASON_CHARS])
        with self._changed:
            return self._changed.wait_for(lambda: self._latch.is_held, timeout_s)

    def resume(self, stops: Iterable[Stop]) -> bool:
        """End those stops, from a `status()` that the resume's giver has seen. False if another still stands."""
        self._latch.resume_here(stops)
        return self._latch.stop is None

    def set_task(self, text: str) -> None:
        if len(text) > MAX_INSTRUCTION_CHARS:
            raise BusError("too_large", f"a task has at most {MAX_INSTRUCTION_CHARS} characters, not {len(text)}")
        self._latch.set_task_here(text)

    def __call__(self, tick: "Tick") -> None:
        """For the loop, which tells it of each tick."""
        self._motion, self._episode = tick.motion, tick.episode
        if problems := [event.text for event in tick.events if event.kind in _PROBLEMS]:
            self._problem, self._problem_s = problems[-1], tick.now_s
        elif tick.now_s - self._problem_s > _PROBLEM_SHOWN_S:
            self._problem = None

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
