"""Each row's success rate with its interval, and each blind comparison's difference with its own."""

import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from nori_bus.errors import BusError, needs_extra, printable
from nori_bus.evaluation.formats import short
from nori_bus.evaluation.results import Results

with needs_extra("plot"):
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

_MAX_BARS = 200
_LABEL_CHARS = 44


class _Bar(NamedTuple):
    labels: Sequence[str]
    value: float | None
    interval: tuple[float, float] | None
    remark: str


def draw(results: Results, file_format: str) -> bytes:
    rates = [
        _Bar(
            [f"{row.policy} {short(row.checkpoint)}".strip(), row.task],
            row.success_rate,
            row.interval,
            f"{row.successes} of {row.successes + row.failures}" + f"\n{row.unmarked} unmarked" * bool(row.unmarked),
        )
        for row in results.rows
    ]
    differences = [
        _Bar([" minus ".join(one.policies), f"{one.blocks} blocks"], one.difference, one.interval, one.verdict)
        for one in results.comparisons
    ]
    if not 0 < len(rates) <= _MAX_BARS:
        raise BusError("bad_input", f"a plot takes 1 to {_MAX_BARS} rows, and these files give {len(rates)}")
    heights = [len(bars) + 0.5 for bars in (rates, differences) if bars]
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(9, 0.5 * sum(heights) + 0.7 * len(heights)), layout="constrained")
        panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _panel(panels[0], rates, "Success rate, with the Wilson 95% interval", 0)
        if differences:
            _panel(panels[1], differences, "Difference in a blind comparison, with its 95% confidence sequence", -1)
            panels[1].axvline(0, color="#5d6675", linewidth=1)
        figure.savefig(out := io.BytesIO(), format=file_format, dpi=130)
    return out.getvalue()


def _panel(axes: Axes, bars: Sequence[_Bar], title: str, lowest: float) -> None:
    for at, bar in enumerate(bars):
        if bar.value is not None and bar.interval:
            axes.plot(bar.interval, (at, at), color="#9cc0e6", linewidth=7, solid_capstyle="butt")
            axes.plot(bar.value, at, "o", color="#1b5fa6")
    axes.set(xlim=(lowest - 0.02, 1.02), ylim=(len(bars) - 0.4, -0.6))
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_yticks(range(len(bars)), ["\n".join(map(_label, filter(None, bar.labels))) for bar in bars])
    axes.secondary_yaxis("right").set_ticks(range(len(bars)), [_label(bar.remark) for bar in bars])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", color="#e3e6eb")


def _label(text: str) -> str:
    return "\n".join(printable(line, _LABEL_CHARS) for line in text.split("\n")[:2])
