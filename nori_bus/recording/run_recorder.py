"""`robot --record`: a whole run into one file, with no node. A thread of its own writes, so no disk holds up the robot.

If the disk falls behind, frames are dropped first, and all else only much later. Drops are counted in the file.
"""

import logging
import threading
import time
from collections import Counter
from pathlib import Path

from nori_bus.errors import BusError, printable
from nori_bus.process.yielding import Yielder
from nori_bus.recording.format import DROPS_TOPIC
from nori_bus.recording.reader import rough_bytes
from nori_bus.recording.ticks import TickMessages
from nori_bus.recording.writer import RecordingWriter
from nori_bus.robot.control.tick import Tick
from nori_bus.wire.messages import Message

log = logging.getLogger(__name__)

MAX_WAITING_BYTES = 2**28  # frames may fill half of it
_FLUSH_EVERY_S = 0.25
_LONGEST_YIELDING_S = 0.25  # of one batch: a writer that falls behind must catch up


class RunRecorder:
    """It is given each of the robot's ticks. A file that cannot be written further does not stop the robot."""

    def __init__(self, path: Path, robot: str, run: str) -> None:
        self.problem: str | None = None  # why the file ends early
        self._path, self._writer = path, RecordingWriter(path, notes={"run": run})
        self._messages = TickMessages(robot, run)
        self._lock = threading.Lock()
        self._waiting: list[Message] = []
        self._waiting_bytes = 0  # with those that are being written
        self._dropped: Counter[str] = Counter()
        self._has_started = self._has_warned = False
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._write_until_closed, name="nori-bus-record", daemon=True)
        self._thread.start()

    def __call__(self, tick: Tick) -> None:
        self._has_started |= bool(tick.sent)
        for message in () if self.problem else self._messages.of(tick):
            room_bytes = MAX_WAITING_BYTES // (1 if message.state or message.data is not None else 2)
            with self._lock:
                if self._waiting_bytes < room_bytes:
                    self._waiting.append(message)
                    self._waiting_bytes += rough_bytes(message)
                else:
                    self._dropped[message.topic] += 1

    def close(self) -> None:
        """Waits for the disk. A run that never started leaves no file, so that the command can be given again."""
        self._is_closing.set()
        self._thread.join()
        if not self._has_started:
            self._path.unlink(missing_ok=True)
        elif not self.problem:
            log.info("recorded %s", printable(str(self._path)))

    def _write_until_closed(self) -> None:
        try:
            with self._writer:
                while not self._is_closing.wait(_FLUSH_EVERY_S):
                    self._write_waiting()
                self._write_waiting()
        except Exception as error:  # nobody waits on this thread, so it must speak for itself
            self.problem = printable(error.message if isinstance(error, BusError) else repr(error))
            log.error("the robot goes on, but is no longer recorded: %s", self.problem)

    def _write_waiting(self) -> None:
        with self._lock:
            messages, dropped, self._waiting, self._dropped = self._waiting, self._dropped, [], Counter()
        yielder, yields_until_s = Yielder(), time.monotonic() + _LONGEST_YIELDING_S
        for message in messages:
            self._writer.write(message)
            if time.monotonic() < yields_until_s:
                yielder.give_way()
            with self._lock:
                self._waiting_bytes -= rough_bytes(message)
        if dropped:
            self._writer.write(self._messages.message(DROPS_TOPIC, time.monotonic(), data=dict(dropped)))
            if not self._has_warned:
                log.warning("the disk is too slow for the recording: `nori-bus info` will say what was dropped")
            self._has_warned = True
        self._writer.flush()
