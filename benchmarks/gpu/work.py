"""The calls that every contender answers, and what is measured of them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.support import photos, timed
from nori_bus.wire.images import Pixels
from tests.support.checkpoints import MEAN, STD

FRAME_SIZE = (480, 640)
INSTRUCTIONS = ("pick up the red cup", "put the blue block in the drawer on the left")
ROBOTS = 8
PLAYED, DELAY = 4, 3  # rows of the last chunk: those played before a guided call, and those played during it
GUIDED_ROWS = 7  # what our node guides at that delay

_CALLS_AN_INSTRUCTION = 25
_RETRIES = 5


class Dropped(Exception):
    """LeRobot's transport drops a request that a busy machine is slow to take."""


class Scene(NamedTuple):
    frames: list[Pixels]
    state: NDArray[np.float32]
    instruction: str


Robot = Callable[[Scene, bool], object]  # asks for a chunk; if told so, one that is guided by its last


@dataclass
class Result:
    """Times are in seconds, from request to reply. None is left out: the first call after ready counts."""

    ready_s: list[float] = field(default_factory=list)  # with an empty compile cache, then with a full one
    memory_bytes: int = 0
    unguided: list[float] = field(default_factory=list)
    guided: list[float] = field(default_factory=list)
    together: list[float] = field(default_factory=list)  # guided calls of all the robots at once
    together_hz: float = 0
    runtime: dict[str, str] = field(default_factory=dict)
    failure: str = ""


def alone(robot: Robot, calls: int, guided: bool) -> list[float]:
    """A guided call needs a chunk before it, which the caller has asked for."""
    return [_time_answer(partial(robot, scene(number), guided)) for number in range(calls)]


def _time_answer(ask: Callable[[], object]) -> float:
    for _ in range(_RETRIES):
        try:
            return timed(ask)
        except Dropped:
            print("    a request was dropped; it is sent again, and not counted", flush=True)
    return timed(ask)


def together(robots: Sequence[Robot], calls: int) -> tuple[list[float], float]:
    """Each robot asks again as soon as it is answered. Returns the times, and the acts a second of all."""
    times_s: list[list[float]] = []
    with ThreadPoolExecutor(len(robots)) as pool:
        list(pool.map(lambda robot: robot(scene(0), False), robots))
        spent_s = timed(lambda: times_s.extend(pool.map(partial(alone, calls=calls, guided=True), robots)))
    return [time_s for each in times_s for time_s in each], len(robots) * calls / spent_s


def scene(number: int) -> Scene:
    frames = _frames()
    state = (MEAN + STD * np.random.default_rng(number).uniform(-1, 1, len(MEAN))).astype(np.float32)
    instruction = INSTRUCTIONS[number // _CALLS_AN_INSTRUCTION % len(INSTRUCTIONS)]
    return Scene([frames[number % len(frames)], frames[(number + 5) % len(frames)]], state, instruction)


@cache
def _frames() -> list[Pixels]:
    return photos(12, *FRAME_SIZE)
