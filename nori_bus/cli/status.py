"""`nori-bus status` and `nori-bus top`."""

import sys
import time
from pathlib import Path

import click

from nori_bus.errors import BusError, printable
from nori_bus.process.flags import POSITIVE, SECONDS, client_options, json_option, policy_option, robots_argument
from nori_bus.process.signals import until_interrupted

_TOP_TIMEOUT_S = 2.0


@click.command()
@robots_argument
@client_options
@policy_option
@click.option("--timeout-s", type=SECONDS, default=5.0, help="How long the node has to answer.")
@json_option
def status(
    robots: tuple[str, ...],
    node: str,
    keys: Path | None,
    insecure: bool,
    policy: str | None,
    timeout_s: float,
    as_json: bool,
) -> None:
    """Show the node, its policies and its robots.

    It exits with status 1 unless the node is ready.
    """
    from nori_bus import Client
    from nori_bus.tools import text
    from nori_bus.tools.overview import Overview

    with Client(node, keys, insecure=insecure, policy=policy) as bus:
        overview = Overview.of(bus, robots, timeout_s)
    click.echo(text.as_json(overview.as_data()) if as_json else "\n".join(overview.lines(with_topics=False)))
    if overview.description.status != "ready":
        sys.exit(1)


@click.command()
@robots_argument
@click.option("--interval-s", type=POSITIVE, default=1.0, help="The time between updates.")
@click.option("--once", is_flag=True, help="Print one update, and exit.")
@client_options
@policy_option
@json_option
def top(
    robots: tuple[str, ...],
    interval_s: float,
    once: bool,
    node: str,
    keys: Path | None,
    insecure: bool,
    policy: str | None,
    as_json: bool,
) -> None:
    """Watch each robot's topics, latency and errors.

    Press j and k to scroll, and q to quit.
    """
    from nori_bus import Client
    from nori_bus.tools import text
    from nori_bus.tools.overview import Overview

    def update(bus: Client) -> list[str]:
        try:
            overview = Overview.of(bus, robots, _TOP_TIMEOUT_S)
        except BusError as error:
            if once or not error.retryable:
                raise
            away = {"address": bus.address, "status": "unreachable", "error": error.message}
            return [text.as_json(away) if as_json else f"NO ANSWER: {printable(error.message)}"]
        return [text.as_json(overview.as_data())] if as_json else list(overview.lines(with_topics=True))

    interval_s = min(interval_s, 86_400)
    with until_interrupted(), Client(node, keys, insecure=insecure, policy=policy) as bus:
        if once:
            click.echo("\n".join(update(bus)))
        elif sys.stdout.isatty() and not as_json and sys.platform != "win32":
            from nori_bus.tools.screen import full_screen

            with full_screen() as screen:
                screen.show(update(bus))
                while screen.wait(interval_s):
                    screen.show(update(bus))
        else:
            while True:
                click.echo("\n".join(update(bus)) + ("" if as_json else "\n"))
                time.sleep(interval_s)
