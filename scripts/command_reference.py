"""Writes docs/commands.md from the commands themselves. Run it after changing a flag or its help."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from nori_bus.cli.groups import Group
from nori_bus.cli.main import cli

PAGE = Path(__file__).parents[1] / "docs/commands.md"
_OPENING = """\
# Commands

`python scripts/command_reference.py` writes this page from each command's `--help`.

A command exits 0 on success, 1 on a refusal or a failed check, and 2 on a wrong command line. Logs go to standard
error; `nori-bus --log-format json COMMAND` writes them as JSON lines. A flag's ending is its unit, as in `--timeout-s`.

## Shell completion

Add the line for your shell to its start-up file. Tab then completes commands, flags and their choices.

```text
eval "$(_NORI_BUS_COMPLETE=bash_source nori-bus)"   # ~/.bashrc
eval "$(_NORI_BUS_COMPLETE=zsh_source nori-bus)"    # ~/.zshrc
_NORI_BUS_COMPLETE=fish_source nori-bus | source    # ~/.config/fish/config.fish
```

## Shared flags
"""
_SHARED_BY = 4  # a flag that this many commands describe alike is described once
_RANGE = r"; [-\d.<=]*x[<>=][\d.=]+(?=])|\s*\[[-\d.<=]*x[<>=][\d.=]+]"  # `--help` and each refusal give it

Flag = tuple[str, str]


def _leaves(command: click.Command, name: str, parent: click.Context) -> Iterator[click.Context]:
    context = click.Context(command, parent, name, **command.context_settings)
    if not isinstance(command, Group):
        yield context
        return
    for commands in command.commands_by_job(context).values():
        for child_name, child in commands.items():
            yield from _leaves(child, child_name, context)


def _flags(context: click.Context) -> list[Flag]:
    options = [parameter for parameter in context.command.params if isinstance(parameter, click.Option)]
    records = [record for option in options if (record := option.get_help_record(context))]
    return [(flag, re.sub(_RANGE, "", meaning)) for flag, meaning in records]


def _prose(text: str) -> str:
    """Markdown would take `<name>` for a tag and `*` for emphasis."""
    return re.sub(r"`[^`]*`|[<*]", lambda found: found[0] if found[0][0] == "`" else "\\" + found[0], text)


def _table(flags: list[Flag]) -> str:
    rows = [(f"`{flag}`", _prose(" ".join(meaning.split()))) for flag, meaning in flags]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| Flag | Meaning |", "|---|---|", *lines]) if flags else ""


def _section(context: click.Context, shared: list[Flag]) -> Iterator[str]:
    flags, command = _flags(context), context.command
    yield f"### {context.command_path.removeprefix('nori-bus ')}"
    yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)]).replace(' [OPTIONS]', '')}`"
    yield _prose(inspect.cleandoc(command.help or "").replace("\b\n", ""))
    yield _table([flag for flag in flags if flag not in shared])
    if also := [f"`{flag[0].split()[0]}`" for flag in flags if flag in shared]:
        yield f"It takes the [shared](#shared-flags) {', '.join(also)}."


def page() -> str:
    assert isinstance(cli, Group)
    root = click.Context(cli, info_name="nori-bus", **cli.context_settings)
    jobs = {
        job: [leaf for name, command in commands.items() for leaf in _leaves(command, name, root)]
        for job, commands in cli.commands_by_job(root).items()
    }
    every = [flag for leaves in jobs.values() for leaf in leaves for flag in _flags(leaf)]
    shared = [flag for flag in dict.fromkeys(every) if every.count(flag) >= _SHARED_BY]
    parts = [_OPENING.rstrip(), _table(shared)]
    for job, leaves in jobs.items():
        parts += [f"## {job}", *(part for leaf in leaves for part in _section(leaf, shared))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
