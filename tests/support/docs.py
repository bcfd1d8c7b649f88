"""The examples in the docs, for tests that run them."""

import re
import shlex

import click

from nori_bus.cli.main import cli
from tests.support.commands import ROOT


def documented_block(page, marker):
    """The one fenced block of a docs page that holds `marker`."""
    blocks = re.findall(r"^ *```\w*\n(.*?)^ *```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    (block,) = [block for block in blocks if marker in block]
    return block


def documented_command(page, marker):
    """The one command of a docs page that holds `marker`, as words."""
    (line,) = [line for line in documented_block(page, marker).replace("\\\n", " ").splitlines() if marker in line]
    return shlex.split(line, comments=True)


def parsed_command(arguments):
    """The click context of `nori-bus` with these arguments. The command is not run."""
    command, arguments = cli, list(arguments)
    while isinstance(command, click.Group):
        _, command, arguments = command.resolve_command(click.Context(command), arguments)
    return command.make_context(command.name, arguments)
