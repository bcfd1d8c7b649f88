"""Launch files and a real launcher, for tests."""

import contextlib
import socket
import subprocess
import textwrap

import psutil
import pytest

from nori_bus.cli.main import cli
from nori_bus.launch.file import read_launch_file
from nori_bus.launch.reading import BadFile
from tests.support.bus import free_port
from tests.support.commands import Child


def launch_file(folder, processes, top=""):
    path = folder / "side.yaml"
    path.write_text(f"version: 1\nprocesses:\n{textwrap.indent(textwrap.dedent(processes).strip(), '  ')}\n{top}")
    return path


def read(path, **options):
    return {process.name: process for process in read_launch_file(path, cli, **options)}


def problems(path, **options):
    """Each as `line:column: message`."""
    with pytest.raises(BadFile) as caught:
        read(path, **options)
    return [line.removeprefix(f"{path}:").strip() for line in caught.value.lines]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Launcher(Child):
    """`nori-bus launch`, started in a folder other than the file's."""

    def __init__(self, path, *, stdin=subprocess.DEVNULL, **variables):
        super().__init__("nori-bus", "launch", path, stdin=stdin, env=variables)

    def child(self, name, start=1):
        return psutil.Process(int(self.wait_for(rf"\b{name} started, as pid (\d+)", start)[start - 1]))

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def free_node_port():
    """A node takes the next port too."""
    while True:
        port = free_port()
        with contextlib.suppress(OSError, OverflowError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port + 1))
            return port
