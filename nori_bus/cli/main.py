"""`nori-bus`. Its sub-commands are entry points, ours like anyone else's."""

import logging
import sys
from importlib.metadata import entry_points
from typing import Any

import click

from nori_bus.cli.logs import logs_json, start_logging
from nori_bus.errors import BusError, printable
from nori_bus.process.stderr import spool_stderr


class EntryPointGroup(click.Group):
    """A group whose commands are imported only when they are run or listed."""

    def __init__(self, *args: Any, entry_point_group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._entry_point_group = entry_point_group

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group=self._entry_point_group).names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry_point in entry_points(group=self._entry_point_group, name=cmd_name):
            try:
                command: click.Command = entry_point.load()
            except ImportError as error:  # one broken plug-in must not take `--help` with it
                return _broken_command(cmd_name, error)
            return command
        return None


def _broken_command(name: str, error: ImportError) -> click.Command:
    def fail() -> None:
        raise BusError("missing_extra", f"the command {name} cannot be imported: {error}")

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, help="(cannot be imported)")


@click.group(
    "nori-bus",
    cls=EntryPointGroup,
    entry_point_group="nori_bus.commands",
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="nori-bus")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    envvar="NORI_BUS_LOG_FORMAT",
    show_envvar=True,
)
def cli(log_format: str) -> None:
    """A ZeroMQ policy node for robots. Try `nori-bus demo`."""
    start_logging(log_format)


def main() -> None:
    spool_stderr()
    try:
        cli(prog_name="nori-bus")
    except BusError as error:
        if logs_json():
            logging.getLogger(__name__).error("%s", error)
        else:
            click.echo(f"Error: {printable(error.message, 4000)} [{printable(error.code)}]", err=True)
        sys.exit(1)
