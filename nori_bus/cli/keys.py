"""`nori-bus keys`."""

import json
from pathlib import Path

import click

from nori_bus.cli.groups import Group
from nori_bus.keys.access import ROLES
from nori_bus.process.flags import PATH, json_option
from nori_bus.wire.addresses import default_keys


def _one_folder(ctx: click.Context, param: click.Parameter, folders: tuple[Path, ...]) -> Path:
    if len(folders) > 1:
        raise click.UsageError("give one NAME, after the key folder if it is not the default")
    return folders[0] if folders else default_keys()


# Only an argument that takes any number of values can be left out before another.
_folder_before_name = click.argument("folder", metavar="[DIR]", type=PATH, nargs=-1, callback=_one_folder)
_optional_folder = click.argument("folder", metavar="[DIR]", type=PATH, default=default_keys)


@click.group(cls=Group)
def keys() -> None:
    """Make a node's keys, and choose who may connect."""


@keys.command()
@_optional_folder
def init(folder: Path) -> None:
    """Make a key folder for the node, with an admin key for commands on its machine.

    DIR defaults to the folder in which other commands look for keys.
    """
    from nori_bus.keys.folder import KeyFolder

    KeyFolder.create(folder)
    where = "" if folder == default_keys() else f" {folder}"
    click.echo(f"Made {folder}. To admit a robot: nori-bus keys add{where} NAME --role robot --out BUNDLE")


@keys.command()
@_folder_before_name
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(ROLES, case_sensitive=False),
    required=True,
    help="What the key may do; see docs/keys.md.",
)
@click.option("--out", "bundle", type=PATH, metavar="BUNDLE", help="The folder to make, and copy to the client.")
@click.option(
    "--robot",
    "robots",
    multiple=True,
    metavar="ROBOT",
    help="Let a service key read, stop and call for this robot, and set its task.",
)
@click.option(
    "--policy", "policies", multiple=True, metavar="NAME", help="Limit the key to this policy. Repeat it for several."
)
@click.option(
    "--public-key", metavar="FILE_OR_KEY", help="Admit a key that the client made itself, in place of making one."
)
def add(
    folder: Path,
    name: str,
    role: str,
    bundle: Path | None,
    robots: tuple[str, ...],
    policies: tuple[str, ...],
    public_key: str | None,
) -> None:
    """Make a key for a client, and admit it. A running node needs no restart."""
    from nori_bus.keys.folder import KeyFolder

    KeyFolder(folder).add(name, role, bundle, robots=robots, public_key=public_key, policies=policies)
    click.echo(f"Added the {role} key {name} to {folder}.")
    if public_key is None:
        click.echo(f"Move {bundle} to the client: it holds the only copy of the secret.")
    else:
        click.echo(
            f"The client needs {bundle or folder / 'node.key'}, with its own .key_secret file in the same folder."
        )


@keys.command()
@_folder_before_name
@click.argument("name")
def revoke(folder: Path, name: str) -> None:
    """Withdraw a client's key, and cut off its open connections."""
    from nori_bus.keys.folder import KeyFolder

    KeyFolder(folder).revoke(name)
    click.echo(f"Revoked {name}.")


@keys.command("list")
@_optional_folder
@json_option
def list_keys(folder: Path, as_json: bool) -> None:
    """List the keys that the node admits."""
    from nori_bus.keys.folder import KeyFolder

    identities, problems = KeyFolder(folder).clients()
    if as_json:
        rows = [
            {"name": client.name, "role": client.role, "robots": client.robots, "public_key": key}
            | ({"policies": client.policies} if client.policies else {})
            for key, client in identities.items()
        ]
        click.echo(json.dumps(rows))
    else:
        width = max((len(client.name) for client in identities.values()), default=0)
        for key, client in identities.items():
            grants = ",".join(client.robots) + f"  only policies {','.join(client.policies)}" * bool(client.policies)
            click.echo(f"{client.name:<{width}}  {client.role:<7}  {key}  {grants.strip()}".rstrip())
    for problem in problems:
        click.echo(f"Warning: {problem}", err=True)
