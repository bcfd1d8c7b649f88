"""`nori-bus bridge pathmind`."""

from typing import Any
from urllib.parse import urlsplit

import click

from nori_bridges.serving.options import FILE, action_kinds_option, listen_options, policy_option, tls_options
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options, printable
from nori_bus.sdk import needs_extra

_FLUENTD_PORT = 24224


def _host_and_port(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    try:
        address = urlsplit(f"//{text.removeprefix('tcp://')}")
        if address.hostname and address.hostname.encode("idna") and not address.path:
            return address.hostname, address.port or _FLUENTD_PORT
    except ValueError:
        pass
    raise click.BadParameter(f"write HOST or HOST:PORT, not {printable(repr(text))}")


@click.command()
@client_options
@policy_option
@listen_options(8000)
@action_kinds_option
@tls_options
@click.option(
    "--schema",
    type=FILE,
    default="schema.yaml",
    help="The YAML file that describes the policy's observations, actions and API key.",
)
@click.option(
    "--fluentd",
    callback=_host_and_port,
    metavar="HOST[:PORT]",
    help=f"Also send predictions and experience to Fluentd. Its usual port is {_FLUENTD_PORT}.",
)
def pathmind(**options: Any) -> None:
    """Serve a node's RL policy to clients of Pathmind's policy server."""
    with needs_extra("bridges"):
        from nori_bridges.pathmind.app import PathmindSettings, open_bridge

    run_until_signal(open_bridge(PathmindSettings(**options)))
