"""What to leave out of a long recording. The nearer a moment is to an event, the more of it is kept."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nori_bus.incident.tracks import Values

Indices = NDArray[np.intp]

_NEAR_S = 2.0
_FAR_WEIGHT = 0.003  # so that an hour with few events keeps a frame every few seconds
_HALVINGS = 40


class Attention:
    def __init__(self, *groups: tuple[Sequence[float], float, float]) -> None:
        """Each group is some events' times, their weight, and how many times `_NEAR_S` around them counts as near."""
        self._groups = [(np.sort(times_s), weight, reach) for times_s, weight, reach in groups if len(times_s)]

    def weights(self, times_s: Values) -> Values:
        weights = np.full(len(times_s), _FAR_WEIGHT)
        for events_s, weight, reach in self._groups:
            after = np.searchsorted(events_s, times_s)
            neighbours = events_s[np.clip([after - 1, after], 0, len(events_s) - 1)]
            distance = np.abs(neighbours - times_s).min(axis=0) / (_NEAR_S * reach)
            weights = np.maximum(weights, weight / (1 + distance**4))
        return weights

    def choose(self, times_s: Values, count: int) -> Indices:
        """At most `count` of these times, which are in order. The first is always one."""
        if len(times_s) <= count:
            return np.arange(len(times_s))
        weights, low, high = self.weights(times_s), 0.0, 1 / _FAR_WEIGHT
        for _ in range(_HALVINGS):
            scale = (low + high) / 2
            low, high = (scale, high) if np.minimum(scale * weights, 1).sum() <= count - 1 else (low, scale)
        taken = np.floor(np.cumsum(np.minimum(low * weights, 1)))
        return np.flatnonzero(np.diff(taken, prepend=-1))


def extremes(values: Values, starts: Indices) -> Indices:
    """The lowest and the highest of each stretch that begins at one of `starts`, so that no spike is lost."""
    stretch = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    by_value = np.lexsort((values, stretch))  # NaN sorts last, so it is kept too
    return np.union1d(by_value[starts], by_value[np.append(starts[1:], len(values)) - 1])
