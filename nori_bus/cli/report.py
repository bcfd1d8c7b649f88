"""`nori-bus report`."""

from pathlib import Path

import click

from nori_bus.cli.recordings import check_output, warn_of, write_output
from nori_bus.errors import printable
from nori_bus.process.flags import PATH
from nori_bus.recording.clock import Moment
from nori_bus.recording.flags import Time, span_options, topic_option


@click.command()
@click.argument("path", metavar="RUN.mcap", type=PATH)
@click.option("--html", "out", type=PATH, metavar="OUT.html", required=True, help="The page to write.")
@click.option(
    "--at",
    type=Time(),
    help="Open at this clock time, such as 14:03, or this many seconds in, and keep the most frames around it.",
)
@span_options
@topic_option("*")
def report(
    path: Path, out: Path, at: Moment | None, from_s: Moment | None, to_s: Moment | None, patterns: tuple[str, ...]
) -> None:
    """Show what happened in a recording, as one web page.

    It has a timeline, state against actions, latency and camera frames, and needs no model and no network.
    """
    from nori_bus.incident.page import render
    from nori_bus.process.terminal import Progress
    from nori_bus.recording.reader import Recording

    check_output("--html", out, ".html", ".htm")
    with Progress("reading, in two passes") as progress:
        recording = Recording(path, progress)
        page = render(recording, recording.span(from_s, to_s), patterns, at).encode()
    write_output(out, page)
    warn_of(recording.faults, recording.name)
    click.echo(f"Wrote {printable(str(out))}: {len(page) / 1e6:.1f} MB")
