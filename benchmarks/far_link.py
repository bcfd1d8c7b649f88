"""`nori-bus robot` on the demo's drifting target, through real sockets and a relay that delays them.

Every round trip gets the same episodes, at the same time and from one node. Nothing is simulated but the arm.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click

from benchmarks.support import ROOT, KeyedNode, keyed_node
from nori_bus.sim import POLICY
from nori_bus.wire.addresses import Address
from tests.support.relay import Relay

ROUND_TRIPS_MS = (0, 300, 500, 700)
_EPISODE_LIMIT_S = 30


def play(node: KeyedNode, round_trip_ms: int, first_seed: int, episodes: int) -> dict[str, Any]:
    """One robot's own summary."""
    with Relay(Address.parse(node.address).port, round_trip_s=round_trip_ms / 1e3) as relay:
        flags = [f"--node={relay.address}", f"--keys={node.keys}", f"--robot=arm-{round_trip_ms}-{first_seed}"]
        flags += ["--driver=sim", "--set=target=drifting", f"--set=seed={first_seed}", f"--episodes={episodes}"]
        done = subprocess.run(
            [sys.executable, "-m", "nori_bus", "robot", "--json", *flags],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=(episodes + 2) * _EPISODE_LIMIT_S,
        )
    if done.returncode:
        raise click.ClickException(f"the robot at {round_trip_ms} ms failed:\n{done.stderr}")
    summary: dict[str, Any] = json.loads(done.stdout)
    return summary


def _row(round_trip_ms: int, summaries: list[dict[str, Any]]) -> str:
    counts = ("episodes", "successes", "starved_ticks", "late_ticks", "ticks", "faults")
    episodes, successes, starved, late, ticks, faults = (sum(one[name] for one in summaries) for name in counts)
    latency_ms = max(one["latency_ms"]["median"] for one in summaries)
    return (
        f"| {round_trip_ms} ms | {successes / episodes:.0%} of {episodes} | {starved} of {ticks} | "
        f"{latency_ms:.0f} ms | {late / ticks:.1%} | {faults} |"
    )


@click.command(help=__doc__)
@click.option("--episodes", type=click.IntRange(1), default=25, show_default=True, help="For each robot.")
@click.option("--robots", type=click.IntRange(1), default=2, show_default=True, help="At each round trip.")
@click.option("--round-trip-ms", "round_trips_ms", type=click.IntRange(0), multiple=True, default=ROUND_TRIPS_MS)
def main(episodes: int, robots: int, round_trips_ms: tuple[int, ...]) -> None:
    with (
        keyed_node("--kind=onnx", f"--model={POLICY}", "--set=threads=1") as node,
        ThreadPoolExecutor(robots * len(round_trips_ms)) as pool,
    ):
        runs = {
            round_trip_ms: [pool.submit(play, node, round_trip_ms, at * episodes, episodes) for at in range(robots)]
            for round_trip_ms in dict.fromkeys(round_trips_ms)
        }
        print("| Round trip | Success | Starved ticks | Median latency | Late ticks | Faults |\n" + "|---" * 6 + "|")
        for round_trip_ms, futures in runs.items():
            print(_row(round_trip_ms, [future.result() for future in futures]))


if __name__ == "__main__":
    main()
