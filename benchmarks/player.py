"""Three ways to play chunks on the demo's drifting target, as the model's answers come later and later.

All three are our own player: whole, or with parts removed. Time is simulated; `far_link` uses real sockets.
"""

import random
import statistics
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from msgspec.structs import replace

from benchmarks.virtual import Clock, VirtualNodes
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.flags import model_options
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.profile import Profile, load_profile
from nori_bus.robot.control.tick import Tick
from nori_bus.robot.sources.player import Playback, Player
from nori_bus.sim import POLICY
from nori_bus.sim.demo import play_episode
from nori_bus.sim.driver import SimDriver

DELAYS_MS = (0, 100, 300, 500)
JITTER_MS = 100

_ROW = "| {} | {} ms | {:.0f}% | {:.2f} s | {:.1f}% | {:.1f}° | {:.1f}° |"


class ReplaceTheQueue(Player):
    """Our own player with parts removed, and no other project's client: it plays each chunk from its first row."""

    def _played_by(self, sensed_s: float) -> float:
        return self._played_s


STRATEGIES = {
    "player": (Player, Playback()),
    "stop-then-move": (Player, Playback(stop_then_move=True)),
    "replace-the-queue": (ReplaceTheQueue, Playback(blend_s=0.0)),
}
LABELS = {"replace-the-queue": "player without alignment or blend"}


class Score(NamedTuple):
    success_percent: float
    time_to_target_s: float  # the median, of the successes
    starved_percent: float  # of the ticks
    seam_deg: float  # the median, before any blend
    jolt_deg: float  # the most that a step sent to the arm differs from the step before: the median episode's


def _unsmoothed() -> Profile:
    """The simulator's limits with none on acceleration, so that a jolt is the strategy's own."""
    profile = load_profile("sim")
    joints = {joint: replace(limits, max_acceleration=None) for joint, limits in profile.joints.items()}
    return replace(profile, joints=joints)


def measure(runner: Runner, strategy: str, delay_ms: float, episodes: int) -> Score:
    player_type, playback = STRATEGIES[strategy]
    clock, jitter = Clock(), random.Random(0)
    driver = SimDriver(target="drifting")
    driver.clock = clock
    nodes = VirtualNodes(runner, clock, lambda: (delay_ms + jitter.uniform(0, JITTER_MS)) / 1e3)
    robot = nodes.robot(driver, [Arm()], playback, _unsmoothed())
    robot.policy.arms[""].player = player_type(playback)
    times_s, jolts_deg = [], []
    for _ in range(episodes):
        ticks: list[Tick] = []
        robot.loop.listeners[1:] = [ticks.append]
        if (time_s := play_episode(robot, driver)) is not None:
            times_s.append(time_s)
        jolts_deg.append(np.abs(np.diff([list(tick.sent.values()) for tick in ticks], n=2, axis=0)).max())
    report = robot.loop.report
    return Score(
        100 * len(times_s) / episodes,
        statistics.median(times_s or [float("nan")]),
        100 * report.starved_ticks / report.ticks,
        statistics.median(report.seam or [float("nan")]),
        statistics.median(jolts_deg),
    )


def plot(scores: dict[str, list[Score]], path: Path) -> None:
    from matplotlib.figure import Figure

    titles = ("Success (%)", "Time to target (s)", "Starved ticks (%)", "Seam (degrees)", "Jolt (degrees)")
    figure = Figure((12, 3), dpi=110, layout="constrained")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, len(titles)), titles, strict=True)):
        for (strategy, row), style in zip(scores.items(), ("o-", "s--", "^:"), strict=True):
            axes.plot(
                DELAYS_MS, [score[column] for score in row], style, label=LABELS.get(strategy, strategy), clip_on=False
            )
        axes.set(title=title, xlabel="Added delay (ms)", xticks=DELAYS_MS, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(scores), frameon=False)
    figure.savefig(path, metadata={"Software": None})


@click.command(help=__doc__)
@click.option("--episodes", type=click.IntRange(1), default=100, show_default=True, help="For each cell.")
@click.option("--kind", default="onnx", show_default=True)
@model_options
@click.option("--plot", "plot_path", type=click.Path(dir_okay=False, path_type=Path), help="A picture to write.")
def main(episodes: int, kind: str, model: str | None, settings: dict[str, str], plot_path: Path | None) -> None:
    shipped = {"model": str(POLICY), "threads": 1} if kind == "onnx" else {}
    runner = Runner(build_adapter(kind, shipped | adapter_settings(model, settings)))
    print("| Strategy | Delay | Success | Time to target | Starved ticks | Seam | Jolt |\n" + "|---" * 7 + "|")
    scores: dict[str, list[Score]] = {strategy: [] for strategy in STRATEGIES}
    for strategy, row in scores.items():
        for delay_ms in DELAYS_MS:
            row.append(score := measure(runner, strategy, delay_ms, episodes))
            print(_ROW.format(LABELS.get(strategy, strategy), delay_ms, *score).replace("nan s", "never"))
    if plot_path:
        plot(scores, plot_path)


if __name__ == "__main__":
    main()
