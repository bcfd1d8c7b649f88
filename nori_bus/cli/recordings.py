"""`nori-bus info`, `cut` and `recover`, and the flags of all commands that read a recording."""

from collections.abc import Callable, Iterable
from pathlib import Path

import click

from nori_bus.errors import printable
from nori_bus.process.flags import NOT_NEGATIVE, PATH, POSITIVE, Command, json_option, stacked


def span_options(command: Command) -> Command:
    """Adds `from_s` and `to_s`."""
    return stacked(
        click.option("--from-s", type=NOT_NEGATIVE, help="Start this long after the first message."),
        click.option("--to-s", type=POSITIVE, help="End this long after the first message."),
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


def warn_of(faults: Iterable[str], name: str) -> None:
    for fault in faults:
        click.echo(f"Warning: {name}: {fault}", err=True)


@click.command()
@click.argument("path", metavar="IN.mcap", type=PATH)
@json_option
def info(path: Path, as_json: bool) -> None:
    """Summarise a recording: topics, acts, checkpoints, and what is missing."""
    import msgspec

    from nori_bus.process.terminal import Progress
    from nori_bus.recording.reader import Recording
    from nori_bus.recording.summary import describe, summarise

    with Progress("reading") as progress:
        summary = summarise(Recording(path, progress))
    click.echo(msgspec.json.encode(summary) if as_json else "\n".join(describe(summary)))


@click.command()
@click.argument("path", metavar="IN.mcap", type=PATH)
@click.argument("out", metavar="OUT.mcap", type=PATH)
@span_options
@click.option("--acts", type=click.IntRange(min=1), help="End after this many acts.")
@topic_option("*/calls")
def cut(
    path: Path, out: Path, from_s: float | None, to_s: float | None, acts: int | None, patterns: tuple[str, ...]
) -> None:
    """Make a small fixture that `replay --check` can still run.

    Calls hold their own inputs, so by default only they are kept. Give --topic '*' for everything.
    """
    from nori_bus.process.terminal import Progress
    from nori_bus.recording import copying
    from nori_bus.recording.reader import Recording, Span

    with Progress("cutting") as progress:
        source = Recording(path, progress)
        messages, checkable = copying.cut(source, out, Span(from_s, to_s), patterns, acts)
    warn_of(source.faults, source.name)
    size_mb = out.stat().st_size / 1e6
    click.echo(f"Wrote {printable(str(out))}: {messages} messages, {checkable} acts to check, {size_mb:.2f} MB")


@click.command()
@click.argument("path", metavar="TORN.mcap", type=PATH)
@click.argument("out", metavar="OUT.mcap", type=PATH)
def recover(path: Path, out: Path) -> None:
    """Write a whole file from a torn or damaged one, for viewers that need its index."""
    from nori_bus.process.terminal import Progress
    from nori_bus.recording import copying
    from nori_bus.recording.container import Container

    source = Container(path)
    with Progress("recovering") as progress:
        messages = copying.recover(source, out, progress)
    warn_of(source.faults, source.name)
    click.echo(f"Wrote {printable(str(out))}: {messages} messages" + ("" if source.faults else "; nothing was missing"))
