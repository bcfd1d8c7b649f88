"""Whose call runs next: in each round every waiting key has one turn, the earliest deadline first.

A key's sessions share its turns by the same rule. So a bridge with fifty sessions gets the same share of the
model as a robot with one, and short deadlines buy a place in the round but never a second turn.
"""

import heapq
from bisect import insort
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, TypeVar

Item = TypeVar("Item")

_MAX_SESSIONS_IN_A_ROUND = 128


@dataclass
class _Line(Generic[Item]):
    """One key's calls."""

    calls: list[tuple[float, int, Hashable, Item]] = field(default_factory=list)  # by deadline, then arrival
    served: set[Hashable] = field(default_factory=set)

    def next_at(self) -> int:
        if len(self.served) < _MAX_SESSIONS_IN_A_ROUND:
            for at, (_, _, session, _) in enumerate(self.calls):
                if session not in self.served:
                    return at
        self.served.clear()
        return 0


class Scheduler(Generic[Item]):
    def __init__(self) -> None:
        self.waiting = 0
        self._arrivals = count()
        self._lines: dict[str, _Line[Item]] = {}
        self._turns: list[tuple[int, float, int, str]] = []  # a heap of one for each line: round, deadline, arrival
        self._round = 0
        self._served: set[str] = set()

    def add(self, key: str, session: Hashable, deadline_s: float, item: Item) -> None:
        is_new = key not in self._lines
        if is_new:
            self._lines[key] = _Line()
        insort(self._lines[key].calls, (deadline_s, next(self._arrivals), session, item))
        self.waiting += 1
        if is_new:
            self._book_turn(key)

    def pop(self, fits: Callable[[Item], bool] | None = None) -> Item | None:
        """The next item. None if there is none, or if it does not fit: nobody is passed over."""
        while self._turns and not self._lines[self._turns[0][-1]].calls:
            del self._lines[heapq.heappop(self._turns)[-1]]
        if not self._turns:
            return None
        turn_round, _, _, key = self._turns[0]
        line = self._lines[key]
        at = line.next_at()
        if fits and not fits(line.calls[at][-1]):
            return None
        heapq.heappop(self._turns)
        if turn_round > self._round:
            self._round, self._served = turn_round, set()
        _, _, session, item = line.calls.pop(at)
        self.waiting -= 1
        self._served.add(key)
        line.served.add(session)
        if line.calls:
            self._book_turn(key)
        else:
            del self._lines[key]
        return item

    def discard(self, key: str, item: Item) -> None:
        if line := self._lines.get(key):
            kept = [call for call in line.calls if call[-1] is not item]
            self.waiting -= len(line.calls) - len(kept)
            line.calls = kept

    def ahead_of(self, key: str, deadline_s: float) -> int:
        """About how many of the waiting calls would run before a new one."""
        own = sum(call[0] <= deadline_s for call in self._lines[key].calls) if key in self._lines else 0
        return sum(
            min(len(line.calls), own + (other != key and line.calls[0][0] <= deadline_s))
            for other, line in self._lines.items()
            if line.calls
        )

    def _book_turn(self, key: str) -> None:
        line = self._lines[key]
        deadline_s, arrival, _, _ = line.calls[line.next_at()]
        heapq.heappush(self._turns, (self._round + (key in self._served), deadline_s, arrival, key))
