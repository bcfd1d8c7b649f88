"""A simulation in lockstep: time passes only as ticks are run, and stands still while a policy thinks.

The loop, the player and recordings run on simulated time, so a result does not depend on the machine or its load.
The node judges freshness by the wall clock, so topics are stamped as they are sent.
"""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from typing import Any

from msgspec.structs import replace

from nori_bus.client.client import Client
from nori_bus.robot.control.clock import Clock
from nori_bus.robot.control.tick import PlannedCall
from nori_bus.robot.driver import Driver
from nori_bus.robot.sources.nodes import Answers, Nodes
from nori_bus.wire.messages import Chunk

_POLL_S = 0.05


class LockstepClock(Clock):
    """With `is_paced` it runs no faster than the wall's, so that a person can follow it."""

    def __init__(self, *, is_paced: bool = True) -> None:
        self._is_paced = is_paced
        self._now_s = self._woke_s = time.monotonic()

    def __call__(self) -> float:
        return self._now_s

    def sleep(self, duration_s: float) -> None:
        self._now_s += duration_s
        if self._is_paced:
            self._woke_s = max(self._woke_s + duration_s, time.monotonic())
            time.sleep(max(0.0, self._woke_s - time.monotonic()))

    def suspended_s(self) -> float:
        return 0.0


class LockstepClient(Client):
    def _publish(self, topic: str, captured_s: float | None, **content: Any) -> int:
        return super()._publish(topic, None, **content)


class LockstepNodes(Nodes):
    """Each call is answered by the next tick. A stop does not wait for that, nor does a node that is in trouble."""

    def answers(self) -> Answers:
        self._publisher.submit(lambda: None).result()  # the last tick's frames and calls have then left
        while self.meta and not self._is_in_trouble and wait(self._open.values(), _POLL_S).not_done:
            if self.latch.stop:
                break
        return super().answers()

    def aside(self, work: Callable[[], None]) -> None:
        work()

    def _call(
        self, bus: Client, call: PlannedCall, previous: Future[Chunk] | None, own_cameras: Collection[str]
    ) -> Chunk:
        chunk = super()._call(bus, call, previous, own_cameras)
        chunk.sources = [replace(source, captured_s=call.asked_s, age_s=0.0) for source in chunk.sources]
        return chunk


def lockstep_clock(driver: Driver) -> LockstepClock | None:
    """A simulator asks for lockstep by having one as its `clock`."""
    clock = getattr(driver, "clock", None)
    return clock if isinstance(clock, LockstepClock) else None
