"""The `rtc` field. A laptop sends only its place in the last chunk, so the bridge keeps that chunk."""

import threading
from collections import OrderedDict
from typing import Any

import pydantic

from nori_bus import Chunk, Continuation, Meta

MAX_SESSIONS = 256
_FADE_ROWS = 4
_NO_CURSOR = "rtc needs a session, and whole numbers for consumed and delay"


class Cursor(pydantic.BaseModel, coerce_numbers_to_str=True):
    session: str
    consumed: int = 0
    delay: int = 0


def read_cursor(fields: dict[str, Any] | None) -> Cursor | None:
    """The contract takes any object. One that is no cursor gets an unguided chunk, and `report` says so."""
    try:
        return Cursor.model_validate(fields)
    except pydantic.ValidationError:
        return None


class LastChunks:
    """The session that has been idle longest goes first."""

    def __init__(self) -> None:
        self._chunks: OrderedDict[str, Chunk] = OrderedDict()
        self._lock = threading.Lock()

    def continuation(self, session: str, cursor: Cursor, meta: Meta) -> Continuation | None:
        last = self._chunks.get(session)
        if last is None or _why_skipped(cursor, meta) or cursor.consumed >= len(last.actions):
            return None
        return last.continuation(cursor.consumed, cursor.delay)

    def note(self, session: str, cursor: Cursor, chunk: Chunk) -> None:
        """The laptop plays `chunk` next, so the older one goes even if this one is not kept."""
        with self._lock:
            self._chunks.pop(session, None)
            if not _why_skipped(cursor, chunk.meta):
                self._chunks[session] = chunk
            if len(self._chunks) > MAX_SESSIONS:
                self._chunks.popitem(last=False)


def report(cursor: Cursor | None, chunk: Chunk) -> dict[str, Any]:
    """The reply's `rtc`."""
    guidance = chunk.guidance
    if (reason := _why_skipped(cursor, chunk.meta)) or not cursor:
        return {"skipped": reason}
    if guidance and not guidance.applied:
        return {"skipped": guidance.reason}
    planned_rows = min(cursor.delay + _FADE_ROWS, chunk.meta.horizon - cursor.delay)
    return {
        "guided_steps": guidance.guided_steps if guidance else 0,
        "execution_horizon": guidance.execution_horizon if guidance else planned_rows,
        "delay": cursor.delay,
        "consumed": cursor.consumed,
        "had_target": guidance is not None,
    }


def _why_skipped(cursor: Cursor | None, meta: Meta) -> str | None:
    if not meta.supports_rtc:
        return f"unsupported for policy kind {meta.kind}"
    if cursor is None:
        return _NO_CURSOR
    if not 0 <= 2 * cursor.delay <= meta.horizon:
        return f"delay must be from 0 to half the horizon of {meta.horizon} rows"
    return "consumed cannot be negative" if cursor.consumed < 0 else None
