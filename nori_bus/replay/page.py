"""A check as one HTML file that needs no network and runs no script. It stays small however long the run."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import PIL.Image

from nori_bus.errors import BusError
from nori_bus.replay.charts import Line, chart, text
from nori_bus.replay.comparison import Comparison, Values
from nori_bus.replay.gates import Finding
from nori_bus.replay.report import Report
from nori_bus.wire.arrays import Floats
from nori_bus.wire.images import Image
from nori_bus.wire.matching import name_by_position

_MAX_TRACES = 128
_MAX_CARDS = 8
_THUMBNAIL_PX = 320
_WIDE, _SMALL = (1040, 150), (330, 130)

ItemT = TypeVar("ItemT")


class _Trace(NamedTuple):
    number: int
    x: Values  # each row's time
    expected: Floats
    actions: Floats
    recorded_ms: float | None
    replayed_ms: float


class _Spread(Generic[ItemT]):
    """At most `limit` of a stream's items, evenly spaced."""

    def __init__(self, limit: int) -> None:
        self.items: list[ItemT] = []
        self.stride = 1
        self._limit = limit
        self._seen = 0

    def offer(self, make: Callable[[], ItemT]) -> None:
        if self._seen % self.stride == 0:
            self.items.append(make())
        if len(self.items) > self._limit:
            self.items, self.stride = self.items[::2], self.stride * 2
        self._seen += 1


class Page:
    """Give `add` to the check, then `render` its report."""

    def __init__(self) -> None:
        self._traces: _Spread[_Trace] = _Spread(_MAX_TRACES)
        self._cards: _Spread[Comparison] = _Spread(_MAX_CARDS)
        self._first_breaches: dict[str, Comparison] = {}  # by gate
        self._worst: Comparison | None = None

    def add(self, compared: Comparison, findings: Sequence[Finding]) -> None:
        self._traces.offer(lambda: _trace(compared))
        self._cards.offer(lambda: compared)
        for finding in findings:
            self._first_breaches.setdefault(finding.gate, compared)
        if compared.error.max() > (self._worst.error.max() if self._worst else 0):
            self._worst = compared

    def render(self, report: Report) -> str:
        template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
        stride = self._traces.stride
        return template.substitute(
            source=text(report.source),
            outcome="failed" if not report.passed else "passed" if report.gated else "measured",
            verdict=text(report.verdict),
            findings=_items(map(str, report.findings)),
            remarks=_items(report.remarks),
            tables=_table(report.joint_rows()) + _table(report.latency_rows()),
            shown="Every chunk is drawn" if stride == 1 else f"One chunk in {stride} is drawn",
            joints=self._joint_charts(report),
            latency=self._latency_chart(),
            acts=self._act_cards(report),
        )

    def _joint_charts(self, report: Report) -> str:
        if not (traces := self._traces.items):
            return ""
        unit = " s" if self._cards.items[0].rate_hz else ""
        return "".join(chart(name, _lines(traces, at), unit, *_WIDE) for at, name in enumerate(report.joints))

    def _latency_chart(self) -> str:
        timed = {
            "recorded": [(t.number, t.recorded_ms) for t in self._traces.items if t.recorded_ms is not None],
            "new": [(t.number, t.replayed_ms) for t in self._traces.items],
        }
        lines = [Line(style, *np.transpose(points)) for style, points in timed.items() if points]
        return chart("compute in ms, by act", lines, "", *_WIDE) if lines else ""

    def _act_cards(self, report: Report) -> str:
        notable = [(compared, f"first over {gate}") for gate, compared in self._first_breaches.items()]
        notable += [(self._worst, "largest error")] if self._worst else []
        acts = {compared.number: compared for compared in (*(pair[0] for pair in notable), *self._cards.items)}
        return "".join(
            _card(compared, [label for other, label in notable if other is compared], list(report.joints))
            for compared in acts.values()
        )


def _trace(compared: Comparison) -> _Trace:
    actions, rate_hz = compared.chunk.actions, compared.rate_hz
    rows = np.arange(len(actions))
    x = compared.observed_s + rows / rate_hz if rate_hz else compared.number + rows / len(actions)
    replayed_ms = compared.chunk.timing.compute_ms
    return _Trace(compared.number, x, compared.expected, actions, compared.case.compute_ms, replayed_ms)


def _lines(traces: Sequence[_Trace], column: int) -> list[Line]:
    recorded = [Line("recorded", trace.x[: len(trace.expected)], trace.expected[:, column]) for trace in traces]
    return recorded + [Line("new", trace.x, trace.actions[:, column]) for trace in traces]


def _card(compared: Comparison, labels: Sequence[str], joints: Sequence[str]) -> str:
    call, chunk = compared.case.call, compared.chunk
    images = call.images if isinstance(call.images, dict) else name_by_position(call.images or [], chunk.meta.cameras)
    trace = _trace(compared)._replace(x=np.arange(len(chunk.actions), dtype=np.float64))
    facts = [
        compared.case.where,
        f"“{call.instruction}”" if call.instruction else "no instruction",
        f"seed {chunk.seed}",
        f"max error {compared.error.max():.3g}",
        *(["guided"] if chunk.guidance and chunk.guidance.applied else []),
        *(["state " + ", ".join(f"{value:.4g}" for value in call.state.values[:32])] if call.state else []),
        *chunk.warnings,
    ]
    return (
        f"<article><h3>Act {compared.number}{''.join(f' <mark>{text(label)}</mark>' for label in labels)}</h3>"
        f"<p>{' · '.join(map(text, facts))}</p><div class='tiles'>"
        + "".join(_frame(name, image) for name, image in images.items())
        + "".join(chart(f"{name}, by row", _lines([trace], at), "", *_SMALL) for at, name in enumerate(joints))
        + "</div></article>"
    )


def _frame(camera: str, image: Image) -> str:
    try:
        picture = PIL.Image.fromarray(image.to_rgb())
    except BusError as error:  # a camera that the policy did not need
        return f"<p>{text(camera)}: {text(error.message)}</p>"
    picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return (
        f"<figure><figcaption>{text(camera)}, {image.width}x{image.height}</figcaption>"
        f'<img alt="{text(camera)}" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"></figure>'
    )


def _items(texts: Iterable[str]) -> str:
    return "".join(f"<li>{text(item)}</li>" for item in texts)


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
