"""Two 95% intervals: Wilson's for a success rate, and a confidence sequence for the difference of two policies.

The second is made by betting (Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting").
To test that the mean of values in [0, 1] is at most m, a bettor starts with a wealth of 1, and stakes a share s of it
on each value x. That multiplies it by 1 - s + s x / m. If the mean is at most m, no such bet gains on average, so by
Ville's inequality the wealth *ever* reaches 40 with a chance of at most 1 in 40. We spread the starting wealth evenly
over the stakes, and rule out each m at which it stands at 40. A second bettor does the same from above.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

ERROR_RATE = 0.05

_STAKES = (np.arange(50)[:, np.newaxis] + 0.5) / 50
_HALVINGS = 20


def wilson(successes: int, trials: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf(1 - ERROR_RATE / 2)
    centre, spread = successes + z * z / 2, z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    return max((centre - spread) / (trials + z * z), 0.0), min((centre + spread) / (trials + z * z), 1.0)


def lead(differences: Sequence[float]) -> int:
    """1 if the mean of these values in [-1, 1] is shown to be above 0, -1 if below, and else 0."""
    shares = (np.asarray(differences, float) + 1) / 2
    return _rules_out(shares, 0.5) - _rules_out(1 - shares, 0.5)


def confidence_sequence(differences: Sequence[float]) -> tuple[float, float]:
    """Bounds on their mean that hold after every one of them at once. They leave out 0 just when there is a `lead`."""
    shares = (np.asarray(differences, float) + 1) / 2
    return 2 * _lower_bound(shares) - 1, 1 - 2 * _lower_bound(1 - shares)


def _lower_bound(values: NDArray[np.float64]) -> float:
    """The wealth falls as the mean that it bets against rises."""
    ruled_out, possible = 0.0, 1.0
    for _ in range(_HALVINGS):
        mean = (ruled_out + possible) / 2
        ruled_out, possible = (mean, possible) if _rules_out(values, mean) else (ruled_out, mean)
    return ruled_out


def _rules_out(values: NDArray[np.float64], mean: float) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    log_wealths = np.log(1 - _STAKES + _STAKES * distinct / mean) @ counts
    return bool(np.logaddexp.reduce(log_wealths) >= math.log(len(_STAKES) * 2 / ERROR_RATE))
