"""`nori-bus launch`."""

import logging
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nori_bus.cli.logs import logs_json
from nori_bus.cli.main import cli
from nori_bus.errors import BusError, printable
from nori_bus.process.flags import PATH

if TYPE_CHECKING:
    from nori_bus.launch.process import Process

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=PATH)
@click.option("--check", is_flag=True, help="Start nothing: check the file, and print its commands in order.")
def launch(file: Path, check: bool) -> None:
    """Start the processes that a YAML file lists, and restart those that fail.

    Ctrl-C stops them, robots first. A second Ctrl-C kills them.
    """
    from nori_bus.launch.file import read_launch_file
    from nori_bus.launch.reading import BadFile

    if logs_json():
        os.environ["NORI_BUS_LOG_FORMAT"] = "json"  # for the children
    try:
        processes = read_launch_file(file, cli, imports_plugins=check)
        for process in processes if check else ():
            _check_policies_file(process)
    except BadFile as error:
        for line in error.lines:
            if logs_json():
                log.error("%s", line)
            else:
                click.echo(line, err=True)
        sys.exit(1)
    if check:
        return _show(processes)
    if os.name != "posix":
        raise BusError("unsupported", "launch needs Linux or macOS; on Windows, run it in WSL")

    from nori_bus.launch.running import run

    sys.exit(0 if run(processes, as_json=logs_json()) else 1)


def _check_policies_file(process: "Process") -> None:
    from nori_bus.launch.commands import NODE
    from nori_bus.launch.flags import as_the_child_will_be
    from nori_bus.launch.reading import Reader
    from nori_bus.node.policies.file import read_policies_file
    from nori_bus.node.policies.settings import PolicySettings

    command = process.command
    if not isinstance(command, tuple) and command.words == NODE and (path := command.parsed["policies"]):
        with as_the_child_will_be(Reader(process.folder, process.env)):
            sys.path.append(str(process.folder))  # as in a worker, a module:Class may be in the node's folder
            read_policies_file(process.folder / path, PolicySettings(kind=""), imports_adapters=True)


def _show(processes: "list[Process]") -> None:
    width = max(len(process.name) for process in processes)
    for process in processes:
        argv = process.command if isinstance(process.command, tuple) else ("nori-bus", *process.command.argv)
        click.echo(f"{process.name:{width}}  {printable(shlex.join(argv))}")
