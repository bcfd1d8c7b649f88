"""How each episode went, and how the operator marked it: the content of the topic `episodes`."""

from dataclasses import dataclass, field, replace
from typing import Any

from nori_bus.errors import printable
from nori_bus.robot.control.tick import Tick

MAX_NOTE_CHARS = 2000


@dataclass(frozen=True, kw_only=True)
class Outcome:
    episode: int
    success: bool | None  # None: nobody said
    duration_s: float
    score: float | None = None  # partial credit, from 0 to 1
    note: str = ""
    discarded: bool = False
    facts: dict[str, Any] = field(default_factory=dict)  # what played, and what befell it; marks do not change them

    def as_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "facts"} | self.facts

    def marked(self, key: str) -> "Outcome | None":
        """None for a key that marks nothing."""
        if key in ("s", "n"):
            return replace(self, success=key == "s", score=None)
        if key in tuple("0123456789"):
            return replace(self, success=False, score=int(key) / 10)
        return replace(self, discarded=not self.discarded) if key == "d" else None

    def __str__(self) -> str:
        """It never says which policy played."""
        verdict = {True: "success", False: "no success", None: "over"}[self.success]
        marks = [
            f"score {self.score:g}" if self.score is not None else "",
            f"note: {printable(self.note)}" if self.note else "",
            "discarded" if self.discarded else "",
        ]
        return "; ".join([f"episode {self.episode}: {verdict} after {self.duration_s:.2f} s", *filter(None, marks)])


class Tally:
    """Counts over the ticks of one episode."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(("takeovers", "faults", "starved_ticks"), 0)
        self._played: dict[str, dict[str, None]] = {"task": {}, "policy": {}, "checkpoint": {}}  # ordered sets

    def add(self, tick: Tick) -> None:
        self._counts["takeovers"] += tick.has("takeover")
        self._counts["faults"] += tick.has("fault")
        self._counts["starved_ticks"] += tick.is_starved
        for call in tick.calls:
            self._played["task"][call.task] = None
        for arrival in tick.arrivals:
            self._played["policy"][arrival.chunk.policy] = None
            self._played["checkpoint"][arrival.chunk.meta.checkpoint] = None

    def facts(self, **expected: str) -> dict[str, Any]:
        """`expected` is the task and policy of an episode in which no chunk came."""
        played = {name: " + ".join(filter(None, seen)) or expected.get(name, "") for name, seen in self._played.items()}
        return {**played, **self._counts}
