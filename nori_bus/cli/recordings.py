"""`nori-bus info`, `cut` and `recover`, and the output of all commands that read a recording."""

from collections.abc import Iterable
from pathlib import Path

import click

from nori_bus.errors import BusError, printable
from nori_bus.process.flags import PATH, json_option
from nori_bus.recording.clock import Moment
from nori_bus.recording.flags import span_options, topic_option


def warn_of(faults: Iterable[str], name: str) -> None:
    for fault in faults:
        click.echo(f"Warning: {name}: {fault}", err=True)


def check_output(flag: str, path: Path, *suffixes: str) -> None:
    """Before the work, not after. An earlier output is replaced, and a recording must never be."""
    if path.suffix.lower() not in suffixes or not path.parent.is_dir():
        needed = f"a {suffixes[0]} file in a folder that exists"
        raise BusError("bad_setting", f"{flag} needs {needed}, not {printable(str(path))}")


def write_output(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise BusError("bad_output", f"cannot write {printable(str(path))}: {error.strerror}") from None


@click.command()
@click.argument("path", metavar="IN.mcap", type=PATH)
@click.option("--events", is_flag=True, help="List its episodes and events instead, with their clock times.")
@span_options
@json_option
def info(path: Path, events: bool, from_s: Moment | None, to_s: Moment | None, as_json: bool) -> None:
    """Summarise a recording: topics, acts, checkpoints, and what is missing."""
    import msgspec

    from nori_bus.process.terminal import Progress
    from nori_bus.recording import history
    from nori_bus.recording.reader import Recording
    from nori_bus.recording.summary import describe, summarise

    if not events and (from_s, to_s) != (None, None):
        raise click.UsageError("--from and --to need --events")
    with Progress("reading") as progress:
        recording = Recording(path, progress)
        found = history.read(recording, recording.span(from_s, to_s)) if events else summarise(recording)
    if isinstance(found, history.History):
        warn_of(recording.faults, recording.name)
    lines = history.describe(found) if isinstance(found, history.History) else describe(found)
    click.echo(msgspec.json.encode(found) if as_json else "\n".join(lines))


@click.command()
@click.argument("path", metavar="IN.mcap", type=PATH)
@click.argument("out", metavar="OUT.mcap", type=PATH)
@span_options
@click.option("--acts", type=click.IntRange(min=1), help="End after this many acts.")
@topic_option("*/calls")
def cut(
    path: Path, out: Path, from_s: Moment | None, to_s: Moment | None, acts: int | None, patterns: tuple[str, ...]
) -> None:
    """Copy part of a recording, as a small test for `replay --check`.

    Calls hold their own inputs, so by default only they are kept. Give --topic '*' for everything.
    """
    from nori_bus.process.terminal import Progress
    from nori_bus.recording import copying
    from nori_bus.recording.reader import Recording

    with Progress("cutting") as progress:
        source = Recording(path, progress)
        messages, checkable = copying.cut(source, out, source.span(from_s, to_s), patterns, acts)
    warn_of(source.faults, source.name)
    size_mb = out.stat().st_size / 1e6
    click.echo(f"Wrote {printable(str(out))}: {messages} messages, {checkable} acts to check, {size_mb:.2f} MB")


@click.command()
@click.argument("path", metavar="TORN.mcap", type=PATH)
@click.argument("out", metavar="OUT.mcap", type=PATH)
def recover(path: Path, out: Path) -> None:
    """Repair a recording that was cut short or damaged, so that viewers can open it."""
    from nori_bus.process.terminal import Progress
    from nori_bus.recording import copying
    from nori_bus.recording.container import Container

    source = Container(path)
    with Progress("recovering") as progress:
        messages = copying.recover(source, out, progress)
    warn_of(source.faults, source.name)
    click.echo(f"Wrote {printable(str(out))}: {messages} messages" + ("" if source.faults else "; nothing was missing"))
