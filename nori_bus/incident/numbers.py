"""The charts' lines, packed for the page's script."""

import base64
import zlib
from typing import Any

import numpy as np

from nori_bus.incident.charts import Line
from nori_bus.incident.thinning import Attention, extremes

_SHORTEST_GAP_S = 0.15
_NO_GAP_S = 1e9


class Numbers:
    """Each block is an array of 32-bit words, each less the one before, ordered by byte, deflated and in base64."""

    def __init__(self) -> None:
        self.blocks: list[str] = []
        self._places: dict[str, int] = {}

    def add(self, role: str, line: Line, attention: Attention, share: float) -> dict[str, Any]:
        """With a `share` below 1, it is thinned. The page breaks it wherever it has no value for `gap_s`."""
        intervals_s = np.diff(line.times_s)
        gap_s = max(4 * float(np.median(intervals_s)) if len(intervals_s) else 0.0, _SHORTEST_GAP_S)
        if role in ("points", "plain"):  # a long wait is just what these show
            gap_s = _NO_GAP_S
        if share < 1 and role != "points":
            line, gap_s = _thinned(line, attention, share, gap_s), _NO_GAP_S
        times = self._add(np.round(line.times_s * 1e3).astype(np.int64))
        with np.errstate(over="ignore"):
            values = self._add((line.values.astype("<f4").view("<i4") + 0x80) & ~0xFF)  # that keeps over four digits
        return {"role": role, "times": times, "values": values, "gap_s": gap_s}

    def _add(self, words: np.ndarray) -> int:
        steps = np.diff(words, prepend=0).astype("<i4")
        block = base64.b64encode(zlib.compress(steps.view(np.uint8).reshape(-1, 4).T.tobytes())).decode()
        if block not in self._places:  # most lines share their times
            self._places[block] = len(self.blocks)
            self.blocks.append(block)
        return self._places[block]


def _thinned(line: Line, attention: Attention, share: float, gap_s: float) -> Line:
    """Its times no longer show where it is broken, so a NaN does."""
    stretches = int(len(line.values) * share / 4)  # each has two points, which now need times of their own
    ends = np.flatnonzero(np.diff(line.times_s) > gap_s)
    kept = np.union1d(extremes(line.values, attention.choose(line.times_s, max(stretches, 1))), [*ends, *ends + 1])
    kept = kept.astype(np.intp)
    at = np.searchsorted(kept, ends, "right")
    return Line(np.insert(line.times_s[kept], at, line.times_s[ends] + gap_s), np.insert(line.values[kept], at, np.nan))
