"""`nori-bus results`."""

from pathlib import Path

import click

from nori_bus.cli.recordings import check_output, warn_of, write_output
from nori_bus.errors import printable
from nori_bus.process.flags import PATH, json_option
from nori_bus.recording.flags import topic_option


@click.command()
@click.argument("paths", metavar="RUN.mcap...", type=PATH, nargs=-1, required=True)
@click.option("--episodes", "lists_episodes", is_flag=True, help="List single episodes, with their notes.")
@click.option("--by-score", is_flag=True, help="Judge a blind comparison by partial scores, not by successes.")
@topic_option("*")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a Markdown table.")
@click.option("--plot", type=PATH, metavar="FILE", help="Also draw the rates and intervals: a .png, .svg or .pdf.")
def results(
    paths: tuple[Path, ...],
    lists_episodes: bool,
    by_score: bool,
    patterns: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
    as_markdown: bool,
    plot: Path | None,
) -> None:
    """Give the success rate of each policy, checkpoint and task, and the verdict of a blind comparison.

    An episode that is in several files counts once. An unmarked episode is neither a success nor a failure.
    """
    import msgspec

    from nori_bus.evaluation import formats
    from nori_bus.evaluation.results import add_up
    from nori_bus.process.terminal import Progress
    from nori_bus.recording.episodes import Episode, distinct
    from nori_bus.recording.reader import Recording
    from nori_bus.recording.runs import read_runs

    if as_json + as_csv + as_markdown > 1:
        raise click.UsageError("give one of --json, --csv and --markdown")
    if plot:
        check_output("--plot", plot, ".png", ".svg", ".pdf")
        from nori_bus.evaluation.plot import draw
    episodes: list[Episode] = []
    for path in paths:
        with Progress(f"reading {printable(path.name)}") as progress:
            runs = read_runs(recording := Recording(path, progress), patterns=patterns)
        found = [episode for run in runs for episode in run.episodes]
        bad_marks = [f"{run.bad_marks} messages on {run.robot}/episodes are not valid" for run in runs if run.bad_marks]
        warn_of([*recording.faults, *bad_marks, *([] if found else ["it has no episodes"])], recording.name)
        episodes += found
    added = add_up(distinct(episodes), by_score=by_score, lists_episodes=lists_episodes)
    if as_json:
        click.echo(msgspec.json.encode(added))
    elif as_csv:
        click.echo(formats.as_csv(added).encode(), nl=False)
        for remark in formats.remarks(added):
            click.echo(printable(remark), err=True)
    else:
        click.echo(formats.as_markdown(added) if as_markdown else formats.as_text(added), nl=False)
    if plot:
        write_output(plot, draw(added, plot.suffix[1:].lower()))
