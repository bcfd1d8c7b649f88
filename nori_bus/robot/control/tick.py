"""What happened in one tick: for the loop to carry out, and for listeners, such as a flight recorder, to keep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nori_bus.robot.config.binding import Binding
from nori_bus.robot.control.limits import Values, Verdict
from nori_bus.robot.driver import Reading
from nori_bus.wire.actions import ActionSpace
from nori_bus.wire.messages import Chunk, Continuation, Stop

EventKind = Literal[
    "clamped", "rejected", "approach", "starved", "warning", "glitch", "outage", "fault", "stop", "resume", "task",
    "pause", "takeover", "handback",
]  # fmt: skip
By = Literal["policy", "human", "none"]
Motion = Literal["idle", "holding", "stopped", "playing", "returning"]


@dataclass(frozen=True, eq=False)
class PlannedCall:
    """One `act` to send, once the tick's reading is published."""

    asked_s: float
    session: str
    task: str
    cameras: Mapping[str, str]
    state_topic: str
    timeout_s: float
    reset_first: bool
    binding: Binding  # the contract that the robot was checked against
    version: int  # of the policy; 0 is the newest
    played_s: float = 0.0  # when the continuation's first row is due, on the player's clock
    continuation: Continuation | None = None


@dataclass(frozen=True)
class Event:
    kind: EventKind
    text: str
    session: str = ""


@dataclass(frozen=True)
class Arrival:
    """A chunk at each stage: the model's in `chunk.actions`, then `calibrated`, then `verdict.actions`."""

    session: str
    chunk: Chunk
    joints: tuple[str, ...]  # the robot's names of the columns
    calibrated: Values
    verdict: Verdict


@dataclass(frozen=True)
class Played:
    """Where one session is in its chunk."""

    task: str
    row: float
    observed_s: float  # the capture of the oldest input behind the action
    model: dict[str, float]  # in the policy's names and units
    calibrated: dict[str, float]  # in the robot's, before the blend and the guard


class Mark(NamedTuple):
    """A message for the topic `episodes`."""

    at_s: float
    data: dict[str, Any]


@dataclass
class Tick:
    now_s: float
    sensed_s: float  # when the driver was asked for `reading`
    reading: Reading
    episode: int = 0
    units: str | None = None  # the robot's
    rate_hz: float | None = None  # the nominal one
    robot_type: str | None = None
    motion: Motion = "idle"
    space: ActionSpace | None = None  # what the values in `sent` mean
    by: By = "none"  # who chose the targets
    is_starved: bool = False
    is_policys_fault: bool = False  # its fault came from the source of actions, not from the robot
    sent: dict[str, float] = field(default_factory=dict)  # to the driver; empty until the robot is started
    played: dict[str, Played] = field(default_factory=dict)  # by session; the only one is ""
    arrivals: list[Arrival] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    calls: list[PlannedCall] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)  # made since the last tick
    stop: Stop | None = None  # the one that this tick acted on
    glitch: str | None = None  # why the reading is of no use; it may be the last good one again
    save: str | None = None  # why the last moments are worth keeping: a fault, a stop or a key press

    @property
    def state_captured_s(self) -> float:
        return self.sensed_s if self.reading.state_captured_s is None else self.reading.state_captured_s

    @property
    def status(self) -> dict[str, Any]:
        """For the topic `motion`."""
        doing = {"motion": self.motion, "by": self.by, "starved": self.is_starved, "episode": self.episode}
        meaning = {name: said for name, said in self.space.declarations.items() if said} if self.space else {}
        return {**doing, "units": self.units, "rate_hz": self.rate_hz, "robot_type": self.robot_type, **meaning}

    def has(self, *kinds: EventKind) -> bool:
        return any(event.kind in kinds for event in self.events)


Listener = Callable[[Tick], None]  # called on the control thread after each tick, so it must not wait
