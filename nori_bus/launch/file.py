"""A launch file, checked whole before anything starts."""

import graphlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nori_bus.errors import suggestion
from nori_bus.files.document import YamlValue, read_yaml
from nori_bus.launch import commands
from nori_bus.launch.flags import Invocation, read_invocation
from nori_bus.launch.plugins import check_plugin
from nori_bus.launch.process import Process, Ready
from nori_bus.launch.reading import VARIABLE_NAME, Reader
from nori_bus.process.flags import SECONDS, Number
from nori_bus.wire.addresses import KEYS_VARIABLE

VERSION = 1
MAX_PROCESSES = 100
OWN_NAME = "launch"

_NAME = re.compile(r"\w[\w.-]{0,63}")
_SETTINGS: dict[str, "click.ParamType[Any]"] = {  # fields of Process, which has their defaults
    "ready-within-s": Number(0, 86400, min_open=True),
    "restart": click.Choice(["on-failure", "always", "never"], case_sensitive=False),
    "max-restarts": click.IntRange(min=0),
    "backoff-s": SECONDS,
    "max-backoff-s": SECONDS,
    "stop-within-s": SECONDS,
    "optional": click.BOOL,
    "ends-launch": click.BOOL,
    "robot": click.BOOL,
    "moves-after-restart": click.BOOL,
}
_PROCESS_KEYS = ("run", "flags", "command", "env", "after", "ready", *_SETTINGS)
_SIGNS: dict[str, "click.ParamType[Any]"] = {"log": click.STRING, "port": click.IntRange(1, 65535), "exit": click.BOOL}
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"}
_ROBOT_LOOP = re.compile(r"\bnori[-_]bus\s+(--log-format[=\s]\S+\s+)?robot\b")


def read_launch_file(path: Path, root: click.Group, *, imports_plugins: bool = False) -> list[Process]:
    """The processes, each after those that it needs. `imports_plugins` checks what adapters and drivers take, too."""
    reader = Reader(path.absolute().parent, _inherited_variables())
    with reader.checking(path):
        processes = _read(read_yaml(path), root, reader, imports_plugins)
    return processes


def _inherited_variables() -> dict[str, str]:
    variables = {"PYTHONUNBUFFERED": "1", **os.environ}  # or a Python child's lines would wait in its buffer
    if keys := variables.get(KEYS_VARIABLE):
        variables[KEYS_VARIABLE] = str(Path(keys).expanduser().absolute())  # children run in another folder
    ours, path = str(Path(sys.executable).parent), variables.get("PATH", os.defpath)
    if ours not in path.split(os.pathsep):  # an environment that was not activated, as under systemd
        variables["PATH"] = ours + os.pathsep + path
    return variables


def _read(document: YamlValue, root: click.Group, reader: Reader, imports_plugins: bool) -> list[Process]:
    top = reader.top_level(document, VERSION, ("env", "processes"))
    listed = top["processes"].entries() if "processes" in top else {}
    if not 1 <= len(listed) <= MAX_PROCESSES:
        raise top.get("processes", document).problem(f"name 1 to {MAX_PROCESSES} processes under `processes`")

    reader = _with_env(top.get("env"), reader)
    processes: dict[str, Process] = {}
    for name, value in listed.items():
        with reader.noting(value):
            if process := _process(name, listed, root, reader, imports_plugins):
                processes[name] = process
    try:
        order = graphlib.TopologicalSorter({name: process.after for name, process in processes.items()}).static_order()
        return [processes[name] for name in order if name in processes]
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise listed[circle[0]].problem(
            f"processes wait for each other in a circle: {' after '.join(circle)}"
        ) from None


def _with_env(env: YamlValue | None, reader: Reader) -> Reader:
    """Each variable can use those before it."""
    variables = dict(reader.variables)
    reader = replace(reader, variables=variables)
    for name, value in env.entries().items() if env else ():
        with reader.noting(value):
            if not re.fullmatch(VARIABLE_NAME, name):
                raise value.problem("a variable's name holds only letters, digits and _")
            variables[name] = reader.text(value)
    return reader


