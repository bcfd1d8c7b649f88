"""The flags behind `Settings`. `--help` imports this, so it imports nothing heavy."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from nori_bus.sdk import SECONDS

TOKEN_VARIABLE = "NORI_INFER_TOKEN"

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

Command = TypeVar("Command", bound=Callable[..., Any])


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def listen_options(
    port: int, host: str = "127.0.0.1", port_variable: str | None = None
) -> Callable[[Command], Command]:
    """Adds `host`, `port`, `token_file` and `timeout_s`. The token has no flag, which `ps` would show."""
    return stacked(
        click.option("--host", default=host, help="The address to listen on. Beyond loopback, set a token."),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            default=port,
            envvar=port_variable,
            show_envvar=True,
            help="The port to listen on; 0 picks a free one.",
        ),
        click.option(
            "--token-file",
            type=FILE,
            help=f"A file with the token that clients must send.  [default: ${TOKEN_VARIABLE}]",
        ),
        click.option("--timeout-s", type=SECONDS, default=60.0, help="How long a request may wait for the model."),
    )


def action_kinds_option(command: Command) -> Command:
    """Adds `any_action_kinds`."""
    return click.option(
        "--any-action-kinds",
        is_flag=True,
        help="Serve a policy that gives deltas or velocities. Only for clients that are written for those.",
    )(command)


policy_option = click.option("--policy", metavar="NAME", help="The policy to serve, if not the node's default.")


def tls_options(command: Command) -> Command:
    """Adds `tls_cert` and `tls_key`."""
    return stacked(
        click.option("--tls-cert", type=FILE, help="Serve TLS with this certificate chain (PEM)."),
        click.option("--tls-key", type=FILE, help="The certificate's private key, if it is in another file."),
    )(command)
