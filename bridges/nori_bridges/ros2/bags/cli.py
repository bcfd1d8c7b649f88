"""`nori-bus import`."""

import json
import signal
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from nori_bus import printable
from nori_bus.sdk import PATH, Progress


@click.command("import")
@click.argument("path", metavar="BAG", type=PATH)
@click.argument("out", metavar="[OUT.mcap]", type=PATH, required=False)
@click.option("--map", "map_path", type=PATH, metavar="FILE", help="Which topics are the cameras, state and actions.")
@click.option("--robot", default="robot", metavar="ROBOT", help="The robot's name in the recording.")
@click.option("--task", metavar="TEXT", help="What the robot was doing.  [default: as on /nori_bus/task]")
@click.option(
    "--encoding",
    type=click.Choice(["raw", "jpeg"], case_sensitive=False),
    default="raw",
    help="How to store frames that are no JPEG already. jpeg is about ten times smaller, and loses a little.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
def import_bag(path: Path, out: Path | None, map_path: Path | None, robot: str, as_json: bool, **choices: Any) -> None:
    """Turn a ROS 2 bag into a recording. It needs no ROS.

    BAG is a folder or one of its files, MCAP or sqlite. With no --map, it takes the cameras (/wrist/image_raw is
    `wrist`), the joint states, and the commands whose values have names. With no OUT.mcap, it lists the bag's topics
    and prints a map to start from.
    """
    from nori_bridges.ros2.bags import importing
    from nori_bridges.ros2.map_file import load_map
    from nori_bus.sdk import check_name, listing

    if out is None:
        return _print_a_map(path)
    robot_map, robot = load_map(map_path) if map_path else None, check_name(robot, "robot")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half a recording is removed
    with Progress("importing") as progress:
        done = importing.import_bag(path, out, robot_map, robot=robot, on_progress=progress, **choices)
    for warning in done.warnings:
        click.echo(f"Warning: {printable(str(path))}: {warning}", err=True)
    if as_json:
        return click.echo(json.dumps(asdict(done)))
    click.echo(
        f"Read {done.read} messages" + ("" if done.listed is None else f" of the {done.listed} that the bag lists")
    )
    click.echo(f"Left out: {listing(done.left_out)}")
    click.echo(f"Wrote {printable(str(out))}: {done.episodes} episodes, {out.stat().st_size / 1e6:.2f} MB")
    for topic, count in done.written.items():
        click.echo(f"  {count:9}  {topic}")


def _print_a_map(path: Path) -> None:
    from nori_bridges.ros2.bags.bag import Bag
    from nori_bridges.ros2.bags.survey import Survey
    from nori_bridges.ros2.suggesting import starter_file

    with Progress("reading") as progress:
        survey = Survey(Bag(path, Path(tempfile.gettempdir())), progress)
    for fault in survey.faults:
        click.echo(f"Warning: {printable(str(path))}: {fault}", err=True)
    click.echo(starter_file(survey.seen()))
