"""The blocks of `robot --compare`, and which policy they show to be better."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from nori_bus.evaluation.intervals import confidence_sequence, lead
from nori_bus.recording.episodes import Episode

_Pair = tuple[str, str]


class Comparison(msgspec.Struct, kw_only=True):
    """Each pair is in the order of `policies`."""

    policies: _Pair
    checkpoints: _Pair
    measure: str  # "success" or "score"
    verdict: str
    winner: str | None
    blocks: int  # in which both policies have a mark
    blocks_left_out: int
    wins: tuple[int, int]
    ties: int
    difference: float | None  # the first's mean, less the second's
    interval: tuple[float, float]


def compare(episodes: Iterable[Episode], by_score: bool = False) -> list[Comparison]:
    """For episodes in order of time. Runs are pooled while they compare the same two checkpoints."""
    orders: dict[frozenset[str], _Pair] = {}  # A,B and B,A are one comparison
    blocks: dict[tuple[_Pair, str, str, int], dict[str, Episode]] = defaultdict(dict)
    for episode in episodes:
        if episode.block is not None and len(set(episode.compared)) == 2 and not episode.discarded:
            first, second = dict.fromkeys(episode.compared)
            policies = orders.setdefault(frozenset(episode.compared), (first, second))
            blocks[policies, episode.robot, episode.run, episode.block][episode.policy] = episode
    differences: dict[tuple[_Pair, _Pair], list[float]] = defaultdict(list)
    left_out: Counter[_Pair] = Counter()
    for (policies, *_), played in blocks.items():
        one, other = (played.get(policy) for policy in policies)
        values = [None if episode is None else value(episode, by_score) for episode in (one, other)]
        if one and other and one.task == other.task and values[0] is not None and values[1] is not None:
            differences[policies, (one.checkpoint, other.checkpoint)].append(values[0] - values[1])
        else:
            left_out[policies] += 1
    for policies in left_out.keys() - {policies for policies, _ in differences}:
        differences[policies, ("", "")] = []
    return [_comparison(*key, found, left_out.pop(key[0], 0), by_score) for key, found in differences.items()]


def value(episode: Episode, by_score: bool) -> float | None:
    """From 0 to 1. None if it is unmarked."""
    if by_score and episode.score is not None:
        return episode.score
    return None if episode.success is None else float(episode.success)


def _comparison(
    policies: _Pair, checkpoints: _Pair, differences: list[float], left_out: int, by_score: bool
) -> Comparison:
    winner = {1: policies[0], -1: policies[1], 0: None}[lead(differences)]
    low, high = confidence_sequence(differences)
    return Comparison(
        policies=policies,
        checkpoints=checkpoints,
        measure="score" if by_score else "success",
        verdict="not known yet" if winner is None else f"{winner} is better",
        winner=winner,
        blocks=len(differences),
        blocks_left_out=left_out,
        wins=(sum(difference > 0 for difference in differences), sum(difference < 0 for difference in differences)),
        ties=differences.count(0),
        difference=round(statistics.fmean(differences), 3) if differences else None,
        interval=(round(low, 3), round(high, 3)),
    )
