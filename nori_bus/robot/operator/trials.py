"""A blind comparison of two policies: which plays when, and what the operator may be told meanwhile."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nori_bus.robot.control.tick import Event, Listener, Tick

_SEEDS = 2**31
_HARMLESS = ("stop", "resume", "task", "glitch", "pause", "takeover", "handback")


class Trial(NamedTuple):
    block: int  # from 1
    policy: str
    seed: int


class Trials:
    """In each block, both policies play once, in random order, from one seed."""

    def __init__(self, policies: Sequence[str], draws: random.Random | None = None) -> None:
        self.policies, self._draws = list(policies), draws or random.SystemRandom()
        self._trials: list[Trial] = []

    def after(self, played: int) -> Trial:
        """The one that follows so many. It is always the same, so a trial that does not count is played again."""
        while len(self._trials) <= played:
            block, seed = len(self._trials) // len(self.policies) + 1, self._draws.randrange(_SEEDS)
            self._trials += [Trial(block, name, seed) for name in self._draws.sample(self.policies, len(self.policies))]
        return self._trials[played]


def blind(listener: Listener) -> Listener:
    """It gets no event that could tell one policy from the other, and of a fault or an outage only that it came."""

    def listen(tick: Tick) -> None:
        if tick.events:
            listener(replace(tick, events=[shown for event in tick.events if (shown := _shown(event, tick))]))

    return listen


def _shown(event: Event, tick: Tick) -> Event | None:
    if event.kind == "outage":
        return Event("outage", "the node gives no chunk")
    if event.kind == "fault" and tick.is_policys_fault:
        return Event("fault", "the policy cannot go on; the cause is in the recording, so that the trial stays blind")
    return event if event.kind in ("fault", *_HARMLESS) else None
