"""A robot's ticks as the messages of a recording. The flight recorder and `robot --record` store the same ones."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nori_bus.client.inputs import to_state
from nori_bus.errors import BusError
from nori_bus.robot.control.tick import Arrival, PlannedCall, Tick
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Message
from nori_bus.wire.topics import camera_topic, depth_topic

_BELIEVABLE_AGE_S = 60.0

_Item = tuple[str, float, dict[str, Any]]  # a topic, its capture time, and its content


class TickMessages:
    """It is given every tick, in order. Each message has the run's id as its sender, and is stamped in Unix time."""

    def __init__(self, robot: str, run: str) -> None:
        self.unix_offset_s = time.time() - time.monotonic()  # fixed, so that setting the clock tears nothing
        self._robot, self._run = robot, run
        self._seq: Counter[str] = Counter()
        self._calls: dict[str, PlannedCall] = {}  # the last of each session, which is the one that a chunk answers
        self._sensed_s: float | None = None

    def of(self, tick: Tick) -> list[Message]:
        messages = []
        for items in (self._marks(tick), self._sensed(tick), self._done(tick)):
            with suppress(BusError):  # a reading that the bus refuses too: that is the fault to be recorded
                for topic, captured_s, content in items:
                    messages.append(self.message(topic, captured_s, **content))
        self._calls |= {call.session: call for call in tick.calls}
        return messages

    def message(self, topic: str, captured_s: float, **content: Any) -> Message:
        self._seq[topic] += 1
        unix_s = captured_s + self.unix_offset_s
        return Message(topic=topic, sender=self._run, seq=self._seq[topic], captured_s=unix_s, **content)

    def _marks(self, tick: Tick) -> Iterator[_Item]:
        yield from ((f"{self._robot}/episodes", mark.at_s, {"data": mark.data}) for mark in tick.marks)

    def _sensed(self, tick: Tick) -> Iterator[_Item]:
        if tick.sensed_s == self._sensed_s:  # the driver gave no new reading
            return
        self._sensed_s = tick.sensed_s
        yield f"{self._robot}/state", tick.state_captured_s, {"state": to_state(tick.reading.state)}
        for camera, image in tick.reading.images.items():
            yield camera_topic(self._robot, camera), _captured_s(tick, camera), {"image": Image.of(image)}
        for camera, depth in tick.reading.depths.items():
            yield depth_topic(self._robot, camera), _captured_s(tick, camera), {"depth": Depth.of(depth)}

    def _done(self, tick: Tick) -> Iterator[_Item]:
        doings: list[tuple[str, object]] = [("chunks", self._chunk(arrival, tick)) for arrival in tick.arrivals]
        for session, played in tick.played.items():
            arm = f"/{session}" if session else ""
            doings += [(f"actions/model{arm}", played.model), (f"actions/calibrated{arm}", played.calibrated)]
        if tick.sent:
            doings += [("actions", tick.sent), ("motion", tick.status)]
        doings += [("events", vars(event)) for event in tick.events]
        yield from ((f"{self._robot}/{topic}", tick.now_s, {"data": data}) for topic, data in doings)

    def _chunk(self, arrival: Arrival, tick: Tick) -> dict[str, Any]:
        chunk, call = arrival.chunk, self._calls.get(arrival.session)
        return {
            "session": arrival.session,
            "task": call.task if call else "",
            "policy": chunk.policy,
            "checkpoint": chunk.meta.checkpoint,
            "latency_ms": (tick.now_s - call.asked_s) * 1e3 if call else None,
            "seed": chunk.seed,
            "verdict": str(arrival.verdict),
            "model_joints": list(chunk.meta.joints),
            "model": chunk.actions,
            "joints": list(arrival.joints),
            "calibrated": arrival.calibrated,
            "guarded": arrival.verdict.actions,
        }


def _captured_s(tick: Tick, camera: str) -> float:
    captured_s = tick.reading.captured_s.get(camera, tick.sensed_s)
    return captured_s if abs(captured_s - tick.sensed_s) < _BELIEVABLE_AGE_S else tick.sensed_s
