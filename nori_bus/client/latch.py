"""The robot's own copy of its orders. A stop holds here until a resume, whatever becomes of the node."""

import math
import threading
import time
from collections.abc import Callable, Iterable

from nori_bus.errors import printable
from nori_bus.wire.limits import MAX_WARNINGS
from nori_bus.wire.messages import Obey, Orders, Stop, Task
from nori_bus.wire.stops import Stops, new_id

_HERE = "the robot"


class Latch:
    """Read `stop` and `task` at each control tick. It can be shared by clients of several nodes.

    With `confirms`, a stop is acknowledged only once `confirm` says that the motors are held. Without, the program
    promises to hold them, and a stop is acknowledged as it arrives.
    """

    def __init__(self, *, confirms: bool = False) -> None:
        self.task: Task | None = None
        self._id = new_id()
        self._stops = Stops()
        self._confirms = confirms
        self._confirmed: Stop | None = None
        self._task_set_s = -math.inf
        self._warnings: list[str] = []
        self._lock = threading.RLock()  # re-entrant, for a signal handler
        self._listeners: list[Callable[[], None]] = []

    @property
    def stop(self) -> Stop | None:
        return self._stops.shown

    @stop.setter
    def stop(self, stop: Stop | None) -> None:
        with self._lock:
            if stop:
                self._stops.stop(stop)
            else:
                self._stops.resume()
        self._announce()

    @property
    def stops(self) -> tuple[Stop, ...]:
        """All that stand. There are several if they were given to different nodes."""
        return tuple(self._stops.standing)

    @property
    def is_held(self) -> bool:
        """Whether a stop stands, and `confirm` was called with it."""
        return self._confirmed in self._stops.standing

    def stop_here(self, reason: str) -> None:
        """Stop with or without a node, which learns of it when it can. No resume given before now ends it."""
        earlier = self.stop
        first_cause = earlier.reason if earlier and earlier.by == _HERE else printable(reason)
        self.stop = Stop(id=new_id(), by=_HERE, reason=first_cause)

    def resume_here(self, stops: Iterable[Stop] | None = None) -> None:
        """End these stops, or all that stand."""
        with self._lock:
            self._stops.merge((), [stop.id for stop in (self.stops if stops is None else stops)])
        self._announce()

    def confirm(self, stop: Stop | None) -> None:
        """Call it after the driver has taken a tick's command, with the `stop` that the tick acted on."""
        if stop is not self._confirmed:
            self._confirmed = stop
            self._announce()

    def set_task_here(self, text: str) -> None:
        """No task that a node was given before now replaces it."""
        with self._lock:
            self.task, self._task_set_s = Task(id=new_id(), text=text), time.monotonic()
        self._announce()

    def set_warnings(self, texts: Iterable[str]) -> None:
        """What is wrong with the robot now, for `nori-bus status`."""
        self._warnings = [printable(text) for text in texts][:MAX_WARNINGS]

    def on_change(self, listener: Callable[[], None]) -> None:
        """It may be called on the link's thread, so it must be quick."""
        self._listeners.append(listener)

    def report(self, robot: str, revision: int) -> Obey:
        with self._lock:
            standing, ended = self._stops.standing, self._stops.ended
            return Obey(
                robot=robot,
                latch=self._id,
                revision=revision,
                stop=next(iter(standing), None),
                other_stops=standing[1:],
                cleared=ended[-1] if ended else None,
                ended=ended,
                held=self._confirmed in standing if self._confirms else None,
                task=printable(self.task.text) if self.task else None,
                warnings=self._warnings,
            )

    def apply(self, orders: Orders, *, is_new_task: bool, task_set_s: float = -math.inf) -> None:
        """`task_set_s` is on our clock. The task that was set last stands, in whatever order they are heard."""
        with self._lock:
            before = self._stops.standing, self.task
            self._stops.merge([orders.stop, *orders.other_stops], orders.ended)
            if is_new_task and task_set_s >= self._task_set_s:
                self.task, self._task_set_s = orders.task, task_set_s
            has_changed = (self._stops.standing, self.task) != before
        if has_changed:
            self._announce()

    def _announce(self) -> None:
        for listener in self._listeners:
            listener()
