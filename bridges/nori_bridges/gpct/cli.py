"""`nori-bus bridge gpct`."""

from typing import Any

import click

from nori_bridges.serving.options import listen_options, policy_option, tls_options
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options, printable
from nori_bus.sdk import needs_extra


def _rating(ctx: click.Context, param: click.Parameter, text: str) -> int | None:
    if text.lower() != "any" and not text.isdecimal():
        raise click.BadParameter(f"write a whole number or any, not {printable(repr(text))}")
    return int(text) if text.isdecimal() else None


@click.command()
@client_options
@policy_option
@listen_options(8123)
@tls_options
@click.option(
    "--model-elo",
    default="any",
    callback=_rating,
    metavar="RATING",
    help="The Elo rating at which the model should play.",
)
def gpct(**options: Any) -> None:
    """Serve a nanogpt node's next-token probabilities to a chess program."""
    with needs_extra("bridges"):
        from nori_bridges.gpct.app import GpctSettings, open_bridge

    run_until_signal(open_bridge(GpctSettings(**options)))
