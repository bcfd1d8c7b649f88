"""`nori-bus policy`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nori_bus.cli.groups import Group
from nori_bus.process.flags import SECONDS, client_options, json_option, stacked

if TYPE_CHECKING:
    from nori_bus.wire.messages import Change

_swap_options = stacked(
    click.option(
        "--unload-first",
        is_flag=True,
        help="For when two versions do not fit in memory. The policy's robots hold until it has loaded, and may fault.",
    ),
    click.option("--timeout-s", type=SECONDS, default=3600.0, help="How long to wait. The loading goes on after that."),
    client_options,
    json_option,
)


@click.group(cls=Group)
def policy() -> None:
    """List a node's policies, put a new checkpoint in service, or go back to the last."""


@policy.command("list")
@client_options
@click.option("--timeout-s", type=SECONDS, default=5.0, help="How long the node has to answer.")
@json_option
def list_policies(node: str, keys: Path | None, insecure: bool, timeout_s: float, as_json: bool) -> None:
    """Show each policy's versions, calls and errors, and how each shadow differs."""
    from nori_bus import BusError, Client
    from nori_bus.tools import policies, text

    with Client(node, keys, insecure=insecure) as bus:
        listed = bus.stats(timeout_s).policies
    if not listed:
        raise BusError("unsupported", "this key may call none of the node's policies, or the node's release lists none")
    lines = [*policies.lines(listed), *policies.shadow_lines(listed)]
    click.echo(text.as_json(text.plain(listed)) if as_json else "\n".join(lines))


@policy.command()
@click.argument("name", default="", metavar="[NAME]")
@click.option("--force", is_flag=True, help="Load it even if nothing is seen to have changed.")
@_swap_options
def reload(
    name: str,
    force: bool,
    unload_first: bool,
    timeout_s: float,
    node: str,
    keys: Path | None,
    insecure: bool,
    as_json: bool,
) -> None:
    """Load what has changed in the node's policies file or checkpoints, while the old version serves.

    It needs an admin's key. It returns once the new version serves, and exits 1 if that could not load.
    """
    from nori_bus import Client

    with Client(node, keys, insecure=insecure) as bus:
        _tell(bus.reload(name, unload_first=unload_first, force=force, timeout_s=timeout_s), as_json)


@policy.command()
@click.argument("name")
@_swap_options
def rollback(
    name: str, unload_first: bool, timeout_s: float, node: str, keys: Path | None, insecure: bool, as_json: bool
) -> None:
    """Return to the version that served before the present one. It needs an admin's key."""
    from nori_bus import Client

    with Client(node, keys, insecure=insecure) as bus:
        _tell(bus.rollback(name, unload_first=unload_first, timeout_s=timeout_s), as_json)


def _tell(changes: Sequence["Change"], as_json: bool) -> None:
    from nori_bus.tools import policies, text

    if as_json:
        click.echo(text.as_json(text.plain(changes)))
    for change in () if as_json else changes:
        click.echo(policies.change_line(change), err=change.outcome == "failed")
    if any(change.outcome == "failed" for change in changes):
        sys.exit(1)
