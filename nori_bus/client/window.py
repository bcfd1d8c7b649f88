"""How many bytes a publisher keeps in flight: enough to fill the link, and no more.

Bytes beyond that only wait in TCP's buffers, growing old, with every request behind them. On a slow link this comes
to one frame at a time, each the newest when its turn comes: so the frame rate falls, and the age does not rise.

What a message takes beyond the link's own round trip, it spent in a queue. The window doubles until there is a queue,
and then holds that to a small target. `Flow` finds out when the round trip itself has changed.
"""

import math
from collections import deque

_FIRST_BYTES = 2**16
_FIRST_BYTES_PER_S = 1e6  # assumed of a far link, where each doubling takes long
_MIN_BYTES = 2**13  # state goes on flowing, whatever the estimate
_MAX_BYTES = 2**24
_LEAST_QUEUE_S, _MOST_QUEUE_S = 0.005, 0.06  # the target, which is a quarter of the round trip more than the least
_OVERDUE_S = 0.1
_SAMPLES = 8
_LARGE_BYTES = 2**13  # beside frames, less shows the link's delay and not its speed
_MEMORY_S = 2.0
_CALM_ROUND_TRIPS = 4
_CAUTIOUS_GROWTH = 1.25  # a round trip, on a link that has had a queue


class Window:
    """For one connection."""

    def __init__(self) -> None:
        self.size_bytes = _FIRST_BYTES
        self.round_trip_s = math.inf  # with no queue
        self.is_queueing = False
        self._took_s: deque[float] = deque(maxlen=_SAMPLES)
        self._deliveries: deque[tuple[float, int]] = deque()  # when, and how many bytes
        self._delivered_bytes = 0  # their sum
        self._peak_bytes_per_s = 0.0
        self._sampled_s = self._large_s = self.queued_s = -math.inf

    def note_round_trip(self, round_trip_s: float) -> None:
        """Of a ping that waited behind nothing of ours."""
        if math.isinf(self.round_trip_s):
            self._resize(max(_FIRST_BYTES, _FIRST_BYTES_PER_S * round_trip_s))
        elif round_trip_s > self.wanted_s:  # what looked like a queue was distance
            self._resize(max(self.size_bytes, self._peak_bytes_per_s * round_trip_s))
            self.is_queueing, self.queued_s = False, -math.inf
        self.round_trip_s = round_trip_s

    def open_bytes(self, oldest_sent_s: float, now_s: float) -> int:
        """0 while the node is behind: small frames would fit seconds of backlog into any window."""
        return 0 if now_s - oldest_sent_s > 2 * self.round_trip_s + _OVERDUE_S else self.size_bytes

    def note_delivery(self, size_bytes: int, sent_s: float, now_s: float) -> None:
        flight_bytes = self._count(size_bytes, sent_s, now_s)
        took_s = max(now_s - sent_s, 1e-6)
        self.round_trip_s = min(self.round_trip_s, took_s)
        if size_bytes >= _LARGE_BYTES:
            self._large_s = now_s
        elif now_s - self._large_s < _MEMORY_S:
            return
        faded_bytes_per_s = self._peak_bytes_per_s * math.exp((self._sampled_s - now_s) / _MEMORY_S)
        self._peak_bytes_per_s, self._sampled_s = max(flight_bytes / took_s, faded_bytes_per_s), now_s

        self._took_s.append(took_s)
        least_s = min(self._took_s)  # a queue that stands delays them all; jitter does not
        wanted_s = self.wanted_s
        self.is_queueing = least_s > wanted_s
        if self.is_queueing:
            self.queued_s = now_s
            self._resize(flight_bytes * wanted_s / took_s)
        elif now_s - self.queued_s > _CALM_ROUND_TRIPS * wanted_s:
            growth = 2 if math.isinf(self.queued_s) else _CAUTIOUS_GROWTH
            self._resize(max(self.size_bytes, growth * flight_bytes))
        else:
            self._resize(max(self.size_bytes, flight_bytes * wanted_s / took_s))

    @property
    def wanted_s(self) -> float:
        """The round trip with the target queue."""
        return self.round_trip_s + min(_LEAST_QUEUE_S + self.round_trip_s / 4, _MOST_QUEUE_S)

    def _count(self, size_bytes: int, sent_s: float, now_s: float) -> int:
        """The bytes that were in flight once this message was sent: all that have been delivered since."""
        while self._deliveries and self._deliveries[0][0] <= sent_s:
            self._delivered_bytes -= self._deliveries.popleft()[1]
        self._deliveries.append((now_s, size_bytes))
        self._delivered_bytes += size_bytes
        return self._delivered_bytes

    def _resize(self, size_bytes: float) -> None:
        self.size_bytes = int(min(max(size_bytes, _MIN_BYTES), _MAX_BYTES))
