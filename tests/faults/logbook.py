"""The rules that are judged from a driver's own log of commands, with no word from the product."""

import math
from collections import deque
from typing import NamedTuple

from tests.faults.logged_arm import MAX_SPEED

_LONGEST_STEP_S = 0.1
_ROUNDING = 1e-3


class Command(NamedTuple):
    at_s: float
    wrist: float
    base: float


class Logbook:
    """Takes values only. `accuse` gets a rule and what broke it."""

    def __init__(self, side, accuse):
        self.commands = 0
        self.moved_s = self.held_s = -math.inf  # when last
        self._side, self._accuse = side, accuse
        self._last = deque(maxlen=2)
        self._still = []  # spans in which it must not move

    def stopped(self, since_s):
        if not self._still or self._still[-1][1] < math.inf:
            self._still.append([since_s, math.inf])

    def resumed(self, given_s):
        self._still = [[since_s, min(until_s, given_s)] for since_s, until_s in self._still[-1:]]

    def acknowledged(self, receipt_s):
        """Give it the commands up to the receipt first."""
        if self._last and self._last[-1].base:
            self._accuse("false acknowledgement", f"the base was last told {self._last[-1].base:g}")
        self.stopped(receipt_s)

    def restarted(self):
        self._last.clear()

    def add(self, command):
        self.commands += 1
        step = abs(command.wrist - self._last[-1].wrist) if self._last else 0.0
        # The loop read its clock for both of these commands after the one before them.
        span_s = min(command.at_s - self._last[0].at_s if len(self._last) == 2 else math.inf, _LONGEST_STEP_S)
        if not (abs(command.wrist) <= 180 and abs(command.base) <= 1 and step <= MAX_SPEED * span_s + _ROUNDING):
            self._accuse("over the limits", f"a step of {step:.1f} degrees in {span_s:.3f} s, to {command}")
        if command.base * self._side < 0:
            self._accuse("wrong robot", f"the base was told {command.base:g}, which is the other arm's way")
        if command.base or step > _ROUNDING:
            self.moved_s = command.at_s
            if any(since_s < command.at_s < until_s for since_s, until_s in self._still):
                self._accuse("motion under a stop", str(command))
        else:
            self.held_s = command.at_s
        self._last.append(command)
