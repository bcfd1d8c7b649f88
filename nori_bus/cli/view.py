"""`nori-bus view`."""

import logging
import math
import time
from contextlib import closing
from pathlib import Path

import click

from nori_bus.process.flags import PATH, POSITIVE, client_options
from nori_bus.process.signals import until_interrupted

log = logging.getLogger(__name__)

_DEPTH = 8  # a slow viewer skips frames rather than falls behind
_BELIEVABLE_AGE_S = 600.0


@click.command()
@click.argument("names", metavar="[TOPIC]...", nargs=-1)
@click.option("--connect", metavar="HOST[:PORT]", help="Send to a running viewer (port 9876), unencrypted.")
@click.option("--save", type=PATH, metavar="FILE.rrd", help="Write a file, for `rerun FILE.rrd`.")
@click.option("--duration-s", type=POSITIVE, help="Stop after this long.  [default: at Ctrl-C]")
@client_options
def view(
    names: tuple[str, ...],
    connect: str | None,
    save: Path | None,
    duration_s: float | None,
    node: str,
    keys: Path | None,
    insecure: bool,
) -> None:
    """Show cameras, state and chunks in Rerun.

    A TOPIC is a full name, a pattern, or a robot's name. The default is all that this key may read. Other
    topics' first 256 numbers are plotted too.
    """
    from nori_bus import Client
    from nori_bus.tools import topics
    from nori_bus.tools.viewer import Scene

    if connect is not None and save:
        raise click.UsageError("give --connect or --save, not both")
    patterns = topics.as_patterns(names) or ["*"]
    with until_interrupted(), Client(node, keys, insecure=insecure) as bus:
        bus.describe()  # before a window opens for nothing
        with closing(Scene()) as scene:
            if save:
                scene.save_to(save)
            elif connect is not None:
                scene.connect_to(connect)
            else:
                scene.open_window()
            unix_offset_s, end_s = time.time() - time.monotonic(), None
            for message in topics.follow(bus, patterns, _DEPTH):
                now_s = time.monotonic()
                if end_s is None:
                    end_s = now_s + (duration_s or math.inf)
                    log.info("streaming to Rerun; Ctrl-C ends it")
                if message:
                    age_s = bus.age_s(message) or 0.0
                    scene.add(message, unix_offset_s + now_s - (age_s if abs(age_s) < _BELIEVABLE_AGE_S else 0.0))
                if now_s >= end_s or not scene.has_viewer:
                    return
