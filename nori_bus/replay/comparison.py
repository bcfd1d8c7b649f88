"""One new chunk beside the recorded one: its error, and the seam with the chunk before it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nori_bus.replay.policies import columns
from nori_bus.replay.sources import Case
from nori_bus.wire.arrays import Floats
from nori_bus.wire.matching import short_joint_name
from nori_bus.wire.messages import Call, Chunk
from nori_bus.wire.meta import Meta

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Comparison:
    """Columns are the policy's joints."""

    number: int  # from 1
    case: Case
    chunk: Chunk
    expected: Floats  # at the times of the new chunk's rows, as far as both reach
    seam: Values | None  # None for the first chunk of a motion

    @property
    def error(self) -> Values:
        return np.abs(self.chunk.actions[: len(self.expected)].astype(np.float64) - self.expected)

    @property
    def rounding_causes(self) -> list[str]:
        """Why one checkpoint may give two results for one call."""
        old, new = self.case.meta, self.chunk.meta
        if old.checkpoint != new.checkpoint:
            return []
        causes = []
        sizes = (self.case.batch_size, self.chunk.timing.batch_size)
        if max(sizes) > 1 and not self.case.call.options.get("exact"):
            remedy = "--set max_batch=1 on the node gives exact repeats"
            causes.append(f"it was recorded in a batch of {sizes[0]} and replayed in one of {sizes[1]} ({remedy})")
        if old.runtime.get("graphs") != new.runtime.get("graphs"):
            causes.append(f"graphs were {old.runtime.get('graphs', 'off')} and are {new.runtime.get('graphs', 'off')}")
        return causes

    @property
    def rate_hz(self) -> float | None:
        return self.chunk.meta.chunk_hz or self.case.meta.chunk_hz

    @property
    def observed_s(self) -> float:
        return self.case.time_s - self.case.latency_s


def compare(number: int, case: Case, call: Call, chunk: Chunk, previous: Comparison | None) -> Comparison:
    expected = case.expected[:, columns(case.meta, chunk.meta)]
    recorded_hz, new_hz = case.meta.chunk_hz, chunk.meta.chunk_hz
    if recorded_hz and new_hz and recorded_hz != new_hz:
        rows = np.arange(len(chunk.actions)) * recorded_hz / new_hz
        expected = np.array([_at(expected, row) for row in rows if row <= len(expected) - 1], np.float32)
    return Comparison(number, case, chunk, expected[: len(chunk.actions)], _seam(case, call, chunk, previous))


def joint_names(meta: Meta, recorded: Meta) -> list[str]:
    names = meta.joints or (recorded.joints if recorded.dof == meta.dof else ())
    return [short_joint_name(name) for name in names] or [str(column) for column in range(meta.dof)]


def _seam(case: Case, call: Call, chunk: Chunk, previous: Comparison | None) -> Values | None:
    """The jump in the target at the moment that the new chunk takes over."""
    if call.continuation and chunk.guidance and chunk.guidance.applied:  # it follows the recorded motion
        row = min(call.continuation.delay, len(call.continuation.actions) - 1)
        return np.abs(_at(chunk.actions, row) - _at(call.continuation.actions, row))
    if previous is None or not previous.rate_hz or previous.case.call.instruction != call.instruction:
        return None
    old_row = (case.time_s - previous.observed_s) * previous.rate_hz
    has_run_out = old_row > len(previous.chunk.actions)  # from standstill, a chunk is played from its first row
    if has_run_out and not case.waits_for_chunks:
        return None
    new_row = 0 if has_run_out else case.latency_s * previous.rate_hz
    return np.abs(_at(chunk.actions, new_row) - _at(previous.chunk.actions, old_row))


def _at(actions: Floats, row: float) -> Values:
    return np.array([np.interp(row, np.arange(len(actions)), column) for column in actions.T])
