"""The statistics: against SciPy, and in simulated comparisons that are looked at after each block."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from nori_bus.evaluation.intervals import confidence_sequence, lead, wilson


@cache
def lead_after(wins, losses):
    return lead([1] * wins + [-1] * losses)


def first_verdicts(first_rate, second_rate, blocks, comparisons=2000, seed=0):
    """Each comparison's first verdict, or 0, and the number of blocks that it took."""
    draws = np.random.default_rng(seed).random((2, comparisons, blocks))
    differences = (draws[0] < first_rate).astype(int) - (draws[1] < second_rate)
    counts = np.cumsum(differences == 1, axis=1) * 10**4 + np.cumsum(differences == -1, axis=1)
    seen, where = np.unique(counts, return_inverse=True)
    leads = np.array([lead_after(*divmod(int(count), 10**4)) for count in seen])[where].reshape(counts.shape)
    at = (leads != 0).argmax(axis=1)
    return leads[np.arange(comparisons), at], at + 1


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (6, 6), (0, 10), (3, 7), (81, 263)])
def test_wilson_is_scipys(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson(successes, trials) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("rate", [0.5, 0.9, np.linspace(0.05, 0.95, 200)], ids=["half", "high", "ever easier"])
def test_equal_policies_get_a_winner_in_at_most_5_percent_of_2000_comparisons(rate):
    verdicts, _ = first_verdicts(rate, rate, blocks=200)
    print(f"a winner in {np.count_nonzero(verdicts)} of 2000")
    assert np.count_nonzero(verdicts) <= 100


def test_80_against_50_percent_takes_the_blocks_that_the_docs_say():
    verdicts, blocks = first_verdicts(0.8, 0.5, blocks=250)
    assert (verdicts == 1).all()
    assert np.percentile(blocks, [50, 90]).round().tolist() == [40, 84]


def test_eight_wins_in_a_row_are_the_fewest_that_decide():
    assert [lead([1] * 7), lead([1] * 8), lead([-1] * 8), lead([])] == [0, 1, -1, 0]


def test_ties_and_order_change_no_verdict_and_the_interval_agrees_with_it():
    random = np.random.default_rng(1)
    for _ in range(60):
        differences = random.choice([1, 0, -1], random.integers(60), p=random.dirichlet([1, 1, 1]))
        low, high = confidence_sequence(differences)
        verdict = lead_after(int((differences == 1).sum()), int((differences == -1).sum()))
        assert lead(differences) == verdict == (low >= 0) - (high <= 0)
        assert low <= (differences.mean() if len(differences) else 0) <= high


def test_the_interval_holds_the_true_difference_of_scores_at_every_look():
    random, misses = np.random.default_rng(2), 0
    for _ in range(40):
        differences = random.beta(3, 1, 60) - random.beta(1, 1, 60)
        intervals = [confidence_sequence(differences[:blocks]) for blocks in (5, 15, 30, 60)]
        misses += not all(low <= 0.25 <= high for low, high in intervals)
    assert misses <= 2 and intervals[-1][1] - intervals[-1][0] < 0.4
