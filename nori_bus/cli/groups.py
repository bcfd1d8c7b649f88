"""Groups of commands, whose `--help` lists them by job and cuts no description short."""

import inspect
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any

import click

from nori_bus.errors import BusError


class Group(click.Group):
    def __init__(self, *args: Any, jobs: Mapping[str, Sequence[str]] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._jobs = jobs or {}

    def commands_by_job(self, ctx: click.Context) -> dict[str, dict[str, click.Command]]:
        left = {name: command for name in self.list_commands(ctx) if (command := self.get_command(ctx, name))}
        jobs = {job: {name: left.pop(name) for name in names if name in left} for job, names in self._jobs.items()}
        jobs["From plug-ins" if jobs else "Commands"] = left
        return {job: commands for job, commands in jobs.items() if commands}

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)), default=0)
        for job, commands in self.commands_by_job(ctx).items():
            with formatter.section(job):
                shown = {name: command for name, command in commands.items() if not command.hidden}
                formatter.write_dl([(name.ljust(width), _summary(command)) for name, command in shown.items()])


class EntryPointGroup(Group):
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


def _summary(command: click.Command) -> str:
    return command.short_help or " ".join(inspect.cleandoc(command.help or "").partition("\n\n")[0].split())


def _broken_command(name: str, error: ImportError) -> click.Command:
    def fail() -> None:
        raise BusError("missing_extra", f"the command {name} cannot be imported: {error}")

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, help="(cannot be imported)")
