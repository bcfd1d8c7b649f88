"""A shadow gets a copy of a live call after its answer has left, and only while that costs the live policy nothing.

A copy is skipped if the shadow is busy, or if live calls are waiting. Both may share a GPU, so live calls are timed
with and without the shadow at work. If it slows them, it runs only in pauses that are longer than it needs.
"""

import math
from collections import deque
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

from nori_bus.errors import BusError, listing
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.version import Version
from nori_bus.robot.config.binding import units_differ
from nori_bus.wire.actions import ActionSpace
from nori_bus.wire.matching import short_camera_name, short_joint_name
from nori_bus.wire.messages import Chunk, Inputs, State
from nori_bus.wire.meta import Meta
from nori_bus.wire.statistics import ShadowStatistics

_TIMEOUT_S = 60.0
_SAMPLES_KEPT, _FEWEST_SAMPLES = 9, 3
_SLOWER, _SLOWER_BY_S = 1.1, 0.001
_JUDGED_FOR_S = 60.0


class Cost:
    """Whether there is room for the shadow. It takes times, and has no clock."""

    def __init__(self) -> None:
        self._alone_s: deque[float] = deque(maxlen=_SAMPLES_KEPT)  # this and the next: live calls' durations
        self._beside_s: deque[float] = deque(maxlen=_SAMPLES_KEPT)
        self._pauses_s: deque[float] = deque(maxlen=_SAMPLES_KEPT)
        self._live_ended_s = self._shadow_ended_s = self._overlapped_s = -math.inf
        self._shadow_s = 0.0

    def note_live(self, started_s: float, now_s: float, *, is_shadow_busy: bool) -> None:
        self._pauses_s.append(started_s - self._live_ended_s)
        self._live_ended_s = now_s
        if is_shadow_busy or self._shadow_ended_s > started_s:
            self._beside_s.append(now_s - started_s)
            self._overlapped_s = now_s
        else:
            self._alone_s.append(now_s - started_s)
        if now_s - self._overlapped_s > _JUDGED_FOR_S:
            self._beside_s.clear()

    def note_shadow(self, started_s: float, now_s: float) -> None:
        self._shadow_s, self._shadow_ended_s = now_s - started_s, now_s

    @property
    def has_room(self) -> bool:
        if len(self._beside_s) < _FEWEST_SAMPLES or not self._alone_s:
            return True
        slows_it = median(self._beside_s) > median(self._alone_s) * _SLOWER + _SLOWER_BY_S
        return not slows_it or self._shadow_s < min(self._pauses_s)


class Comparison:
    """Of one version of a shadow with one of the live policy."""

    def __init__(self, live: Version, shadow: Version) -> None:
        self.live, self.shadow, self.cost = live, shadow, Cost()
        self.compared = self.skipped = 0
        self._sums: dict[str, float] = {}
        self._maxima: dict[str, float] = {}

    def copy_of(self, call: OpenCall, now_s: float) -> OpenCall | None:
        """Of a live call that has just been answered. None if it is skipped."""
        assert self.live.meta and call.started_s is not None
        is_busy = self.shadow.status == "ready" and not self.shadow.calls.is_idle
        self.cost.note_live(call.started_s, now_s, is_shadow_busy=is_busy)
        if is_busy or self.shadow.status != "ready" or self.live.calls.open or not self.cost.has_room:
            self.skipped += 1
            return None
        request, meta = call.request, self.live.meta
        seen = set(map(short_camera_name, meta.cameras + meta.depths))
        request = replace(
            request,
            timeout_s=_TIMEOUT_S,
            now_s=None,
            marks={},
            stream=False,
            continuation=None,
            cameras={name: name for name in self.shadow.settings.cameras if short_camera_name(name) in seen},
            state=_named(request.state, meta),
            past=[_with_names(step, meta) for step in request.past],
        )
        return OpenCall(call.peer, call.session, request, 0, now_s)

    def add(self, live: Chunk, shadow: Chunk) -> dict[str, Any]:
        """Returns this call's differences."""
        sizes = _differences(live, shadow)
        means = {joint: float(column.mean()) for joint, column in sizes.items()}
        maxima = {joint: float(column.max()) for joint, column in sizes.items()}
        self.compared += 1
        self._sums = {joint: self._sums.get(joint, 0.0) + mean for joint, mean in means.items()}
        self._maxima = {joint: max(self._maxima.get(joint, 0.0), most) for joint, most in maxima.items()}
        return {"mean_difference": means, "max_difference": maxima}

    def report(self) -> ShadowStatistics:
        means = {joint: total / self.compared for joint, total in self._sums.items()}
        return ShadowStatistics(
            compared=self.compared, skipped=self.skipped, mean_difference=means, max_difference=self._maxima
        )


def _named(state: State | None, meta: Meta) -> State | None:
    """The shadow may want the values in another order."""
    is_named = state and len(meta.state_names) == len(state.values)
    return State(values=state.values, names=meta.state_names) if state and is_named else state


def _with_names(step: Inputs, meta: Meta) -> Inputs:
    return replace(step, state=_named(step.state, meta))


def _differences(live: Chunk, shadow: Chunk) -> dict[str, Any]:
    """For each joint that both drive, at each of the live chunk's rows that the shadow's reaches."""
    ours, theirs = ActionSpace.of(live.meta), ActionSpace.of(shadow.meta)
    column_of = {short_joint_name(name): column for column, name in enumerate(theirs.names)}
    if not live.meta.joints or not shadow.meta.joints:
        column_of = dict(zip(map(short_joint_name, ours.names), range(shadow.meta.dof), strict=False))
        column_of = column_of if live.meta.dof == shadow.meta.dof else {}
    pairs = [(at, column_of[name]) for at, name in enumerate(map(short_joint_name, ours.names)) if name in column_of]
    if not pairs:
        raise _incomparable(f"it drives {listing(theirs.names)}, and the live policy {listing(ours.names)}")
    if units_differ(live.meta.units, shadow.meta.units):
        raise _incomparable(f"it works in {shadow.meta.units}, and the live policy in {live.meta.units}")
    if any(ours.kinds[at] != theirs.kinds[column] for at, column in pairs):
        raise _incomparable("its action_kinds are not the live policy's")
    step = (shadow.meta.chunk_hz / live.meta.chunk_hz) if shadow.meta.chunk_hz and live.meta.chunk_hz else 1.0
    rows = np.rint(np.arange(len(live.actions)) * step).astype(int)
    rows = rows[rows < len(shadow.actions)]
    live_columns, shadow_columns = map(list, zip(*pairs, strict=True))
    space = ours.select(live_columns)
    sizes = space.distance(live.actions[: len(rows), live_columns], shadow.actions[rows][:, shadow_columns])
    return dict(zip(space.names, sizes.T, strict=True))


def _incomparable(why: str) -> BusError:
    return BusError("bad_setting", f"the shadow cannot be compared: {why}")
