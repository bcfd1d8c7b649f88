"""When a request has waited long enough."""

import time

from nori_bus.client.route import Route
from nori_bus.errors import BusError
from nori_bus.wire.limits import MAX_TIMEOUT_S

_ROUND_TRIPS = 1.25  # one, and its jitter


class Deadline:
    """`timeout_s` from now. Given a route, the time that the link itself takes comes on top."""

    def __init__(self, timeout_s: float, route: Route | None = None) -> None:
        if not isinstance(timeout_s, int | float) or not 0 < timeout_s <= MAX_TIMEOUT_S:
            is_too_long = isinstance(timeout_s, int | float) and timeout_s > MAX_TIMEOUT_S
            raise BusError(
                "too_large" if is_too_long else "bad_request",
                f"timeout_s must be above 0 and at most {MAX_TIMEOUT_S:g}, not {timeout_s}",
            )
        self.timeout_s = timeout_s
        self._route = route
        self._started_s = time.monotonic()
        self._excused_s = 0.0

    @property
    def left_at_node_s(self) -> float:
        """How long the node may take over a request that is sent now."""
        return self._started_s + self._excused_s + self.timeout_s - time.monotonic()

    @property
    def left_s(self) -> float:
        return self.left_at_node_s + (_ROUND_TRIPS * self._route.round_trip_s if self._route else 0.0)

    def excuse_connecting(self) -> None:
        """To be called while a connection is awaited."""
        if self._route:
            waited_s = time.monotonic() - self._started_s
            self._excused_s = max(self._excused_s, min(waited_s, self._route.connecting_s))
