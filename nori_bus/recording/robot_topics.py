"""What `nori-bus robot` says of itself on the topics `motion`, `events`, `episodes` and `chunks`, as it is read back.

The first release wrote few of these fields, so the rest are optional. Unknown ones are ignored.
"""

from typing import Annotated, TypeVar

import msgspec

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

ReportT = TypeVar("ReportT")


class MotionReport(msgspec.Struct):
    motion: str
    episode: int
    by: str | None = None
    starved: bool | None = None
    rate_hz: _Amount | None = None
    robot_type: str | None = None
    units: str | None = None
    action_kinds: dict[str, str] | None = None
    rotations: dict[str, str] | None = None


class EventReport(msgspec.Struct):
    kind: str
    text: str = ""
    session: str = ""


class ChunkReport(msgspec.Struct):
    task: str | None = None
    policy: str | None = None
    checkpoint: str | None = None
    latency_ms: _Amount | None = None


class EpisodeReport(msgspec.Struct):
    episode: int
    success: bool | None = None
    duration_s: _Amount | None = None
    score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    note: str | None = None
    discarded: bool = False
    task: str | None = None
    policy: str | None = None
    checkpoint: str | None = None
    takeovers: _Count | None = None
    faults: _Count | None = None
    starved_ticks: _Count | None = None
    run: str | None = None
    block: int | None = None
    compared: tuple[str, ...] | None = None
    seed: int | None = None


def parse(data: object, kind: type[ReportT]) -> ReportT | None:
    """None for data of another shape: any program may publish on a topic of the same name."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError:
        return None
