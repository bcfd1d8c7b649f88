"""`nori-bus export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nori_bus import printable
from nori_bus.sdk import PATH, Progress, footage_options

if TYPE_CHECKING:
    from nori_bus.sdk.recordings import Choice


@click.command()
@click.argument("paths", metavar="IN.mcap...", type=PATH, nargs=-1, required=True)
@click.argument("out", metavar="DIR", type=PATH)
@footage_options
@click.option(
    "--like",
    type=PATH,
    metavar="DATASET",
    help="Use this dataset's rate, robot type, features and video codec, so that LeRobot can merge the two.",
)
@click.option(
    "--merge-with",
    type=PATH,
    metavar="DATASET",
    help="As --like, and put a copy of that dataset's episodes first in DIR. The dataset is not changed.",
)
@click.option(
    "--fps",
    type=click.IntRange(1, 240),
    help="Frames a second.  [default: the robot's nominal rate, or else the slowest sensor's]",
)
@click.option("--robot-type", metavar="NAME", help="LeRobot's name for the robot.  [default: the recorded one]")
@click.option("--task", metavar="TEXT", help="The task of every frame.  [default: the recorded instruction]")
@click.option("--no-video", is_flag=True, help="Store frames as PNG and depth as TIFF, which lose nothing more.")
def export(
    paths: tuple[Path, ...],
    out: Path,
    choice: "Choice",
    like: Path | None,
    merge_with: Path | None,
    fps: int | None,
    robot_type: str | None,
    task: str | None,
    no_video: bool,
) -> None:
    """Write recordings as one LeRobot dataset, in a new folder. Discarded episodes are left out."""
    from nori_bridges.lerobot_dataset.export import Form
    from nori_bridges.lerobot_dataset.export import export as write

    if out.suffix.lower() == ".mcap" and out.is_file():
        raise click.UsageError(f"{printable(str(out))} is a recording: end with the new dataset's folder")
    if like and merge_with:
        raise click.UsageError("give --like or --merge-with, not both")
    if no_video and (like or merge_with):
        raise click.UsageError("leave out --no-video: frames are stored as they are in the other dataset")
    form = Form(
        fps=fps,
        robot_type=robot_type,
        task=task,
        as_video=not no_video,
        like=like or merge_with,
        merges=bool(merge_with),
    )
    with Progress("exporting") as progress:
        done = write(paths, out, choice, form, progress)
    for remark in done.remarks:
        click.echo(f"Warning: {remark}", err=True)
    corrected = f", {done.corrected_frames} of them corrections" if done.corrected_frames else ""
    merged = f", after those of {printable(str(merge_with))}" if merge_with else ""
    counts = f"{done.episodes} episodes, {done.frames} frames at {done.fps} fps"
    click.echo(f"Wrote {printable(str(out))}: {counts}{corrected}{merged}")
