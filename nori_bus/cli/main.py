"""`nori-bus`. Its sub-commands are entry points, ours like anyone else's."""

import logging
import sys

import click

from nori_bus.cli.groups import EntryPointGroup
from nori_bus.cli.logs import logs_json, start_logging
from nori_bus.errors import BusError, printable
from nori_bus.process.stderr import spool_stderr

_JOBS = {
    "Try it": ("demo",),
    "Serve a policy": ("inspect", "node", "policy", "policy", "keys", "launch"),
    "Drive a robot": ("robot", "stop", "resume", "task"),
    "See what is going on": ("status", "top", "doctor", "topic", "view", "act", "ask"),
    "Record and test offline": ("record", "import", "info", "cut", "recover", "replay"),
    "Evaluate and retrain": ("results", "report", "export"),
    "Serve other clients": ("bridge", "serve"),
}


@click.group(
    "nori-bus",
    cls=EntryPointGroup,
    entry_point_group="nori_bus.commands",
    jobs=_JOBS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="nori-bus")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    envvar="NORI_BUS_LOG_FORMAT",
    show_envvar=True,
    help="How log lines are written to standard error.",
)
def cli(log_format: str) -> None:
    """A ZeroMQ policy node for robots. `nori-bus COMMAND --help` explains each command."""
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
