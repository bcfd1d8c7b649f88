"""One new chunk beside the recorded one: its error, and the seam with the chunk before it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nori_bus.errors import BusError, listing
from nori_bus.replay.policies import columns
from nori_bus.replay.sources import Case
from nori_bus.wire.actions import ActionSpace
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
    space: ActionSpace
    state: dict[str, float]  # by short names

    @property
    def error(self) -> Values:
        return self.space.distance(self.chunk.actions[: len(self.expected)], self.expected)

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
    space = previous.space if previous else _space(chunk.meta, case.meta)
    recorded_hz, new_hz = case.meta.chunk_hz, chunk.meta.chunk_hz
    if recorded_hz and new_hz and recorded_hz != new_hz:
        expected = _resampled(space, expected, recorded_hz / new_hz, len(chunk.actions))
    names = (call.state and call.state.names) or chunk.meta.state_names
    state = dict(zip(map(short_joint_name, names), call.state.values.tolist() if call.state else (), strict=False))
    seam = _seam(space, case, call, chunk, previous)
    return Comparison(number, case, chunk, expected[: len(chunk.actions)], seam, space, state)


def joint_names(meta: Meta, recorded: Meta) -> list[str]:
    names = meta.joints or (recorded.joints if recorded.dof == meta.dof else ())
    return [short_joint_name(name) for name in names] or [str(column) for column in range(meta.dof)]


def _space(meta: Meta, recorded: Meta) -> ActionSpace:
    """What only one of the two declares is taken to hold for both."""
    new, old = ActionSpace.of(meta), ActionSpace.of(recorded).select(columns(recorded, meta))
    pairs = list(zip(new.names, new.declared, old.declared, strict=True))
    if changed := [name for name, now, before in pairs if now and before and now != before]:
        raise BusError("bad_setting", f"{listing(changed)} cannot be compared: the recording has other action_kinds")
    kinds = {name: now or before for name, now, before in pairs if now or before}
    return ActionSpace(new.names, kinds, {new.name(one): one.form_name for one in new.rotations or old.rotations})


def _resampled(space: ActionSpace, actions: Floats, stride: float, most_rows: int) -> Floats:
    """A new row for every `stride` old ones. Positions are interpolated, and deltas summed."""
    path = np.vstack([space.zero, space.added_up(space.zero, actions.astype(np.float64))])
    last = len(actions) - (stride if space.is_delta.all() else max(1.0, stride) if space.is_delta.any() else 1.0)
    rows = [
        np.where(
            space.is_delta, space.as_deltas(space.at(path, at), space.at(path, at + stride)), space.at(actions, at)
        )
        for at in np.arange(most_rows) * stride
        if at <= max(last, 0)
    ]
    return np.array(rows, np.float32)


def _seam(space: ActionSpace, case: Case, call: Call, chunk: Chunk, previous: Comparison | None) -> Values | None:
    """The jump in the target at the moment that the new chunk takes over."""
    if call.continuation and chunk.guidance and chunk.guidance.applied:  # it follows the recorded motion
        row = min(call.continuation.delay, len(call.continuation.actions) - 1)
        return space.distance(space.at(chunk.actions, row), space.at(call.continuation.actions, row))
    if previous is None or not previous.rate_hz or previous.case.call.instruction != call.instruction:
        return None
    old_row = (case.time_s - previous.observed_s) * previous.rate_hz
    has_run_out = old_row > len(previous.chunk.actions)  # from standstill, a chunk is played from its first row
    if has_run_out and not case.waits_for_chunks:
        return None
    new_row = 0 if has_run_out else case.latency_s * previous.rate_hz
    return space.distance(space.at(chunk.actions, new_row), space.at(previous.chunk.actions, old_row))
