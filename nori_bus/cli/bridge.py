"""`nori-bus bridge`."""

import click

from nori_bus.cli.groups import EntryPointGroup


@click.group(cls=EntryPointGroup, entry_point_group="nori_bus.bridges")
def bridge() -> None:
    """Let the clients of another protocol use a node."""
