"""When a robot last really answered. Several of LeRobot's hand back their last answer while the hardware is silent."""

import math
from collections.abc import Iterable
from typing import Any

# Where LeKiwi's client, the EarthRover and the Unitree G1 keep it. Each answer puts a new object there.
_KEPT_IN = ("last_remote_state", "_last_robot_data", "_lowstate")


class AnswerTimes:
    def __init__(self, parts: Iterable[Any]) -> None:
        self.has_news = False  # whether the last read brought any
        self._parts = list(parts)
        self._last = {source: (answer, -math.inf) for source, answer in self._kept().items()}

    def note(self, came_after_s: float) -> None:
        """After a read. The answers that are new came no earlier than this."""
        news = {source: kept for source, kept in self._kept().items() if kept is not self._last.get(source, (None,))[0]}
        self._last |= {source: (answer, came_after_s) for source, answer in news.items()}
        self.has_news = bool(news)

    def drop_backlog(self) -> None:
        """LeKiwi's answers carry no time, and trickle out of several queues. A new connection has none that are old."""
        for part in self._parts:
            if sock := getattr(part, "zmq_observation_socket", None):
                sock.disconnect(endpoint := sock.last_endpoint.decode())
                sock.connect(endpoint)

    @property
    def oldest(self) -> tuple[float, str] | None:
        """When the longest silent source answered, and its name. None for a robot that keeps no answers."""
        return min(((at_s, source) for source, (_, at_s) in self._last.items()), default=None)

    def _kept(self) -> dict[str, object]:
        kept: dict[str, object] = {}
        for part in self._parts:
            kept |= {str(part): getattr(part, name) for name in _KEPT_IN if hasattr(part, name)}
            by_motor = getattr(getattr(part, "bus", None), "_last_known_states", {})  # Damiao's and Robstride's CAN
            kept |= {f"motor {motor} of {part}": state for motor, state in by_motor.items()}
        return kept
