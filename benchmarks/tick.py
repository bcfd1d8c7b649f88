"""How evenly `nori-bus robot` commands its motors, beside a bare loop that only calls the same driver.

Jitter is how far the time between two commands is from the period, by the driver's own clock. The robot is the real
command, with a node in another process, over the encrypted bus. The two take turns, and their rounds are pooled.
Other flags go to the robot, and `--realtime` to the bare loop too.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from nori_bus import Adapter, Driver, Meta, Observation, Reading
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.process.priority import realtime_priority

JOINTS = tuple(f"joint{at}" for at in range(6))
CAMERAS = ("top", "left", "right")
_LIMITS = {"min": -1000, "max": 1000, "max_speed": 240, "max_acceleration": 3000}
_WARM_UP_S = 1.0
_ROOT = Path(__file__).parents[1]


class Rig(Driver):
    """Three 640x480 cameras, each with a new frame `camera_hz` times a second. It notes when each command comes."""

    joints, cameras = JOINTS, CAMERAS

    def __init__(self, camera_hz: float, out: Path | None = None) -> None:
        self.commands_s: list[float] = []
        random, shade = np.random.default_rng(0), np.linspace(0, 230, 640).astype(np.uint8)[:, np.newaxis]
        self._frames = [shade + random.integers(0, 12, (480, 640, 3), np.uint8) for _ in range(7)]
        self._camera_hz, self._out, self._shot, self._pose = camera_hz, out, 0, dict.fromkeys(JOINTS, 0.0)

    def observe(self) -> Reading:
        last, self._shot = self._shot, int(time.monotonic() * self._camera_hz)
        images = {name: self._frames[(self._shot + at) % len(self._frames)] for at, name in enumerate(CAMERAS)}
        return Reading(state=self._pose, images=images if self._shot != last else {})

    def apply(self, targets: Mapping[str, float]) -> None:
        self.commands_s.append(time.monotonic())
        self._pose = dict(targets)

    def close(self, *, release_torque: bool) -> None:
        if self._out:
            self._out.write_text(json.dumps(self.commands_s))


class Creep(Adapter):
    meta = Meta(chunk_hz=30, horizon=30, joints=JOINTS, cameras=CAMERAS)

    def act(self, observation: Observation) -> NDArray[np.float32]:
        return (observation.state + 0.02 * np.arange(1, 31)[:, np.newaxis]).astype(np.float32)


def bare_commands_s(rate_hz: float, camera_hz: float, seconds: float) -> list[float]:
    driver, due_s = Rig(camera_hz), time.monotonic()
    for _ in range(round((seconds + _WARM_UP_S) * rate_hz)):
        time.sleep(max(0.0, due_s - time.monotonic()))
        due_s = max(due_s + 1 / rate_hz, time.monotonic() + 0.5 / rate_hz)
        driver.apply(driver.observe().state)
    return driver.commands_s


def robot_commands_s(flags: list[str], out: Path, seconds: float) -> list[float]:
    flags = [*flags, f"--set=out={out}", "--start", "--episodes=1", f"--episode-s={seconds + _WARM_UP_S}", "--json"]
    command = [sys.executable, "-m", "nori_bus", "robot", "--driver=benchmarks.tick:Rig", *flags]
    done = subprocess.run(
        command, cwd=_ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds + 60
    )
    if done.returncode or json.loads(done.stdout)["chunks"] < seconds:
        raise click.ClickException(f"the robot did not play throughout:\n{done.stdout}{done.stderr}")
    commands_s: list[float] = json.loads(out.read_text())
    return commands_s


def gaps_s(commands_s: list[float], seconds: float) -> list[float]:
    since_s = np.array(commands_s) - commands_s[0] - _WARM_UP_S
    return list(np.diff(since_s[(since_s >= 0) & (since_s < seconds)]))


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.option("--rate-hz", default=200.0, show_default=True)
@click.option("--camera-hz", multiple=True, default=[30.0, 200.0], show_default=True, help="A row for each.")
@click.option("--seconds", default=6.0, show_default=True, help="Of each round.")
@click.option("--rounds", default=3, show_default=True)
@click.argument("robot_flags", nargs=-1, type=click.UNPROCESSED)
def main(rate_hz: float, camera_hz: list[float], seconds: float, rounds: int, robot_flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        KeyFolder.create(folder / "node").add("rig", "robot", folder / "rig")
        (profile := folder / "rig.json").write_text(
            json.dumps({"version": 2, "joints": dict.fromkeys(JOINTS, _LIMITS)})
        )
        with NodeProcess(["--kind=benchmarks.tick:Creep", f"--keys={folder / 'node'}"], cwd=_ROOT) as node:
            flags = [f"--node={node.address}", f"--keys={folder / 'rig'}", f"--profile={profile}", *robot_flags]
            print(
                "| Cameras | Loop | Ticks a second | Jitter, median | Jitter, p99 | Of the bare loop's |\n"
                + "|---" * 6
                + "|"
            )
            for hz in camera_hz:
                gaps: dict[str, list[float]] = {"bare": [], "nori-bus robot": []}
                for _ in range(rounds):
                    with realtime_priority() if "--realtime" in robot_flags else nullcontext():
                        gaps["bare"] += gaps_s(bare_commands_s(rate_hz, hz, seconds), seconds)
                    rates = [f"--rate-hz={rate_hz}", f"--set=camera_hz={hz}"]
                    gaps["nori-bus robot"] += gaps_s(robot_commands_s(flags + rates, folder / "out", seconds), seconds)
                jitter_ms = {
                    loop: np.percentile(np.abs(np.array(gaps[loop]) - 1 / rate_hz), [50, 99]) * 1e3 for loop in gaps
                }
                for loop, (median_ms, p99_ms) in jitter_ms.items():
                    cells = f"{1 / np.mean(gaps[loop]):.0f} | {median_ms:.3f} ms | {p99_ms:.3f} ms"
                    print(f"| {hz:g} Hz | {loop} | {cells} | {p99_ms / jitter_ms['bare'][1]:.1f}x |")


if __name__ == "__main__":
    main()
