"""What the ROS 2 driver adds to a tick, and whether a longer bag takes more memory to import.

A tick's time runs from when it is due until its command is sent, so waiting for a thread that decodes counts too. The
robot is the real command on real rclpy, with two 640x480 bgr8 cameras at 30 Hz. Beside it is the same command with a
driver that has the same frames in memory. They take turns, and their rounds are pooled.
"""

import io
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np

from benchmarks.recording import peak_mb
from benchmarks.ros2_drivers import CAMERAS, JOINTS, RATE_HZ
from benchmarks.support import photos
from tests.bridges.ros2.bags import arm_messages, write_bag
from tests.support.ros import ROS_PYTHON, Island, controller, frame, why_no_ros

_LIMITS = {"min": -100, "max": 100, "max_speed": 10}


def tick_times_ms(folder: Path, seconds: float, rounds: int, state_hz: float) -> dict[str, list[float]]:
    (profile := folder / "limits.json").write_text(json.dumps({"version": 2, "joints": dict.fromkeys(JOINTS, _LIMITS)}))
    frames = {f"/{name}/image_raw": frame("bgr8", photo) for name, photo in zip(CAMERAS, photos(2), strict=True)}
    settings = {"InMemory": [], "Ros2": [f"--set=cameras={','.join(frames)}", "--set=actions=/arm/commands"]}
    times_ms: dict[str, list[float]] = {name: [] for name in settings}
    with redirect_stdout(io.StringIO()), Island(folder) as island:  # which would print the node's log
        island.node("--kind=benchmarks.ros2_drivers:Creep")
        pose, controllers = dict.fromkeys(JOINTS, 0.0), [controller("arm", list(JOINTS))]
        island.mock(pose=pose, controllers=controllers, cameras=frames, state_hz=state_hz)
        for name in [*settings] * rounds:
            flags = [f"--driver=benchmarks.ros2_drivers:{name}", *settings[name], f"--profile={profile}", "--insecure"]
            flags += ["--start", "--episodes=1", f"--episode-s={seconds}", "--json"]
            done = island.run(ROS_PYTHON, "-m", "nori_bus", "robot", *flags)
            if done.returncode or json.loads(done.stdout.splitlines()[-1])["chunks"] < seconds:
                raise click.ClickException(f"the robot did not play throughout:\n{done.stdout}{done.stderr}")
            times_ms[name] += json.loads(done.stdout.splitlines()[0])[RATE_HZ:]
    return times_ms


def import_peak_mb(folder: Path, storage: str, compression: str, ticks: int) -> tuple[float, float]:
    """The importer's peak memory, and the recording's size."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        bag, out = Path(scratch, "bag"), Path(scratch, "out.mcap")
        write_bag(bag, arm_messages(ticks, size=(240, 320)), storage, compression)
        return peak_mb("import", bag, out), out.stat().st_size / 1e6


@click.command(help=__doc__)
@click.option("--seconds", default=8.0, show_default=True, help="Of each round.")
@click.option("--rounds", default=2, show_default=True, help="0 leaves the driver out.")
@click.option("--state-hz", default=100.0, show_default=True, help="The rate of /joint_states.")
def main(seconds: float, rounds: int, state_hz: float) -> None:
    with tempfile.TemporaryDirectory() as name:
        print("| Bag | Short | Ten times as long | Ratio |\n|---|---|---|---|")
        for storage, compression in (("mcap", "none"), ("sqlite3", "none"), ("sqlite3", "file")):
            short, long = (import_peak_mb(Path(name), storage, compression, ticks) for ticks in (200, 2000))
            cells = " | ".join(f"{used_mb:.0f} MB for {size_mb:.0f} MB" for used_mb, size_mb in (short, long))
            print(f"| {storage}, compression {compression} | {cells} | {long[0] / short[0]:.2f}x |", flush=True)
        if reason := why_no_ros() if rounds else "--rounds is 0":
            return print(f"\nThe driver was not measured: {reason}")
        times_ms = tick_times_ms(Path(name), seconds, rounds, state_hz)
    ros, memory = (np.percentile(times_ms[name], [50, 99]) for name in ("Ros2", "InMemory"))
    print("\n| Driver | Tick, median | Tick, p99 |\n|---|---|---|")
    for label, (median_ms, p99_ms) in (("in memory", memory), ("ros2", ros), ("added by ros2", ros - memory)):
        print(f"| {label} | {median_ms:.2f} ms | {p99_ms:.2f} ms |")


if __name__ == "__main__":
    main()
