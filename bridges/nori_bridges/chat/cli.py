"""`nori-bus bridge chat`."""

from typing import Any

import click

from nori_bridges.serving.options import listen_options, policy_option, tls_options
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options
from nori_bus.sdk import needs_extra


@click.command(context_settings={"default_map": {"timeout_s": 600.0}})  # as long as OpenAI's client waits
@client_options
@policy_option
@listen_options(8000, port_variable="GEMMA_PORT")
@tls_options
def chat(**options: Any) -> None:
    """Serve a vlm node's model through OpenAI's chat completions API."""
    with needs_extra("bridges"):
        from nori_bridges.chat.app import open_bridge
        from nori_bridges.serving.settings import Settings

    run_until_signal(open_bridge(Settings(**options)))
