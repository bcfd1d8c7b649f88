"""The SO-101 picks up a cube, still or on a conveyor, as the model's answers come later and later.

Time is simulated, so the figures do not depend on the machine. Every strategy gets the same policy, the same episodes
and the same JPEG frames.
"""

import random
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.player import JITTER_MS
from benchmarks.virtual import Clock, VirtualNodes
from nori_bus import Chunk, Image
from nori_bus.client.inputs import to_state
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.control.tick import PlannedCall
from nori_bus.robot.sources.player import Playback
from nori_bus.sim.demo import play_episode
from nori_bus.sim.physics.driver import MujocoDriver
from nori_bus.sim.physics.rendering import Renderer
from nori_bus.sim.so101 import CAMERA, FRAME_SIZE, POLICY
from nori_bus.wire.images import Pixels
from nori_bus.wire.messages import Call

DELAYS_MS = (0, 300, 500)
_OPEN, _SHUT_ON_NOTHING = 25.0, 9.0  # the gripper's readings; the cube stops it at 14


class Arena(MujocoDriver):
    """It draws only when a policy is called, which is most of the work saved, and counts grasps that miss."""

    def __init__(self, runner: Runner, *, conveyor: bool) -> None:
        super().__init__(cameras=(), conveyor=conveyor, lockstep=True)
        self.runner, self.virtual_clock = runner, Clock()
        self.clock = self.virtual_clock
        self.misses, self._is_open = 0, False

    def connect(self) -> None:
        super().connect()
        self._renderer = self._opened.enter_context(closing(Renderer(self.world.model, *FRAME_SIZE, is_plain=True)))

    def apply(self, targets: Mapping[str, float]) -> Mapping[str, float]:
        gripper = self.world.state()["gripper.pos"]
        self.misses += self._is_open and gripper < _SHUT_ON_NOTHING
        self._is_open = gripper > (_SHUT_ON_NOTHING if self._is_open else _OPEN)
        return super().apply(targets)

    def reset(self) -> bool:
        self._is_open = False
        return super().reset()

    def picture(self) -> Pixels:
        return self._renderer.picture(self.world.snapshot(), CAMERA)

    def infer(self) -> NDArray[np.float32]:
        call = Call(timeout_s=1.0, images={CAMERA: Image.of(self.picture())}, state=to_state(self.world.state()))
        chunk = self.runner.run(self.runner.arrange(call, {}), {})
        assert isinstance(chunk, Chunk)
        return chunk.actions


class _DrawingNodes(VirtualNodes):
    def __init__(self, arena: Arena, latency_s: Callable[[], float]) -> None:
        super().__init__(arena.runner, arena.virtual_clock, latency_s)
        self._arena = arena

    def answer(self, call: PlannedCall) -> Chunk:
        self.bus.images[CAMERA] = self._arena.picture()
        return super().answer(call)


Episode = Callable[[], float | None]  # plays one, and says how long success took
Strategy = Callable[[Arena, Callable[[], float]], Episode]


def ours(playback: Playback, arena: Arena, latency_s: Callable[[], float]) -> Episode:
    return partial(play_episode, _DrawingNodes(arena, latency_s).robot(arena, [Arm()], playback), arena)


def lerobot(settings: Mapping[str, Any], arena: Arena, latency_s: Callable[[], float]) -> Episode:
    """As LeRobot drives an arm: with no limit on speed."""
    from benchmarks.lerobot_player import LeRobotPlayer

    def play() -> float | None:
        player = LeRobotPlayer(arena.virtual_clock, arena.rate_hz, len(arena.joints), settings)
        targets = arena.world.state()
        while arena.observe().success is None:
            if action := player.tick(arena.infer, latency_s):
                targets = dict(zip(arena.joints, action, strict=True))
            arena.apply(targets)
            arena.virtual_clock.sleep(1 / arena.rate_hz)
        success_s = arena.success_s
        arena.reset()
        return success_s

    return play


STRATEGIES: dict[str, Strategy] = {
    "player": partial(ours, Playback()),
    "player, every 0.3 s": partial(ours, Playback(replan_s=0.3)),
    "stop-then-move": partial(ours, Playback(stop_then_move=True)),
    "LeRobot": partial(lerobot, {}),
    "LeRobot, every 0.3 s": partial(lerobot, {"refill_seconds": 1.3, "blend_steps": 6}),
}


class Score(NamedTuple):
    success_percent: float
    first_try_percent: float  # successes in which the gripper never shut on nothing
    time_s: float  # the median, of the successes

    def __str__(self) -> str:
        return f"{self.success_percent:.0f}% ({self.first_try_percent:.0f}%), {self.time_s:.1f} s".replace(
            "nan s", "never"
        )


@contextmanager
def opened_arena(*, conveyor: bool) -> Iterator[Arena]:
    arena = Arena(Runner(build_adapter("onnx", {"model": str(POLICY), "threads": 1})), conveyor=conveyor)
    try:
        arena.connect()
        yield arena
    finally:
        arena.close(release_torque=True)


def measure(arena: Arena, strategy: Strategy, delay_ms: float, episodes: int) -> Score:
    jitter = random.Random(0)
    arena.seed_next(0)
    arena.reset()
    play = strategy(arena, lambda: (delay_ms + jitter.uniform(0, JITTER_MS)) / 1e3)
    times_s, first_tries = [], 0
    for _ in range(episodes):
        arena.misses = 0
        if (time_s := play()) is not None:
            times_s.append(time_s)
            first_tries += not arena.misses
    return Score(100 * len(times_s) / episodes, 100 * first_tries / episodes, statistics.median(times_s or [np.nan]))


@click.command(help=__doc__)
@click.option("--episodes", type=click.IntRange(1), default=15, show_default=True, help="For each cell.")
def main(episodes: int) -> None:
    print("Successes (at the first grasp), and their median time.\n")
    print("| Cube | Strategy | " + " | ".join(f"{delay_ms} ms" for delay_ms in DELAYS_MS) + " |")
    print("|---" * (2 + len(DELAYS_MS)) + "|")
    for cube in ("still", "conveyor"):
        with opened_arena(conveyor=cube == "conveyor") as arena:
            for name, strategy in STRATEGIES.items():
                scores = (str(measure(arena, strategy, delay_ms, episodes)) for delay_ms in DELAYS_MS)
                print(f"| {cube} | {name} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
