"""`nori-bus bridge groot`."""

from typing import Any

import click

from nori_bridges.groot.settings import GrootSettings
from nori_bridges.serving.keyed.options import key_options
from nori_bridges.serving.options import action_kinds_option, listen_options, policy_option
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options


@click.command()
@client_options
@policy_option
@listen_options(5555)
@action_kinds_option
@key_options
@click.option(
    "--old-config", is_flag=True, help="Send the modality config in the form of GR00T's older eval/service.py."
)
def groot(**options: Any) -> None:
    """Serve the clients of GR00T's ZeroMQ policy server.

    A request may have 128 MiB.
    """
    from nori_bridges.groot.server import open_bridge

    run_until_signal(open_bridge(GrootSettings(**options)))
