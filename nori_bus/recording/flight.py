"""The robot's last minute, kept in memory and saved when something goes wrong. It needs no node.

It keeps what the robot has already encoded for the bus. A thread of its own writes, so a slow disk holds up nothing.
"""

import logging
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from nori_bus.client.inputs import to_state
from nori_bus.errors import BusError, printable
from nori_bus.recording.reader import rough_bytes
from nori_bus.recording.writer import RecordingWriter
from nori_bus.robot.control.tick import Arrival, Tick
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Message
from nori_bus.wire.topics import camera_topic

log = logging.getLogger(__name__)

KEPT_S = 60.0
MAX_KEPT_BYTES = 2**29
_MAX_UNWRITTEN_SAVES = 4

_Item = tuple[str, float, dict[str, Any]]  # a topic, its capture time, and its content


class FlightRecorder:
    """It is given each of the robot's ticks. It saves at each tick that has `save` set."""

    def __init__(self, folder: Path, robot: str) -> None:
        self.paths: list[Path] = []
        self._folder, self._robot = _writable(folder), robot
        self._unix_offset_s = time.time() - time.monotonic()
        self._kept: deque[Message] = deque()
        self._kept_bytes = 0
        self._seq: Counter[str] = Counter()
        self._tasks: dict[str, str] = {}  # by session
        self._sensed_s: float | None = None
        self._room_for_saves = threading.Semaphore(_MAX_UNWRITTEN_SAVES)
        self._writer = ThreadPoolExecutor(1, "nori-bus-flight-writer")

    def __call__(self, tick: Tick) -> None:
        for items in (self._sensed(tick), self._done(tick)):
            with suppress(BusError):  # a reading that the bus refuses too: that is the fault to be saved
                for topic, captured_s, content in items:
                    self._keep(topic, captured_s, content)
        oldest_s = tick.now_s + self._unix_offset_s - KEPT_S
        while self._kept and (self._kept[0].captured_s < oldest_s or self._kept_bytes > MAX_KEPT_BYTES):
            self._kept_bytes -= rough_bytes(self._kept.popleft())
        if tick.save and self._room_for_saves.acquire(blocking=False):
            self._writer.submit(self._save, list(self._kept), tick.save)
        elif tick.save:
            log.warning("no flight record is saved for this: the disk is still busy with the last ones")

    def close(self) -> None:
        """Waits for the saves that were asked for."""
        self._writer.shutdown()

    def _done(self, tick: Tick) -> Iterator[_Item]:
        self._tasks |= {call.session: call.task for call in tick.calls}
        doings: list[tuple[str, object]] = [("chunks", self._chunk(arrival)) for arrival in tick.arrivals]
        for session, played in tick.played.items():
            arm = f"/{session}" if session else ""
            doings += [(f"actions/model{arm}", played.model), (f"actions/calibrated{arm}", played.calibrated)]
        if tick.sent:
            motion = {"motion": tick.motion, "episode": tick.episode, "units": tick.units}
            doings += [("actions", tick.sent), ("motion", motion)]
        doings += [("events", vars(event)) for event in tick.events]
        yield from ((f"{self._robot}/{topic}", tick.now_s, {"data": data}) for topic, data in doings)

    def _sensed(self, tick: Tick) -> Iterator[_Item]:
        if tick.sensed_s == self._sensed_s:  # the driver gave no new reading
            return
        self._sensed_s = tick.sensed_s
        yield f"{self._robot}/state", tick.state_captured_s, {"state": to_state(tick.reading.state)}
        for camera, image in tick.reading.images.items():
            captured_s = tick.reading.captured_s.get(camera, tick.sensed_s)
            captured_s = captured_s if abs(captured_s - tick.sensed_s) < KEPT_S else tick.sensed_s
            yield camera_topic(self._robot, camera), captured_s, {"image": Image.of(image)}

    def _chunk(self, arrival: Arrival) -> dict[str, Any]:
        chunk = arrival.chunk
        return {
            "session": arrival.session,
            "task": self._tasks.get(arrival.session, ""),
            "checkpoint": chunk.meta.checkpoint,
            "seed": chunk.seed,
            "verdict": str(arrival.verdict),
            "model_joints": list(chunk.meta.joints),
            "model": chunk.actions,
            "joints": list(arrival.joints),
            "calibrated": arrival.calibrated,
            "guarded": arrival.verdict.actions,
        }

    def _keep(self, topic: str, captured_s: float, content: dict[str, Any]) -> None:
        self._seq[topic] += 1
        unix_s = captured_s + self._unix_offset_s
        self._kept.append(Message(topic=topic, sender="flight", seq=self._seq[topic], captured_s=unix_s, **content))
        self._kept_bytes += rough_bytes(self._kept[-1])

    def _save(self, messages: Sequence[Message], reason: str) -> None:
        stem = f"{self._robot}-{time.strftime('%Y%m%d-%H%M%S')}"
        paths = (self._folder / f"{stem}{f'_{number}' if number > 1 else ''}.mcap" for number in count(1))
        try:
            path = next(path for path in paths if not path.exists())
            with RecordingWriter(path, notes={"saved for": printable(reason)}) as writer:
                for message in messages:
                    writer.write(message)
            self.paths.append(path)
            log.info("saved the flight record %s", printable(str(path)))
        except Exception as error:  # nobody waits on this thread, so it must speak for itself
            log.error("the flight record was not saved whole: %s", error)
        finally:
            self._room_for_saves.release()


def _writable(folder: Path) -> Path:
    """Found out before the robot moves, not at the fault."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BusError(
            "bad_setting", f"cannot keep flight records in {printable(str(folder))}: {error.strerror}"
        ) from None
    return folder
