"""What the loop knows of where its actions come from."""

from typing import NamedTuple

from nori_bus.robot.control.limits import Mask, Values
from nori_bus.robot.control.tick import Motion, Tick


class Fault(Exception):
    """The whole robot must hold until someone resumes it."""


class Targets(NamedTuple):
    values: Values  # one for each of the robot's joints; NaN holds a joint
    is_slow: Mask | bool  # the joints that may only creep towards theirs
    motion: Motion


class ActionSource:
    """It proposes targets, and the guard decides. No method may wait. This one proposes none, so the robot holds."""

    def listen(self, tick: Tick) -> None:
        """Called at every tick, whichever source is followed, with any stop or resume already in `tick.events`."""

    def targets(self, tick: Tick, command: Values, elapsed_s: float) -> Targets | None:
        """Called while this source is followed and the robot is not stopped. It may raise a `Fault`."""
        return None

    def restart(self) -> None:
        """Forget all that is queued."""


HOLD = ActionSource()
