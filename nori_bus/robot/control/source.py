"""What the loop knows of where its actions come from."""

import math
from typing import NamedTuple

from nori_bus.robot.control.limits import Mask, Values
from nori_bus.robot.control.tick import By, Motion, Tick

_GLITCH_PATIENCE_S = 0.5
_FEWEST_GLITCHES = 3
_CALM_TICKS = 3


class Fault(Exception):
    """The whole robot must stop. Without `needs_resume`, an unattended simulation goes on to its next episode."""

    def __init__(self, problem: str, *, needs_resume: bool = False) -> None:
        super().__init__(problem)
        self.needs_resume = needs_resume


class Glitch(Exception):
    """The robot holds for this tick, and tries again at the next."""


class Glitches:
    """Those with only a few good ticks between them are one spell, however long each call takes to fail."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._first_s, self._last_tick, self._count = 0.0, -math.inf, 0

    def have_lasted(self, tick_number: int, now_s: float) -> bool:
        """Notes one more."""
        if tick_number - self._last_tick > _CALM_TICKS:
            self._first_s, self._count = now_s, 0
        self._last_tick, self._count = tick_number, self._count + 1
        return self._count >= _FEWEST_GLITCHES and now_s - self._first_s > _GLITCH_PATIENCE_S


class Targets(NamedTuple):
    values: Values  # one for each of the robot's joints; NaN holds a joint
    is_slow: Mask | bool  # the joints that may only creep towards theirs
    motion: Motion


class ActionSource:
    """It proposes targets, and the guard decides. No method may wait. This one proposes none, so the robot holds."""

    by: By = "none"

    def listen(self, tick: Tick) -> None:
        """Called at every tick, whichever source is followed, with any stop or resume already in `tick.events`."""

    def targets(self, tick: Tick, command: Values, elapsed_s: float) -> Targets | None:
        """Called while this source is followed and the robot is not stopped. It may raise a `Glitch` or a `Fault`."""
        return None

    def restart(self) -> None:
        """Forget all that is queued."""


HOLD = ActionSource()
