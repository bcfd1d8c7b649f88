"""Runs the named benchmarks, or all, each in a process of its own. Keep the machine quiet meanwhile."""

import subprocess
import sys

import click

from benchmarks.support import ROOT

_NAMES = (
    "round_trip",
    "slow_link",
    "http_bridge",
    "models",
    "fleet",
    "scaling",
    "replicas",
    "workers",
    "player",
    "grasp",
    "deltas",
    "far_link",
    "tick",
    "recording",
    "ros2",
    "abilities",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
def main(names: tuple[str, ...]) -> None:
    failed = []
    for name in names or _NAMES:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
