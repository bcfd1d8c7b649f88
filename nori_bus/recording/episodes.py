"""An episode as a recording has it, and how to count it once when several recordings have it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, NamedTuple

Outcome = Literal["success", "failure", "unmarked", "discarded"]


class Stamp(NamedTuple):
    """Of a message on the `episodes` topic."""

    sender: str
    seq: int
    time_s: float

    def is_after(self, other: "Stamp") -> bool:
        return self.seq > other.seq if self.sender == other.sender else self.time_s > other.time_s


@dataclass(frozen=True, kw_only=True)
class Episode:
    robot: str
    number: int  # the robot's own, which starts again with each run
    run_ids: frozenset[str]  # whatever names the robot's process; the first release's flight records have nothing
    start_s: float  # Unix time
    end_s: float
    duration_s: float  # without stops, where the robot said it
    reported: Stamp | None = None  # None: the file ends before the episode, or is a flight record without marks
    success: bool | None = None
    score: float | None = None
    note: str = ""
    discarded: bool = False
    task: str = ""
    policy: str = ""
    checkpoint: str = ""
    takeovers: int = 0
    faults: int = 0
    starved_ticks: int = 0
    block: int | None = None  # in a blind comparison, with `compared`
    compared: tuple[str, ...] = ()
    seed: int | None = None
    run: str = ""  # the id that the robot gave its run, or else its sender
    is_counted_by_robot: bool = False  # its three counts are of the whole episode, not of what one file saw

    @property
    def outcome(self) -> Outcome:
        if self.discarded:
            return "discarded"
        return "unmarked" if self.success is None else "success" if self.success else "failure"

    def is_same(self, other: "Episode") -> bool:
        if (self.robot, self.number) != (other.robot, other.number):
            return False
        if self.run_ids and other.run_ids:
            return bool(self.run_ids & other.run_ids)
        return self.overlaps(other)

    def overlaps(self, other: "Episode") -> bool:
        return self.start_s <= other.end_s and other.start_s <= self.end_s


def distinct(episodes: Iterable[Episode]) -> list[Episode]:
    """Each episode once, with its latest mark, in order of time."""
    by_number: dict[tuple[str, int], list[Episode]] = defaultdict(list)
    for episode in sorted(episodes, key=lambda episode: (not episode.run_ids, episode.start_s)):
        known = by_number[episode.robot, episode.number]
        same = [other for other in known if episode.is_same(other)][: None if episode.run_ids else 1]
        known[:] = [*(other for other in known if other not in same), reduce(_merged, [*same, episode])]
    return sorted((episode for known in by_number.values() for episode in known), key=lambda episode: episode.start_s)


def _merged(first: Episode, second: Episode) -> Episode:
    is_second_newer = second.reported and (not first.reported or second.reported.is_after(first.reported))
    new, old = (second, first) if is_second_newer else (first, second)
    overlap = new.overlaps(old)  # otherwise they are parts of a split recording

    def count(name: str) -> int:
        counts: list[int] = [getattr(new, name), getattr(old, name)]
        return counts[0] if new.is_counted_by_robot else max(counts) if overlap else sum(counts)

    start_s, end_s = min(new.start_s, old.start_s), max(new.end_s, old.end_s)
    return replace(
        new,
        run_ids=new.run_ids | old.run_ids,
        start_s=start_s,
        end_s=end_s,
        duration_s=new.duration_s if new.reported else end_s - start_s,
        task=new.task or old.task,
        policy=new.policy or old.policy,
        checkpoint=new.checkpoint or old.checkpoint,
        takeovers=count("takeovers"),
        faults=count("faults"),
        starved_ticks=count("starved_ticks"),
    )
