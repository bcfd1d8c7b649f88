"""What a publisher sends, and when, on one connection. No socket, no clock.

Late acknowledgements mean a narrow link, which needs fewer bytes in flight, or a longer one, which needs more. To
tell which, the flow pauses and then sends a ping behind its messages. A queue drains during the pause, so the ping is
that much quicker than the last message was. Distance stays as it is.

Pauses keep time with the node's clock, so that robots which share a link drain its queue together. Otherwise each
would take the others' frames for distance. While no message is late, there is no pause and no ping.
"""

import math
from collections import deque
from typing import Literal, NamedTuple

from nori_bus.client.window import Window
from nori_bus.wire.messages import Message, Ping
from nori_bus.wire.outbox import Outbox

_PAUSE_S, _PAUSE_EVERY_S = 0.08, 0.5
_HEAD_START_S = 0.02  # of the ping that ends a pause, on every robot's frames
_PING_EVERY_S = 0.2
_NEARLY_EMPTY_BYTES = 2**13

# nothing: none of ours was in flight, but another robot's may have been
_After = Literal["pause", "nothing", "everything"]


class _Ping(NamedTuple):
    sent_s: float
    after: _After
    sent_messages: int  # before it; the node reads a connection in order, so its answer confirms them


class Flow:
    def __init__(self, outbox: Outbox, round_trip_s: float) -> None:
        self.window = Window()
        self.window.note_round_trip(round_trip_s)
        self._outbox = outbox
        self._awaited_s: deque[float] = deque()  # when each message that awaits an acknowledgement was sent
        self._took_s = 0.0  # the last that was acknowledged
        self._pings: deque[_Ping] = deque()
        self._sent_s = self._pinged_s = self._doubted_s = self._resume_s = -math.inf
        self._ping_at_s = math.inf
        self._sent_messages = self._confirmed_messages = 0

    @property
    def is_confirmed(self) -> bool:
        """Whether the node is known to have read all that was sent."""
        return self._confirmed_messages == self._sent_messages

    def take(self, now_s: float, offset_s: float) -> list[Message | Ping]:
        """What to send now, in this order. `offset_s` is how far the node's clock is ahead."""
        outbox = self._outbox
        outbox.window_bytes = self.window.open_bytes(self._awaited_s[0] if self._awaited_s else now_s, now_s)
        if outbox and math.isinf(self._ping_at_s) and now_s >= self._resume_s:
            self._ping_at_s = self._pause_until_s(now_s, offset_s)
        if now_s >= self._ping_at_s:
            self._resume_s, self._ping_at_s = self._ping_at_s + _HEAD_START_S, math.inf
            return [self._ping(now_s, "pause")]
        if self.due_s(now_s) < math.inf:
            return []
        is_unsure = self.window.is_queueing and now_s - self._pinged_s > _PING_EVERY_S
        pings = []
        if is_unsure and outbox and outbox.in_flight_bytes <= _NEARLY_EMPTY_BYTES:
            self._pinged_s, pings = now_s, [self._ping(now_s, "nothing")]
        if messages := outbox.take():
            self._sent_s = now_s
            self._sent_messages += len(messages)
            self._awaited_s.extend(now_s for message in messages if message.ack)
        return [*pings, *messages]

    def ask_to_confirm(self, now_s: float) -> list[Ping]:
        """What to send for `is_confirmed` to come true. Most small messages ask for no acknowledgement."""
        asked_messages = self._pings[-1].sent_messages if self._pings else self._confirmed_messages
        return [self._ping(now_s, "everything")] if asked_messages < self._sent_messages else []

    def due_s(self, now_s: float) -> float:
        """In a pause, when to call `take` again. Otherwise infinity."""
        return self._resume_s if now_s < self._resume_s else self._ping_at_s

    def note_ack(self, now_s: float) -> None:
        if self._awaited_s:
            before_bytes, sent_s = self._outbox.in_flight_bytes, self._awaited_s.popleft()
            self._outbox.acknowledge()
            self.window.note_delivery(before_bytes - self._outbox.in_flight_bytes, sent_s, now_s)
            self._took_s = now_s - sent_s

    def note_pong(self, now_s: float) -> None:
        if not self._pings:
            return
        ping = self._pings.popleft()
        self._confirmed_messages = ping.sent_messages
        round_trip_s = now_s - ping.sent_s
        has_kept_its_distance = abs(round_trip_s - self._took_s) < _PAUSE_S / 2
        if round_trip_s < self.window.round_trip_s or (ping.after == "pause" and has_kept_its_distance):
            self.window.note_round_trip(round_trip_s)
        if ping.after == "nothing":
            self._doubted_s = now_s if round_trip_s > self.window.wanted_s else -math.inf

    def _ping(self, now_s: float, after: _After) -> Ping:
        self._pings.append(_Ping(now_s, after, self._sent_messages))
        return Ping()

    def _pause_until_s(self, now_s: float, offset_s: float) -> float:
        """Infinity for no pause."""
        outbox = self._outbox
        is_empty = outbox.window_bytes and outbox.in_flight_bytes <= _NEARLY_EMPTY_BYTES
        if (is_empty or now_s - self._pinged_s < _PAUSE_EVERY_S) and now_s - self._doubted_s > 2 * _PAUSE_EVERY_S:
            return math.inf  # pings that need no pause find the round trip unchanged
        if not outbox.window_bytes and not self._pings:  # so sudden that it cannot wait its turn
            return self._sent_s + _PAUSE_S
        is_full = outbox.in_flight_bytes >= outbox.window_bytes
        is_late = self.window.is_queueing or (is_full and now_s - self.window.queued_s < 2 * _PAUSE_EVERY_S)
        into_pause_s = (now_s + offset_s) % _PAUSE_EVERY_S
        is_time = into_pause_s < _PAUSE_S / 2 and outbox.window_bytes
        return now_s - into_pause_s + _PAUSE_S if is_late and is_time else math.inf
