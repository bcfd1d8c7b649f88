"""The flags that map a client's keys. `--help` imports this, so it imports nothing heavy."""

from dataclasses import dataclass
from typing import Any

import click

from nori_bridges.serving.options import stacked
from nori_bridges.serving.settings import Settings
from nori_bus.sdk import pairs

_MAP: dict[str, Any] = {"multiple": True, "callback": pairs}


@dataclass(frozen=True, kw_only=True)
class KeyedSettings(Settings):
    cameras: dict[str, str]
    state: dict[str, str]
    action: dict[str, str]
    task: str


camera_option = click.option(
    "--camera",
    "cameras",
    metavar="POLICY_NAME=KEY",
    help="Feed one of the policy's cameras from this key of the client's. Repeatable.",
    **_MAP,
)
key_options = stacked(
    camera_option,
    click.option(
        "--state",
        metavar="KEY=WIDTH_OR_JOINTS",
        help="A key with part of the state, and its width (arm=5) or joints (arm=a,b,c). Repeat it, in order.",
        **_MAP,
    ),
    click.option(
        "--action",
        metavar="KEY=WIDTH_OR_JOINTS",
        help="The same for the actions. A single array of actions follows this order, or else that of --state.",
        **_MAP,
    ),
    click.option("--task", default="", metavar="TEXT", help="The instruction, for observations that have none."),
)
