"""`nori-bus bridge http` and `nori-bus serve`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nori_bridges.serving.options import (
    Command,
    action_kinds_option,
    listen_options,
    policy_option,
    stacked,
    tls_options,
)
from nori_bridges.serving.running import run_until_signal
from nori_bus import client_options
from nori_bus.sdk import SECONDS, model_options, needs_extra

_PORT = 7860
_COUNT = click.IntRange(min=1)


def _old_option(flag: str, variable: str, **attributes: Any) -> Callable[[Command], Command]:
    return click.option(flag, envvar=variable, show_envvar=True, **attributes)


_contract_options = stacked(
    tls_options,
    _old_option(
        "--grant-public-key",
        "NORI_GRANT_PUBLIC_KEY",
        metavar="PEM_OR_FILE",
        help="Also accept grants (signed tokens) that this key verifies.",
    ),
    _old_option("--policy-ref", "NORI_SERVE_POLICY_REF", help="Accept only grants for this policy."),
    _old_option(
        "--require-grant", "NORI_INFER_REQUIRE_GRANT", is_flag=True, help="Accept only grants, and not the fixed token."
    ),
    _old_option(
        "--max-num-steps",
        "NORI_INFER_MAX_NUM_STEPS",
        type=_COUNT,
        default=100,
        help="Lower a larger num_steps to this.",
    ),
    _old_option(
        "--max-image-b64",
        "NORI_INFER_MAX_IMAGE_B64",
        type=_COUNT,
        default=3 * 2**20,
        help="The most base64 characters in one image.",
    ),
    _old_option(
        "--max-image-pixels",
        "NORI_INFER_MAX_IMAGE_PIXELS",
        type=_COUNT,
        default=2**24,
        help="The most pixels in one image. It can only be lowered.",
    ),
    _old_option(
        "--max-state-len", "NORI_INFER_MAX_STATE_LEN", type=_COUNT, default=512, help="The most values in the state."
    ),
    _old_option(
        "--rate-max",
        "NORI_INFER_RATE_MAX",
        type=_COUNT,
        default=10_000,
        help="The most requests from one caller in each window.",
    ),
    _old_option(
        "--rate-window-s", "NORI_INFER_RATE_WINDOW_S", type=SECONDS, default=2.0, help="The length of that window."
    ),
)


@click.command()
@client_options
@policy_option
@listen_options(_PORT)
@action_kinds_option
@_contract_options
def http(**options: Any) -> None:
    """Serve the clients of the old HTTP server, which POST to /act.

    A token is always needed. A request may hold six images of the largest size (more if the policy takes more),
    1 MiB of other data, and 262,144 JSON values.
    """
    with needs_extra("bridges"):
        from nori_bridges.http.app import open_bridge
        from nori_bridges.http.settings import HttpSettings

    run_until_signal(open_bridge(HttpSettings(**options)))


@click.command()
@_old_option("--kind", "MODEL_KIND", default="molmoact2", metavar="KIND", help="The kind of model.")
@model_options
@click.option(
    "--keys", type=click.Path(path_type=Path), metavar="DIR", help="The node's key folder.  [default: temporary keys]"
)
@click.option(
    "--bind", default="tcp://127.0.0.1:0", metavar="ADDRESS", help="Where the node listens for robots and tools."
)
@listen_options(_PORT, "0.0.0.0", "PORT")
@action_kinds_option
@_contract_options
def serve(kind: str, model: str | None, settings: dict[str, str], bind: str, **options: Any) -> None:
    """Replace the old HTTP server with a node and `bridge http`.

    It reads the old server's environment variables, such as MODEL_PATH and NORI_INFER_TOKEN.
    """
    with needs_extra("bridges"):
        from nori_bridges.http.container import open_container
        from nori_bridges.http.settings import HttpSettings

    http_settings = HttpSettings(node=bind, insecure=False, **options)
    run_until_signal(open_container(kind, model, settings, http_settings))
