"""When `lerobot-rollout` may acknowledge a stop: its robot has taken the hold, and nothing else can command it.

A policy only offers rows. Whether they reach the motors is seen where all of LeRobot's strategies send them.
"""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from nori_bus import Latch

log = logging.getLogger(__name__)

_STRATEGIES_OF_THE_POLICY_ALONE = ("base", "sentry", "highlight")
_HOLDS_IN_A_ROW = 2  # a motion may pass through the held pose once


def why_unknown(config: Any) -> str | None:
    """What in a rollout's configuration can move the robot without asking the policy."""
    if config.strategy.type not in _STRATEGIES_OF_THE_POLICY_ALONE:
        return f"the {config.strategy.type} strategy moves the robot without the policy"
    if config.interactive:
        return "with --interactive, /reset moves the robot home"
    if config.return_to_initial_position:
        return "LeRobot moves the robot home on exit, unless --return_to_initial_position=false"
    return None


class Receipts:
    def __init__(self, latch: Latch) -> None:
        self._latch = latch
        self._hold: Mapping[str, float] = {}
        self._holds_sent = 0

    def watch_lerobot(self, doubt: str | None) -> None:
        if doubt:
            warning = f"a stop holds only the policy, and is never confirmed: {doubt}"
            log.warning("%s", warning)
            self._latch.set_warnings([warning])
            return
        from lerobot.rollout.robot_wrapper import ThreadSafeRobot

        send_action = ThreadSafeRobot.send_action

        @functools.wraps(send_action)
        def watched(robot: Any, action: Mapping[str, float]) -> Any:
            taken = send_action(robot, action)
            self.note_sent(action)
            return taken

        ThreadSafeRobot.send_action = watched

    def note_offered(self, hold: Mapping[str, float]) -> None:
        """The row that the policy repeats from here on, or none if it plays."""
        self._hold = hold

    def note_sent(self, action: Mapping[str, float]) -> None:
        stop, hold = self._latch.stop, self._hold
        sent = [action.get(name, np.nan) for name in hold]
        is_held = bool(hold) and np.allclose(sent, [*hold.values()], rtol=1e-6, atol=1e-6)
        self._holds_sent = self._holds_sent + 1 if is_held else 0
        self._latch.confirm(stop if self._holds_sent >= _HOLDS_IN_A_ROW else None)
