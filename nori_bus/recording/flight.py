"""The robot's last minute, kept in memory and saved when something goes wrong. It needs no node.

It keeps what the robot has already encoded for the bus. A thread of its own writes, so a slow disk holds up nothing.
"""

import logging
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from nori_bus.errors import BusError, printable
from nori_bus.process.yielding import Yielder
from nori_bus.recording.reader import rough_bytes
from nori_bus.recording.ticks import TickMessages
from nori_bus.recording.writer import RecordingWriter
from nori_bus.robot.control.tick import Tick
from nori_bus.wire.messages import Message

log = logging.getLogger(__name__)

KEPT_S = 60.0
MAX_KEPT_BYTES = 2**29
_MAX_UNWRITTEN_SAVES = 4


class FlightRecorder:
    """It is given each of the robot's ticks. It saves at each tick that has `save` set."""

    def __init__(self, folder: Path, robot: str, run: str = "flight") -> None:
        self.paths: list[Path] = []
        self._folder, self._robot = _writable(folder), robot
        self._messages = TickMessages(robot, run)
        self._kept: deque[Message] = deque()
        self._kept_bytes = 0
        self._room_for_saves = threading.Semaphore(_MAX_UNWRITTEN_SAVES)
        self._writer = ThreadPoolExecutor(1, "nori-bus-flight-writer")
        self._asked = 0  # saves, and the close: only the newest save has time to give way to the tick

    def __call__(self, tick: Tick) -> None:
        for message in self._messages.of(tick):
            self._kept.append(message)
            self._kept_bytes += rough_bytes(message)
        oldest_s = tick.now_s + self._messages.unix_offset_s - KEPT_S
        while self._kept and (self._kept[0].captured_s < oldest_s or self._kept_bytes > MAX_KEPT_BYTES):
            self._kept_bytes -= rough_bytes(self._kept.popleft())
        if tick.save and self._room_for_saves.acquire(blocking=False):
            self._asked += 1
            self._writer.submit(self._save, list(self._kept), tick.save, self._asked)
        elif tick.save:
            log.warning("this flight record is not saved: the disk is still writing earlier ones")

    def close(self) -> None:
        """Waits for the saves that were asked for."""
        self._asked += 1
        self._writer.shutdown()

    def _save(self, messages: Sequence[Message], reason: str, asked: int) -> None:
        stem = f"{self._robot}-{time.strftime('%Y%m%d-%H%M%S')}"
        paths = (self._folder / f"{stem}{f'_{number}' if number > 1 else ''}.mcap" for number in count(1))
        try:
            path = next(path for path in paths if not path.exists())
            with RecordingWriter(path, notes={"saved for": printable(reason)}) as writer:
                yielder = Yielder()
                for message in messages:
                    writer.write(message)
                    if asked == self._asked:
                        yielder.give_way()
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
