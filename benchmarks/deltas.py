"""The demo's policy as it is, and wrapped to give deltas, on the drifting target. Time is simulated.

The deltas are played twice: added up for an arm that takes positions, and passed on to one that takes deltas.
"""

import random
import statistics
from collections.abc import Mapping

import click
import numpy as np
from msgspec.structs import replace

from benchmarks.virtual import Clock, VirtualNodes
from nori_bus import Adapter, Observation
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.sources.player import Playback
from nori_bus.sim import POLICY
from nori_bus.sim.demo import play_episode
from nori_bus.sim.driver import SimDriver

RATES_HZ = (30, 100)
DELAYS_MS = (0, 300)
JITTER_MS = 100
FORMS = ("absolute", "deltas, added up", "deltas, passed on")


class AsDeltas(Adapter):
    def __init__(self, inner: Adapter) -> None:
        self._inner = inner
        self.meta = replace(inner.meta, action_kinds={"*": "delta"})

    def act(self, observation: Observation) -> np.ndarray:
        positions: np.ndarray = self._inner.act(observation)  # type: ignore[attr-defined]
        return np.diff(positions, axis=0, prepend=observation.state[np.newaxis])


class DeltaDriver(SimDriver):
    """It adds each delta to its last target, as an industrial controller does."""

    action_kinds = "delta"

    def connect(self) -> None:
        self._targets = dict(self.observe().state)

    def apply(self, targets: Mapping[str, float]) -> None:
        self._targets = {joint: self._targets[joint] + step for joint, step in targets.items()}
        super().apply(self._targets)

    def reset(self) -> bool:
        super().reset()
        self.connect()
        return True


def measure(form: str, rate_hz: float, delay_ms: float, episodes: int) -> list[float]:
    """The time to the target in each episode that succeeded."""
    adapter = build_adapter("onnx", {"model": str(POLICY), "threads": 1})
    clock, jitter = Clock(), random.Random(0)
    driver = (DeltaDriver if form == FORMS[2] else SimDriver)(target="drifting")
    driver.clock = clock
    driver.connect()
    runner = Runner(adapter if form == FORMS[0] else AsDeltas(adapter))
    nodes = VirtualNodes(runner, clock, lambda: (delay_ms + jitter.uniform(0, JITTER_MS)) / 1e3)
    robot = nodes.robot(driver, [Arm()], Playback(rate_hz=rate_hz))
    return [time_s for _ in range(episodes) if (time_s := play_episode(robot, driver)) is not None]


@click.command(help=__doc__)
@click.option("--episodes", type=click.IntRange(1), default=50, show_default=True, help="For each cell.")
def main(episodes: int) -> None:
    print(f"| Robot's rate | Delay | {' | '.join(FORMS)} |\n" + "|---" * (2 + len(FORMS)) + "|")
    for rate_hz in RATES_HZ:
        for delay_ms in DELAYS_MS:
            runs = [measure(form, rate_hz, delay_ms, episodes) for form in FORMS]
            cells = [f"{len(run) / episodes:.0%} in {statistics.median(run or [np.nan]):.2f} s" for run in runs]
            print(f"| {rate_hz} Hz | {delay_ms} ms | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
