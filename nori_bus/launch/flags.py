"""`run` and `flags`, turned into a command line. The click command is the only definition of what they may hold."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from nori_bus.errors import suggestion
from nori_bus.files.document import YamlValue
from nori_bus.launch.reading import Reader, proper_name
from nori_bus.wire.addresses import Address

_NODE_ADDRESSES = ("--node", "--bind", "--topics-from")
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9]\d{0,17})(\.\d+)?")


@dataclass(frozen=True)
class Invocation:
    """One of our own commands, with its flags."""

    words: tuple[str, ...]  # such as ("bridge", "http")
    options: tuple[str, ...]
    arguments: tuple[str, ...]
    parsed: Mapping[str, Any]  # what the command's function will be given

    @property
    def argv(self) -> list[str]:
        return [*self.words, *self.options, *(["--", *self.arguments] if self.arguments else [])]


def read_invocation(run: YamlValue, flags: YamlValue, root: click.Group, reader: Reader) -> Invocation | None:
    """None if a problem was noted."""
    words = tuple(reader.text(run).lower().removeprefix("nori-bus ").split())
    command = _find_command(run, words, root)
    parameters = {_key(parameter): parameter for parameter in command.params if not getattr(parameter, "hidden", False)}
    entries, problems_before = flags.entries(), len(reader.problems)
    passes_others_on = command.context_settings.get("ignore_unknown_options")
    others = {key: entries.pop(key) for key in list(entries) if passes_others_on and "." in key}
    given = reader.known(entries, parameters)

    options: list[str] = []
    arguments: list[str] = []
    with as_the_child_will_be(reader):
        for key, parameter in parameters.items():
            if value := given.get(key):
                with reader.noting(value):
                    (options if isinstance(parameter, click.Option) else arguments).extend(
                        _spell(parameter, value, reader)
                    )
        for key, value in others.items():
            with reader.noting(value):
                text = reader.text(value) if isinstance(value.content, str) else json.dumps(_plain(value, reader))
                options.append(f"--{key.removeprefix('--')}={text}")
        if len(reader.problems) > problems_before:
            return None
        invocation = Invocation(words, tuple(options), tuple(arguments), {})
        try:  # what is missing, what comes from variables, and each flag's own further checks
            return replace(invocation, parsed=command.make_context(words[-1], invocation.argv[len(words) :]).params)
        except click.BadParameter as error:
            key = _key(error.param) if error.param else ""
            if isinstance(error, click.MissingParameter):
                raise flags.problem(f"`{' '.join(words)}` needs {key}") from None
            raise (
                given[key].problem(error.message) if key in given else flags.problem(error.format_message())
            ) from None


def _find_command(run: YamlValue, words: tuple[str, ...], root: click.Group) -> click.Command:
    command: click.Command = root
    for word in words:
        if not isinstance(command, click.Group):
            raise run.problem(f"`run` takes only a command's name; put {word} and the rest under `flags`")
        group, context = command, click.Context(command)
        if not (found := group.get_command(context, word)):
            raise run.problem(f"there is no command {word}; {suggestion(word[:80], group.list_commands(context))}")
        command = found
    if isinstance(command, click.Group):
        choices = ", ".join(command.list_commands(click.Context(command)))
        raise run.problem(f"`{' '.join(['nori-bus', *words])}` needs one of these after it: {choices}")
    return command


def _key(parameter: click.Parameter) -> str:
    return proper_name(max(parameter.opts, key=len))


def _spell(parameter: click.Parameter, value: YamlValue, reader: Reader) -> list[str]:
    flag = max(parameter.opts, key=len)
    if isinstance(parameter, click.Option) and parameter.is_flag:
        return [flag] if reader.convert(value, click.BOOL) else parameter.secondary_opts[:1]

    if parameter.multiple and isinstance(value.content, dict) and "=" in (parameter.metavar or ""):
        texts = [f"{key}={reader.setting(item)}" for key, item in value.entries().items()]
    else:
        items = value.items() if parameter.multiple or parameter.nargs != 1 else [value]
        texts = [reader.text(item) for item in items]
        for item, text in zip(items, texts, strict=True):
            reader.convert(item, parameter.type)
            if flag in _NODE_ADDRESSES:
                Address.parse(text)
    return [f"{flag}={text}" for text in texts] if isinstance(parameter, click.Option) else texts


def _plain(value: YamlValue, reader: Reader) -> object:
    """For a driver's flag that takes JSON, such as LeRobot's --robot.cameras."""
    if isinstance(value.content, dict):
        return {key: _plain(item, reader) for key, item in value.entries().items()}
    if isinstance(value.content, list):
        return [_plain(item, reader) for item in value.items()]
    if value.content is None:
        return None
    text = reader.text(value)
    return json.loads(text) if not value.is_quoted and _JSON_LITERAL.fullmatch(text) else text


@contextmanager
def as_the_child_will_be(reader: Reader) -> Iterator[None]:
    """click looks for files in the working folder, and for defaults in the environment."""
    folder, variables = Path.cwd(), dict(os.environ)
    try:
        os.chdir(reader.folder)
        os.environ.update(reader.variables)
        yield
    finally:
        os.chdir(folder)
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
