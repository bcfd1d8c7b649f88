"""Episodes added up by policy, checkpoint and task. This is what `results --json` prints."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from nori_bus.evaluation.comparison import Comparison, compare, value
from nori_bus.evaluation.intervals import wilson
from nori_bus.recording.episodes import Episode, Outcome


class Row(msgspec.Struct, kw_only=True):
    """A discarded episode is in no figure but `discarded`, and an unmarked one is in no rate."""

    policy: str
    checkpoint: str
    task: str
    episodes: int
    successes: int
    failures: int
    unmarked: int
    discarded: int
    success_rate: float | None
    interval: tuple[float, float] | None  # Wilson's, at 95%
    mean_score: float | None  # an episode with a mark and no score counts as 1 or 0
    time_to_success_s: float | None  # the median
    takeovers: int
    assisted_successes: int  # those with a takeover
    faults: int
    starved_ticks: int


class EpisodeRow(msgspec.Struct, kw_only=True):
    started: datetime
    robot: str
    run: str
    episode: int
    policy: str
    checkpoint: str
    task: str
    outcome: Outcome
    score: float | None
    duration_s: float
    takeovers: int
    faults: int
    starved_ticks: int
    block: int | None
    seed: int | None
    note: str


class Results(msgspec.Struct, kw_only=True):
    version: int = 1
    rows: list[Row]
    comparisons: list[Comparison]
    episodes: list[EpisodeRow] | msgspec.UnsetType = msgspec.UNSET


def add_up(episodes: Sequence[Episode], *, by_score: bool = False, lists_episodes: bool = False) -> Results:
    """For distinct episodes, in order of time."""
    groups: dict[tuple[str, str, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        groups[episode.policy, episode.checkpoint, episode.task].append(episode)
    return Results(
        rows=[_row(group) for group in sorted(groups.values(), key=lambda group: group[0].policy)],
        comparisons=compare(episodes, by_score),
        episodes=[_episode_row(episode) for episode in episodes] if lists_episodes else msgspec.UNSET,
    )


def _row(group: Sequence[Episode]) -> Row:
    outcomes = Counter(episode.outcome for episode in group)
    kept = [episode for episode in group if not episode.discarded]
    successes = [episode for episode in kept if episode.success]
    marked = len(successes) + outcomes["failure"]
    low, high = wilson(len(successes), marked) if marked else (0.0, 1.0)
    scores = [score for episode in kept if (score := value(episode, by_score=True)) is not None]
    return Row(
        policy=group[0].policy,
        checkpoint=group[0].checkpoint,
        task=group[0].task,
        episodes=len(kept),
        successes=len(successes),
        failures=outcomes["failure"],
        unmarked=outcomes["unmarked"],
        discarded=outcomes["discarded"],
        success_rate=round(len(successes) / marked, 3) if marked else None,
        interval=(round(low, 3), round(high, 3)) if marked else None,
        mean_score=round(statistics.fmean(scores), 3) if any(episode.score is not None for episode in kept) else None,
        time_to_success_s=round(statistics.median(one.duration_s for one in successes), 3) if successes else None,
        takeovers=sum(episode.takeovers for episode in kept),
        assisted_successes=sum(episode.takeovers > 0 for episode in successes),
        faults=sum(episode.faults for episode in kept),
        starved_ticks=sum(episode.starved_ticks for episode in kept),
    )


def _episode_row(episode: Episode) -> EpisodeRow:
    own = {
        "started": datetime.fromtimestamp(episode.start_s).astimezone().replace(microsecond=0),
        "episode": episode.number,
        "duration_s": round(episode.duration_s, 3),
    }
    return EpisodeRow(**{name: getattr(episode, name, None) for name in EpisodeRow.__struct_fields__} | own)  # type: ignore[arg-type]
