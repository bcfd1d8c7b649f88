"""`nori-bus export`."""

from pathlib import Path

import click

from nori_bus.cli.recordings import span_options, topic_option, warn_of
from nori_bus.errors import printable
from nori_bus.process.flags import PATH


@click.command()
@click.argument("path", metavar="IN.mcap", type=PATH)
@click.argument("out", metavar="DIR", type=PATH)
@span_options
@topic_option("*")
@click.option("--fps", type=click.IntRange(1, 240), help="Frames a second.  [default: the slowest sensor's]")
@click.option("--task", metavar="TEXT", help="The task of every frame.  [default: the recorded instruction]")
@click.option("--no-video", is_flag=True, help="Store frames as PNG, which loses nothing more.")
def export(
    path: Path,
    out: Path,
    from_s: float | None,
    to_s: float | None,
    patterns: tuple[str, ...],
    fps: int | None,
    task: str | None,
    no_video: bool,
) -> None:
    """Write a recording as a LeRobot dataset, in a new folder."""
    from nori_bridges.lerobot_dataset.export import export as write
    from nori_bus.process.terminal import Progress
    from nori_bus.recording.reader import Recording

    with Progress("exporting, in two passes") as progress:
        recording = Recording(path, progress)
        span = recording.span(from_s, to_s)
        done = write(recording, out, span=span, patterns=patterns, fps=fps, task=task, as_video=not no_video)
    warn_of([*recording.faults, *done.remarks], recording.name)
    click.echo(f"Wrote {printable(str(out))}: {done.episodes} episodes, {done.frames} frames at {done.fps} fps")
