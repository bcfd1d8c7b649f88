"""`nori-bus bridge openpi`."""

import json
from typing import Any

import click

from nori_bridges.openpi.settings import OpenpiSettings
from nori_bridges.serving.keyed.options import key_options
from nori_bridges.serving.options import action_kinds_option, listen_options, policy_option, tls_options
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options, printable
from nori_bus.sdk import needs_extra, pairs
from nori_foreign.robots import PRESETS


def _json_pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    return {key: _json_or_text(text) for key, text in pairs(ctx, param, values).items()}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        if text.lstrip().startswith(("[", "{")):
            raise click.BadParameter(f"{printable(text)} is not JSON: {error}") from None
        return text


@click.command()
@client_options
@policy_option
@listen_options(8000)
@action_kinds_option
@tls_options
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS), case_sensitive=False),
    help="Expect this robot's observation keys.  [default: recognise them]",
)
@key_options
@click.option(
    "--metadata",
    multiple=True,
    callback=_json_pairs,
    metavar="KEY=JSON",
    help="Set a field of the first message to each client. Repeatable.",
)
def openpi(**options: Any) -> None:
    """Serve the websocket clients of openpi and vLLM-Omni.

    A message may have 64 MiB, and a vLLM-Omni connection 1,024 sessions. Without a token, web pages of another
    origin are refused.
    """
    with needs_extra("bridges"):
        from nori_bridges.openpi.app import open_bridge

    run_until_signal(open_bridge(OpenpiSettings(**options)))
