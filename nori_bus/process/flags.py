"""Flags that several commands share, and the kinds of value that a flag or a launch file's setting can take."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from nori_bus.errors import printable
from nori_bus.wire.addresses import ADDRESS_VARIABLE, DEFAULT_ADDRESS, KEYS_VARIABLE

Command = TypeVar("Command", bound=Callable[..., Any])


class Number(click.FloatRange):
    """A plain FloatRange lets nan through, and a limit of nan is never exceeded."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{number} is not a finite number", param, ctx)
        return number


SECONDS = Number(min=0, max=3600, min_open=True)
POSITIVE = Number(min=0, min_open=True)
NOT_NEGATIVE = Number(min=0)
PATH = click.Path(path_type=Path, readable=False)  # whoever opens it says what is wrong with it


def pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable KEY=VALUE flag."""
    parsed: dict[str, str] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise click.BadParameter(f"write {param.metavar}, not {printable(repr(text))}")
        if key.strip() in parsed:
            raise click.BadParameter(f"{printable(key)} is given twice")
        parsed[key.strip()] = value
    return parsed


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def security_options(command: Command) -> Command:
    """Adds `keys` and `insecure`. The key folder's variable is read later, so that --insecure can overrule it."""
    return stacked(
        click.option(
            "--keys",
            type=PATH,
            metavar="DIR",
            help=f"The key folder.  [default: ${KEYS_VARIABLE}, or ~/.config/nori-bus/keys]",
        ),
        click.option("--insecure", is_flag=True, help="No keys and no encryption."),
    )(command)


def client_options(command: Command) -> Command:
    """Adds `node`, `keys` and `insecure`: the arguments of `Client`."""
    node = click.option(
        "--node",
        default=DEFAULT_ADDRESS,
        envvar=ADDRESS_VARIABLE,
        show_envvar=True,
        metavar="ADDRESS",
        help="Where the node is.",
    )
    return node(security_options(command))


def model_options(command: Command) -> Command:
    """Adds `model` and `settings`; `adapter_settings` joins them."""
    return stacked(
        click.option("--model", metavar="PATH_OR_HUB_ID", help="The checkpoint."),
        click.option(
            "--set",
            "settings",
            multiple=True,
            callback=pairs,
            metavar="KEY=VALUE",
            help="A setting of the adapter; repeat for several. Every kind takes chunk_hz, joints, state_names, "
            "units, action_kinds and rotations. Write a list as a,b and a map as a:x,b:y.",
        ),
    )(command)


robots_argument = click.argument("robots", metavar="[ROBOT]...", nargs=-1)
policy_option = click.option("--policy", metavar="NAME", help="One of the node's policies.  [default: the node's]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
camera_option = click.option(
    "--camera",
    "cameras",
    multiple=True,
    callback=pairs,
    metavar="POLICY_NAME=ROBOT_NAME",
    help="Feed a policy's camera from a robot's camera that has another name.",
)
