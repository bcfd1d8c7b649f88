"""An operator's stops, resumes and tasks, on their way to the node."""

import time
from collections.abc import Sequence
from typing import Literal

from nori_bus.client.caller import Caller
from nori_bus.client.deadline import Deadline
from nori_bus.client.route import Route
from nori_bus.wire import messages as m
from nori_bus.wire.codec import UNDERSTOOD

_SLOW_PING_S = 0.25


class Commands:
    def __init__(self, caller: Caller, route: Route) -> None:
        self._caller, self._route = caller, route

    def give(
        self, action: Literal["stop", "resume", "task"], robots: Sequence[str], text: str, timeout_s: float
    ) -> m.Receipt:
        given_s = self._on_node_clock(time.monotonic(), timeout_s) if action == "resume" else None
        deadline = Deadline(timeout_s, self._route)

        def command() -> m.Command:  # the node gives up on silent robots in time to say who they are
            wait_s = min(max(deadline.left_at_node_s, 0.0) * 0.75, 60.0)
            return m.Command(action=action, robots=list(robots), text=text, timeout_s=wait_s, given_s=given_s)

        return self._caller.ask(command, m.Receipt, deadline)

    def _on_node_clock(self, time_s: float, timeout_s: float) -> float:
        """A ping bounds it. We take the late bound, unless the ping was so slow that it may have been held up."""
        sent_s: list[float] = []

        def ping() -> m.Ping:
            sent_s.append(time.monotonic())
            return m.Ping(understands=UNDERSTOOD)

        node_s = self._caller.ask(ping, m.Pong, Deadline(timeout_s, self._route)).now_s
        return time_s + node_s - max(sent_s[-1], time.monotonic() - _SLOW_PING_S)
