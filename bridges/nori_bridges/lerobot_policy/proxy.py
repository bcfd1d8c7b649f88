"""Chunks from a node for LeRobot's loops, a row at a time or whole, under the robot's orders.

While a stop stands, a robot is given one frozen row. With no robot, as in `lerobot-eval`, the call waits,
and so does the simulator. In a program of the user's own it waits too, but what the robot does is not known.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from nori_bridges.lerobot_policy.receipts import Receipts
from nori_bridges.lerobot_policy.rollout import Rollout
from nori_bus import BusError, Chunk, Client, Continuation, Latch, Meta, printable
from nori_bus.sdk import Floats, Pixels

log = logging.getLogger(__name__)

_LEROBOT_DEFAULT_HZ = 30.0
_MAX_CALLS_TOGETHER = 32
_MAX_SHARED_WAIT_S = 3600.0


@dataclass(frozen=True)
class Sensed:
    images: Callable[[], Mapping[str, Pixels]]  # converted on demand: most ticks need none
    state: Floats
    task: str
    seed: int
    depths: Callable[[], Mapping[str, Any]] = dict


class Proxy:
    def __init__(
        self,
        bus: Client,
        latch: Latch,
        meta: Meta,
        rollout: Rollout | None,
        *,
        rows_per_chunk: int,
        is_raw: bool,
        timeout_s: float,
        has_no_motors: bool = False,
    ) -> None:
        self.receipts = Receipts(latch)
        self._has_no_motors = has_no_motors
        self._bus, self._latch, self._meta, self._rollout = bus, latch, meta, rollout
        self._rows_per_chunk, self._is_raw, self._timeout_s = rows_per_chunk, is_raw, timeout_s
        self._row_s = 1 / (meta.chunk_hz or _LEROBOT_DEFAULT_HZ)
        self._stride = max(1, round(meta.chunk_hz / meta.history_hz)) if meta.chunk_hz and meta.history_hz else 1
        self._history: deque[Sequence[Sensed]] = deque(maxlen=(meta.history - 1) * self._stride + 1)
        self._queue: deque[Floats] = deque()  # a row for each environment
        self._chunk: Chunk | None = None  # the last one asked for whole
        self._given = np.zeros((0, meta.dof), np.float32)  # what LeRobot got for it
        self._lead = 0  # rows at rest that `_given` has before the chunk's own
        self._target: Floats | None = None  # where the robot was last sent, as far as is known
        self._is_holding = False
        self._begun: set[int] = set()  # sessions that have been reset for this episode
        self._node = bus.description and bus.description.node
        self._is_between_episodes = True
        self._old_task = self._queued_task = latch.task

    @property
    def queued_rows(self) -> int:
        return len(self._queue)

    def drop_queue(self) -> None:
        self._queue.clear()
        self._chunk = None

    def reset(self) -> None:
        self.drop_queue()
        self._history.clear()
        self._target = None
        self._begun.clear()
        self._is_between_episodes = True

    def next_rows(self, batch: Sequence[Sensed]) -> Floats:
        """The action for now, for each environment. It waits for the node when the last chunk is used up."""
        self._history.append(batch)
        if self._latch.stop or self._latch.task != self._queued_task:
            self._queue.clear()
        if not self._queue:
            self._refill(batch)
        if not self._queue:
            return np.stack([self._hold(batch[0])])
        rows = self._queue.popleft()
        self._target = rows[0].copy()
        return rows

    def next_chunk(self, sensed: Sensed, queued: Floats | None, delay: int) -> Floats:
        """The rows that replace LeRobot's queue, which begins with `queued` and plays on in the meantime."""
        started_s, was_holding = time.monotonic(), self._is_holding
        played = None if queued is None else _find(queued, self._given)
        continuation = self._continuation(played, delay)
        self._queued_task = self._latch.task
        self._chunk = next(iter(self._ask([[sensed]], continuation)), None)
        if self._chunk or was_holding:  # LeRobot asks again at once, and has a new observation only once a row
            time.sleep(max(0.0, started_s + self._row_s - time.monotonic()))
        passed = int((time.monotonic() - started_s) / self._row_s)
        if self._chunk:
            # LeRobot skips the rows whose time has passed, but a robot at rest must begin with the first.
            self._lead = passed if was_holding else 0
            rows = np.concatenate([self._given[-1:]] * self._lead + [self._rows(self._chunk)])
        else:
            if queued is not None and not was_holding:
                ahead = queued if played is None else self._given[played:]
                self._target = ahead[min(passed, len(ahead) - 1)]
            rows = np.stack([self._hold(sensed)])
        self._given = self._to_length(rows, sensed)
        return self._given

    def _continuation(self, played: int | None, delay: int) -> Continuation | None:
        if self._chunk and self._meta.supports_rtc and played is not None and self._latch.task == self._queued_task:
            return self._chunk.continuation(max(0, played - self._lead), delay)
        return None

    def _to_length(self, rows: Floats, sensed: Sensed) -> Floats:
        """LeRobot takes chunks of one length only."""
        length = self._rollout.max_rows if self._rollout else self._meta.horizon
        rest = self._rollout.still(rows[-1], sensed.state) if self._rollout else rows[-1]
        return np.concatenate([rows[:length], np.tile(rest, (max(0, length - len(rows)), 1))])

    def _refill(self, batch: Sequence[Sensed]) -> None:
        self._queued_task = self._latch.task
        steps = list(self._history)[-1 :: -self._stride][::-1]
        chunks = self._ask([[step[at] for step in steps] for at in range(len(batch))])
        played = [self._rows(chunk)[: self._rows_per_chunk] for chunk in chunks]
        self._queue.extend(np.stack(rows) for rows in zip(*played, strict=False))

    def _ask(self, histories: Sequence[Sequence[Sensed]], continuation: Continuation | None = None) -> list[Chunk]:
        """A chunk for each environment, from its observations up to now. None if a robot is stopped."""
        chunks: dict[int, Chunk] = {}
        while True:
            if not self._latch.stop:
                self.receipts.note_offered({})
                wanted = {at: steps for at, steps in enumerate(histories) if at not in chunks}
                chunks |= self._act_together(wanted, continuation)
            stop = self._latch.stop
            self._note_holding(stop is not None or len(chunks) < len(histories))
            if not self._is_holding:
                return [chunks[at] for at in range(len(histories))]
            if self._rollout:
                return []
            if self._has_no_motors:
                self._latch.confirm(stop)
            time.sleep(self._row_s)

    def _act_together(
        self, histories: Mapping[int, Sequence[Sensed]], continuation: Continuation | None
    ) -> dict[int, Chunk]:
        """Calls that wait at the node together share a batch. Those that a stop refused are left out."""
        for session in sorted(histories.keys() - self._begun):  # the node may remember the last episode, or run
            self._bus.reset(str(session), self._timeout_s)
            self._begun.add(session)
        # A node that cannot batch answers them one after another.
        timeout_s = min(self._timeout_s * min(len(histories), _MAX_CALLS_TOGETHER), _MAX_SHARED_WAIT_S)
        calls = [self._call(session, steps, continuation, timeout_s) for session, steps in histories.items()]
        with ThreadPoolExecutor(_MAX_CALLS_TOGETHER, "nori-bus-environment") as threads:
            chunks = list(threads.map(self._checked, calls) if len(calls) > 1 else map(self._checked, calls))
        self._is_between_episodes &= not any(chunks)
        return {session: chunk for session, chunk in zip(histories, chunks, strict=True) if chunk}

    def _call(
        self, session: int, steps: Sequence[Sensed], continuation: Continuation | None, timeout_s: float
    ) -> Callable[[], Chunk]:
        *past, now = steps
        return partial(
            self._bus.act,
            self._instruction(now),
            images=now.images(),
            state=self._state(now),
            depths=self._depths(now),
            past=[(step.images(), self._state(step), self._depths(step)) for step in past],
            encoding="raw" if self._is_raw else "jpeg",
            seed=now.seed,
            continuation=continuation,
            session=str(session),
            timeout_s=timeout_s,
        )

    def _checked(self, call: Callable[[], Chunk]) -> Chunk | None:
        try:
            chunk = call()
        except BusError as error:
            if error.code == "stopped":
                return None
            raise
        is_same_node = (description := self._bus.description) and description.node == self._node
        if self._is_between_episodes and is_same_node:  # an admin may have swapped it; a restart proves no such thing
            self._meta = replace(self._meta, checkpoint=chunk.meta.checkpoint)
        for field in ("checkpoint", "joints", "chunk_hz", "action_kinds", "rotations", "units", "horizon", "history"):
            if (now := getattr(chunk.meta, field)) != (before := getattr(self._meta, field)):
                raise BusError("bad_output", f"the node's {field} changed in mid-run, from {before} to {now}")
        return chunk

    def _instruction(self, sensed: Sensed) -> str:
        """`nori-bus task` overrules LeRobot's task, unless it is left over from before this run."""
        task = self._latch.task
        return task.text if task and (task != self._old_task or not sensed.task) else sensed.task

    def _state(self, sensed: Sensed) -> dict[str, float] | Floats:
        return self._rollout.named(sensed.state) if self._rollout else sensed.state

    def _depths(self, sensed: Sensed) -> Mapping[str, Any] | None:
        return sensed.depths() if self._meta.depths else None

    def _rows(self, chunk: Chunk) -> Floats:
        return self._rollout.in_robot_order(chunk.actions) if self._rollout else chunk.actions

    def _hold(self, sensed: Sensed) -> Floats:
        assert self._rollout, "with no robot, a stop is waited out"
        self._target = self._rollout.still(self._target, sensed.state)
        self.receipts.note_offered(self._rollout.as_action(self._target))
        return self._target

    def _note_holding(self, is_holding: bool) -> None:
        if is_holding and not self._is_holding:
            log.warning("%s is stopped, and holds until `nori-bus resume`", printable(self._bus.robot))
        elif self._is_holding and not is_holding:
            log.warning("%s is resumed", printable(self._bus.robot))
        self._is_holding = is_holding


def _find(queued: Floats, rows: Floats) -> int | None:
    """LeRobot passes the head of its queue, padded with its last row, and not how far into `rows` it has come."""
    starts = range(len(rows))
    return next((at for at in starts if np.array_equal(rows[at : at + len(queued)], queued[: len(rows) - at])), None)
