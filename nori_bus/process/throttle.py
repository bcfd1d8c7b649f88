"""Keeps a fault that repeats from flooding the log."""

from collections.abc import Hashable


class Throttle:
    """Allows each `key` once in `interval_s`."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._allowed_s: dict[Hashable, float] = {}

    def allows(self, now_s: float, key: Hashable = None) -> bool:
        self._allowed_s = {seen: at_s for seen, at_s in self._allowed_s.items() if now_s - at_s < self._interval_s}
        is_new = key not in self._allowed_s
        self._allowed_s.setdefault(key, now_s)
        return is_new
