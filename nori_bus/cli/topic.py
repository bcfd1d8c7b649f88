"""`nori-bus topic list|echo|hz|bw`."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nori_bus.cli.groups import Group
from nori_bus.errors import BusError, listing
from nori_bus.process.flags import POSITIVE, client_options, json_option, stacked
from nori_bus.process.signals import until_interrupted

_ECHO_DEPTH = 256

_topics = click.argument("names", metavar="TOPIC...", nargs=-1, required=True)
_measuring_options = stacked(
    _topics,
    click.option(
        "--window", "-w", type=click.IntRange(2, 10_000), default=100, help="How many messages to average over."
    ),
    click.option("--duration-s", type=POSITIVE, help="Stop after this long.  [default: at Ctrl-C]"),
    client_options,
    json_option,
)


@click.group(cls=Group)
def topic() -> None:
    """List topics, print their messages, and measure them.

    A TOPIC is a full name, a pattern such as 'arm1/camera/*', or a robot's name for all of its topics.
    """


@topic.command("list")
@click.argument("names", metavar="[TOPIC]...", nargs=-1)
@click.option("--verbose", "-v", is_flag=True, help="Also show each topic's content, rate, bandwidth and age.")
@client_options
@json_option
def list_topics(
    names: tuple[str, ...], verbose: bool, node: str, keys: Path | None, insecure: bool, as_json: bool
) -> None:
    """List the topics that this key may read."""
    from nori_bus import Client
    from nori_bus.process.terminal import table
    from nori_bus.tools import text, topics
    from nori_bus.wire.topics import matches

    patterns = topics.as_patterns(names) or ["*"]
    with Client(node, keys, insecure=insecure) as bus:
        max_age_s = bus.describe().max_age_s
        listed = [one for one in topics.known_topics(bus.stats()) if matches(one.topic, patterns)]
    if as_json:
        return click.echo(text.as_json({"topics": text.plain(listed)}))
    if not listed:
        return click.echo("No such topic has been published, or this key may not read it.", err=True)
    for line in table(topics.topic_rows(listed, max_age_s) if verbose else [[one.topic] for one in listed]):
        click.echo(line)


@topic.command()
@_topics
@click.option("--once", is_flag=True, help="Exit after one message.")
@click.option("--count", "-n", type=click.IntRange(1), metavar="N", help="Exit after N messages.")
@click.option("--field", metavar="PATH", help="Print only this part, such as state.elbow or call.chunk.actions.0.")
@click.option("--full", is_flag=True, help="Print long arrays and text whole, as --json does.")
@click.option("--timeout-s", type=POSITIVE, help="Fail if no message comes for this long.  [default: wait]")
@client_options
@json_option
def echo(
    names: tuple[str, ...],
    once: bool,
    count: int | None,
    field: str | None,
    full: bool,
    timeout_s: float | None,
    node: str,
    keys: Path | None,
    insecure: bool,
    as_json: bool,
) -> None:
    """Print messages as YAML, or as one line of JSON each. Images are described, never printed."""
    from nori_bus import Client
    from nori_bus.tools import text, topics

    if once and count:
        raise click.UsageError("give --once or --count, not both")
    patterns, left = topics.as_patterns(names), 1 if once else count or math.inf
    with until_interrupted(), Client(node, keys, insecure=insecure) as bus:
        heard_s = None
        for message in topics.follow(bus, patterns, _ECHO_DEPTH):
            if message or heard_s is None:
                heard_s = time.monotonic()
            if message:
                data = text.field_of(topics.message_data(message, bus.age_s(message)), field or "")
                shown = data if full or as_json else text.abbreviated(data)
                click.echo(text.as_json(shown) if as_json else f"{text.as_yaml(shown)}\n---")
                if not (left := left - 1):
                    return
            elif timeout_s and time.monotonic() - heard_s > timeout_s:
                raise BusError("timeout", f"nothing came on {listing(patterns)} in {timeout_s:g} s")


@topic.command()
@_measuring_options
def hz(**given: Any) -> None:
    """Print each topic's rate, and the spread of its intervals, once a second."""
    from nori_bus.tools.topics import hz_line

    _measure(hz_line, **given)


@topic.command()
@_measuring_options
def bw(**given: Any) -> None:
    """Print each topic's bandwidth and message sizes, once a second."""
    from nori_bus.tools.topics import bw_line

    _measure(bw_line, **given)


def _measure(
    as_line: Callable[[dict[str, Any]], str],
    names: tuple[str, ...],
    window: int,
    duration_s: float | None,
    node: str,
    keys: Path | None,
    insecure: bool,
    as_json: bool,
) -> None:
    from nori_bus import Client
    from nori_bus.tools import text, topics

    patterns = topics.as_patterns(names)
    with until_interrupted(), Client(node, keys, insecure=insecure) as bus:
        for reports in topics.measure(bus, patterns, window, duration_s or math.inf):
            for report in reports:
                click.echo(text.as_json(report) if as_json else as_line(report))