def _process(
    name: str, listed: Mapping[str, YamlValue], root: click.Group, reader: Reader, imports_plugins: bool
) -> Process | None:
    """None if its flags are wrong."""
    entry = listed[name]
    if not _NAME.fullmatch(name) or name == OWN_NAME:
        raise entry.problem(f"a name holds up to 64 letters, digits, _, . and -, and is not `{OWN_NAME}`")
    given = reader.known(entry.entries(), _PROCESS_KEYS)
    reader = _with_env(given.get("env"), reader)
    settings = _converted(given, _SETTINGS, reader)
    after = _after(given["after"], listed, reader) if "after" in given else ()
    ready = _ready(given["ready"], reader) if "ready" in given else None

    if ("run" in given) == ("command" in given):
        raise entry.problem("give either `run`, for a nori-bus command, or `command`, for any other")
    command: Invocation | tuple[str, ...] | None
    if "run" in given:
        flags = given.get("flags") or replace(entry, content=None, name=f"{entry.name}.flags")
        if not (command := read_invocation(given["run"], flags, root, reader)):
            return None
        check_plugin(command, flags, reader, imports=imports_plugins)
        ready = ready or commands.own_readiness(command)
        settings["robot"] = settings.get("robot") or command.words == commands.ROBOT
    elif "flags" in given:
        raise given["flags"].problem("this goes with `run`; put an outside command's flags in `command`")
    else:
        command = _outside_command(given["command"], reader)
    process = Process(
        name=name,
        command=command,
        folder=reader.folder,
        env=reader.variables,
        after=after,
        ready=ready or Ready(),
        **settings,
    )
    return _with_safe_restarts(process, given)


def _converted(
    given: Mapping[str, YamlValue], types: Mapping[str, "click.ParamType[Any]"], reader: Reader
) -> dict[str, Any]:
    fields = {}
    for key, value in given.items():
        if key in types:
            with reader.noting(value):
                fields[key.replace("-", "_")] = reader.convert(value, types[key])
    return fields


def _after(value: YamlValue, listed: Mapping[str, YamlValue], reader: Reader) -> tuple[str, ...]:
    for item in value.items():
        if item.text() not in listed:
            reader.note(item.problem(f"there is no process {item.text()[:80]}; {suggestion(item.text()[:80], listed)}"))
    return tuple(item.text() for item in value.items())


def _ready(value: YamlValue, reader: Reader) -> Ready:
    ready = Ready(**_converted(reader.known(value.entries(), _SIGNS), _SIGNS, reader))
    if ready.exit and ready != Ready(exit=True):
        raise value.problem("`exit` cannot be combined with `log` or `port`")
    return ready


def _outside_command(value: YamlValue, reader: Reader) -> tuple[str, ...]:
    """Split into words before variables are filled in, so that no variable can add one."""
    words = value.items()
    if isinstance(value.content, str):
        try:
            words = [replace(value, content=word) for word in shlex.split(value.content.replace("\\\n", " "))]
        except ValueError as error:
            raise value.problem(str(error).lower()) from None
        if operators := _SHELL_WORDS.intersection(word.text() for word in words):
            raise value.problem(f"no shell runs this, so {min(operators)} would do nothing: write [sh, -c, '...']")
    if not (argv := tuple(reader.text(word) for word in words)):
        raise value.problem("it is empty")
    if _ROBOT_LOOP.search(" ".join(argv)):
        raise value.problem("write this as `run: robot`, so that it is stopped first and restarts without moving")
    path = os.pathsep.join(str(reader.folder / part) for part in reader.variables["PATH"].split(os.pathsep))
    if not shutil.which(str(reader.folder / argv[0]) if "/" in argv[0] else argv[0], path=path):
        raise value.problem(f"{argv[0]} is not an executable file{'' if '/' in argv[0] else ' on the PATH'}")
    return argv


def _with_safe_restarts(process: Process, given: Mapping[str, YamlValue]) -> Process:
    if process.moves_after_restart and not process.robot:
        raise given["moves-after-restart"].problem("only a robot takes this key: add `robot: true`")
    if process.ready.exit and process.restart == "always":
        raise given["restart"].problem("a process that is ready when it exits cannot restart always")
    if not process.robot or process.moves_after_restart or commands.runs(process, commands.ROBOT):
        return process
    if "restart" in given and process.restart != "never":
        raise given["restart"].problem("only `run: robot` can be held after a restart: add `moves-after-restart: true`")
    return replace(process, restart="never")
