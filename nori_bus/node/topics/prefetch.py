"""Decodes a robot's frames as they arrive, but only while its next call is about due.

Robots call at a steady pace, so the frames that will be used can be told from those that will not: a robot that
calls once a second has about a quarter of its 30 Hz frames decoded. A wrong guess costs time, and nothing else.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from nori_bus.policy.decoding import EarlyImage, is_slow_to_decode
from nori_bus.wire.images import Image

_GAPS_KEPT = 4
_LEAD_S = 0.1  # a frame that arrives this long before a call may still be the newest
_EARLY, _LATE = 0.9, 1.5  # of the shortest and the longest recent gap between calls
_MAX_GAP_S = 10.0


@dataclass
class _CallPace:
    called_s: float
    gaps_s: deque[float] = field(default_factory=lambda: deque(maxlen=_GAPS_KEPT))
    decoded: EarlyImage | None = None

    def is_due(self, now_s: float) -> bool:
        waited_s = now_s - self.called_s
        return bool(self.gaps_s) and min(self.gaps_s) * _EARLY - _LEAD_S <= waited_s <= self._patience_s

    @property
    def _patience_s(self) -> float:
        return max(self.gaps_s) * _LATE + _LEAD_S

    def hold(self, image: EarlyImage | None) -> None:
        """Only a topic's newest frame keeps its pixels, as the store does not count them."""
        if self.decoded:
            self.decoded.forget_pixels()
        self.decoded = image


class Prefetcher:
    def __init__(self) -> None:
        self._paces: dict[str, _CallPace] = {}  # by topic

    def note_call(self, topics: Collection[str], now_s: float) -> None:
        for topic in topics:
            if pace := self._paces.get(topic):
                pace.gaps_s.append(now_s - pace.called_s)
                pace.called_s = now_s
            else:
                self._paces[topic] = _CallPace(now_s)

    def on_arrival(self, topic: str, image: Image, now_s: float, *, has_time: bool) -> Image:
        """The image to store. Without `has_time`, the cores are left to the model."""
        if (pace := self._paces.get(topic)) is None:
            return image
        pace.hold(EarlyImage(image) if has_time and is_slow_to_decode(image) and pace.is_due(now_s) else None)
        return pace.decoded or image

    def forget_idle_topics(self, now_s: float) -> None:
        for topic in [topic for topic, pace in self._paces.items() if now_s - pace.called_s > _MAX_GAP_S]:
            self._paces.pop(topic).hold(None)
