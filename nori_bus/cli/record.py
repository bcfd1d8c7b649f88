"""`nori-bus record`."""

import logging
import math
import threading
import time
from pathlib import Path

import click

from nori_bus.errors import listing, printable
from nori_bus.process.flags import PATH, POSITIVE, client_options
from nori_bus.process.signals import handling
from nori_bus.recording.flags import topic_option

log = logging.getLogger(__name__)


@click.command()
@click.argument("out", metavar="OUT.mcap", type=PATH)
@topic_option("*")
@click.option("--exclude", "excluded", multiple=True, metavar="PATTERN", help="Leave these topics out. Repeatable.")
@click.option("--no-images", is_flag=True, help="Store no images at all. Acts that had images cannot then be replayed.")
@click.option("--split-mb", type=POSITIVE, help="Start a new file, such as OUT_0002.mcap, at this size.")
@click.option("--split-s", type=POSITIVE, help="Start a new file after this long.")
@click.option("--duration-s", type=POSITIVE, help="Stop after this long.  [default: at Ctrl-C]")
@client_options
def record(
    out: Path,
    patterns: tuple[str, ...],
    excluded: tuple[str, ...],
    no_images: bool,
    split_mb: float | None,
    split_s: float | None,
    duration_s: float | None,
    node: str,
    keys: Path | None,
    insecure: bool,
) -> None:
    """Write topics, and every call with its exact inputs, to an MCAP file."""
    from nori_bus import Client
    from nori_bus.process.readiness import announce
    from nori_bus.process.terminal import Progress
    from nori_bus.recording.recorder import QUEUE_DEPTH, Recorder
    from nori_bus.recording.writer import RecordingWriter, Splitting, check_free
    from nori_bus.wire.topics import check_pattern

    splitting = Splitting((split_mb or math.inf) * 1e6, split_s or math.inf)
    check_free(out, splitting)
    for pattern in excluded:
        check_pattern(pattern)
    with (
        Client(node, keys, insecure=insecure) as bus,
        bus.subscribe(*patterns, depth=QUEUE_DEPTH) as subscription,
    ):
        interrupted = threading.Event()
        with (
            # Before the file exists, which others may take as a sign to signal.
            handling(lambda _: interrupted.set(), "SIGINT", "SIGTERM", "SIGHUP"),
            RecordingWriter(out, with_images=not no_images, splitting=splitting) as writer,
            Progress("recording") as progress,
        ):
            recorder = Recorder(bus, writer, excluded)
            end_s = time.monotonic() + (duration_s or math.inf)
            log.info("recording to %s, %s images", printable(str(out)), "without" if no_images else "with")
            announce("ready")

            def totals() -> str:
                return (
                    f"{writer.messages} messages, {writer.size_bytes / 1e6:.1f} MB, {recorder.dropped.total()} dropped"
                )

            recorder.run(
                subscription,
                is_done=lambda: interrupted.is_set() or time.monotonic() >= end_s,
                on_flush=lambda: progress.show(totals() + ("" if bus.description else "; THE NODE IS OUT OF REACH")),
            )
    click.echo(f"Wrote {listing(map(str, writer.paths))}: {totals()}")
    for topic, count in sorted(recorder.dropped.items()):
        click.echo(f"  {count} dropped on {printable(topic)}")
