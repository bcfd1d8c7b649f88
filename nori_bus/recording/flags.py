"""The flags that choose a part of a recording. `--help` imports this, so it imports nothing heavy."""

import functools
from collections.abc import Callable
from typing import Any

import click

from nori_bus.errors import printable
from nori_bus.process.flags import NOT_NEGATIVE, POSITIVE, Command, Number, stacked
from nori_bus.recording.clock import ClockTime


class Time(click.ParamType):  # type: ignore[type-arg]  # older clicks take none
    """A `Moment`: seconds since a recording's first message, or a clock time."""

    name = "time"

    def __init__(self, seconds: Number = NOT_NEGATIVE) -> None:
        self._seconds = seconds

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str) or ":" not in value:
            return self._seconds.convert(value, param, ctx)
        try:
            return ClockTime.parse(value)
        except ValueError:
            forms = "90 (seconds), 14:03, 14:03:20 or '2026-03-01 14:03'"
            self.fail(f"{printable(repr(value), 80)} is not a time: write {forms}", param, ctx)


def span_options(command: Command) -> Command:
    """Adds `from_s` and `to_s`, for `Recording.span`."""
    when = "at a clock time such as 14:03, or this many seconds after the first message."
    return stacked(
        click.option("--from-s", "--from", "from_s", type=Time(), help=f"Start {when}"),
        click.option("--to-s", "--to", "to_s", type=Time(POSITIVE), help=f"End {when}"),
    )(command)


def topic_option(default: str) -> Callable[[Command], Command]:
    """Adds `patterns`."""

    def checked(ctx: click.Context, param: click.Parameter, patterns: tuple[str, ...]) -> tuple[str, ...]:
        from nori_bus.wire.topics import check_pattern

        for pattern in patterns:
            check_pattern(pattern)
        return patterns

    return click.option(
        "--topic",
        "patterns",
        multiple=True,
        default=[default],
        callback=checked,
        metavar="PATTERN",
        help="Only these topics, such as 'arm1/*'. Repeatable.",
    )


def footage_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `choice`, for `Footage`: which episodes, times and topics."""

    @click.option(
        "--outcome",
        "outcomes",
        multiple=True,
        type=click.Choice(["success", "failure", "unmarked"], case_sensitive=False),
        help="Only the episodes with this outcome. Repeatable.",
    )
    @click.option(
        "--episode",
        "numbers",
        multiple=True,
        type=click.IntRange(min=0),
        metavar="N",
        help="Only the episode that the robot gave this number, in each run. Repeatable.",
    )
    @click.option("--corrections", is_flag=True, help="Only what a person drove. Each takeover becomes an episode.")
    @span_options
    @topic_option("*")
    @functools.wraps(command)
    def with_choice(**flags: Any) -> None:
        from nori_bus.recording.export.footage import Choice

        chosen = {name: flags.pop(name) for name in ("patterns", "outcomes", "numbers")}
        times = {"start": flags.pop("from_s"), "end": flags.pop("to_s")}
        command(choice=Choice(**chosen, **times, only_corrections=flags.pop("corrections")), **flags)

    return with_choice
