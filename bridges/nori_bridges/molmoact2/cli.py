"""`nori-bus bridge molmoact2`."""

from typing import Any

import click

from nori_bridges.molmoact2.settings import MolmoAct2Settings
from nori_bridges.serving.keyed.options import camera_option
from nori_bridges.serving.options import action_kinds_option, listen_options, policy_option, tls_options
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options
from nori_bus.sdk import needs_extra


@click.command()
@client_options
@policy_option
@listen_options(8000)
@action_kinds_option
@tls_options
@camera_option
@click.option("--any-norm-tag", is_flag=True, help="Serve clients whose normalization_tag is not the policy's.")
def molmoact2(**options: Any) -> None:
    """Serve the clients of Ai2's MolmoAct2 servers.

    Clients for the YAM robot expect --port 8202. A request may have 64 MiB.
    """
    with needs_extra("bridges"):
        from nori_bridges.molmoact2.app import open_bridge

    run_until_signal(open_bridge(MolmoAct2Settings(**options)))
