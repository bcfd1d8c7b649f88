"""Results as text, Markdown and CSV. In each, a task or a note stays the text that was typed."""

import csv
import html
import io
import re
from collections.abc import Iterator, Sequence

import msgspec

from nori_bus.errors import printable
from nori_bus.evaluation.comparison import Comparison
from nori_bus.evaluation.results import EpisodeRow, Results, Row
from nori_bus.process.terminal import table

_NOTHING = "-"
_LONG_HASH = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{20,}\b")
_MARKUP = re.compile(r"[\\`*_\[\]|~$#]")
# A spreadsheet would run the first as a formula, and turn the others into a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20].*|(?=.*\d)[\W\de]+|true|false", re.DOTALL | re.I)


def as_text(results: Results) -> str:
    lines = list(table(_cells(results))) if results.rows else ["No episodes"]
    return "\n\n".join(["\n".join(lines), *map(printable, remarks(results))]) + "\n"


def as_markdown(results: Results) -> str:
    if not results.rows:
        return "No episodes\n"
    head, *rows = [[_markdown(cell) for cell in row] for row in _cells(results)]
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    return "\n\n".join(["\n".join(lines), *map(_markdown, remarks(results))]) + "\n"


def as_csv(results: Results) -> str:
    """The fields of the JSON, with the interval in two columns."""
    kind, rows = (Row, results.rows) if results.episodes is msgspec.UNSET else (EpisodeRow, results.episodes)
    writer = csv.writer(out := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    out.write(",".join(kind.__struct_fields__).replace("interval", "interval_low,interval_high") + "\n")
    for row in rows:
        cells: list[object] = []
        for name, value in msgspec.structs.asdict(row).items():
            cells += (value or [None, None]) if name == "interval" else [_spreadsheet(value)]
        writer.writerow(cells)
    return out.getvalue()


def remarks(results: Results) -> Iterator[str]:
    if unmarked := sum(row.unmarked for row in results.rows):
        yield f"Unmarked episodes, which are neither successes nor failures and so are in no rate: {unmarked}."
    if assisted := sum(row.assisted_successes for row in results.rows):
        yield f"A person took over in {assisted} of the successes."
    for comparison in results.comparisons:
        is_repeated = sum(other.policies == comparison.policies for other in results.comparisons) > 1
        yield _verdict(comparison, names_checkpoints=is_repeated)


def short(checkpoint: str) -> str:
    return _LONG_HASH.sub(r"\1", checkpoint)


def _verdict(comparison: Comparison, names_checkpoints: bool) -> str:
    (first, second), (low, high) = comparison.policies, comparison.interval
    checkpoints = f" ({' and '.join(map(short, comparison.checkpoints))})" * names_checkpoints
    said = f"Blind comparison of {first} and {second}{checkpoints}: {comparison.verdict}."
    if comparison.difference is not None:
        measure = "success rate" if comparison.measure == "success" else "mean score"
        said += (
            f" Blocks: {comparison.wins[0]} won by {first}, {comparison.wins[1]} by {second}, {comparison.ties} tied."
            f" The {measure} of {first} minus that of {second} is {comparison.difference:+.0%}"
            f" (95% interval {low:+.0%} to {high:+.0%})."
        )
    if comparison.blocks_left_out:
        said += f" Blocks left out as unfinished, unmarked or of two tasks: {comparison.blocks_left_out}."
    return said


def _cells(results: Results) -> list[list[str]]:
    """With the heading. A column that is empty in every row is left out."""
    rows: Sequence[dict[str, str]]
    if results.episodes is msgspec.UNSET:
        rows = [_row_cells(row) for row in results.rows]
    else:
        rows = [_episode_cells(episode) for episode in results.episodes]
    head = [name for name in rows[0] if any(row[name] for row in rows)]
    return [head, *([row[name] or _NOTHING for name in head] for row in rows)]


def _row_cells(row: Row) -> dict[str, str]:
    return {
        "policy": row.policy,
        "checkpoint": short(row.checkpoint),
        "task": row.task,
        "episodes": str(row.episodes),
        "successes": str(row.successes),
        "unmarked": _number(row.unmarked or None),
        "discarded": _number(row.discarded or None),
        "rate": _number(row.success_rate, "{:.0%}"),
        "95% interval": "{:.0%} to {:.0%}".format(*row.interval) if row.interval else "",
        "score": _number(row.mean_score, "{:.2f}"),
        "time to success": _number(row.time_to_success_s, "{:.1f} s"),
        **_troubles(row),
    }


def _episode_cells(episode: EpisodeRow) -> dict[str, str]:
    return {
        "started": f"{episode.started:%Y-%m-%d %H:%M:%S}",
        "robot": episode.robot,
        "episode": str(episode.episode),
        "block": _number(episode.block),
        "policy": episode.policy,
        "checkpoint": short(episode.checkpoint),
        "task": episode.task,
        "outcome": episode.outcome,
        "score": _number(episode.score, "{:.2f}"),
        "time": f"{episode.duration_s:.1f} s",
        **_troubles(episode),
        "note": episode.note,
    }


def _troubles(row: Row | EpisodeRow) -> dict[str, str]:
    return {"takeovers": str(row.takeovers), "faults": str(row.faults), "starved ticks": str(row.starved_ticks)}


def _number(number: float | None, form: str = "{}") -> str:
    return "" if number is None else form.format(number)


def _markdown(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)


def _spreadsheet(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = "\n".join(printable(line, len(line)) for line in value.split("\n"))
    return f"'{text}" if _NOT_TEXT.fullmatch(value) else text
