"""Every process's lines on one stream, under its name. A paused terminal or a full pipe holds nobody up for long."""

import json
import logging
import os
import queue
import re
import threading
import zlib
from collections.abc import Collection
from contextlib import suppress

from nori_bus.errors import printable
from nori_bus.launch.spawning import MAX_LINE_CHARS

MAX_WAITING_LINES = 4096

_PATIENCE_S = 0.5
_CLOSE_S = 5.0
_TERMINAL_STYLES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Output(logging.Handler):
    """As a handler, it takes the launcher's own records under `own_name`."""

    def __init__(self, fd: int, names: Collection[str], own_name: str, *, as_json: bool) -> None:
        super().__init__()
        self._fd, self._own_name, self._as_json = fd, own_name, as_json
        self._width = max(map(len, [own_name, *names]))
        self._has_colour = os.isatty(fd) and not os.environ.get("NO_COLOR")
        self._waiting: queue.Queue[str | None] = queue.Queue(MAX_WAITING_LINES)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="nori-bus-launch-output", daemon=True)
        self._writer.start()

    def line(self, name: str, text: str) -> None:
        try:
            self._waiting.put(self._shown(name, text), timeout=0 if self._dropped else _PATIENCE_S)
        except queue.Full:
            self._dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        self.line(self._own_name, self.format(record))

    def finish(self) -> None:
        with suppress(queue.Full):
            self._waiting.put(None, timeout=_CLOSE_S)
            self._writer.join(_CLOSE_S)

    def _shown(self, name: str, text: str) -> str:
        text = _TERMINAL_STYLES.sub("", text)
        if self._as_json:
            return json.dumps({**_fields(text), "process": name}) + "\n"
        prefix = f"{name:{self._width}} |"
        if self._has_colour and name != self._own_name:
            prefix = f"\x1b[{32 + zlib.crc32(name.encode()) % 5}m{prefix}\x1b[0m"
        return f"{prefix} {printable(text.expandtabs(), 8 * MAX_LINE_CHARS)}\n"

    def _write(self) -> None:
        while (text := self._waiting.get()) is not None:
            if self._dropped and self._waiting.empty():
                dropped, self._dropped = self._dropped, 0
                text += self._shown(self._own_name, f"{dropped} lines were dropped while the output was not read")
            data = text.encode()
            with suppress(OSError):  # the reader has gone, which is no reason to stop a robot
                while data:
                    data = data[os.write(self._fd, data) :]


def _fields(text: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            json.dumps(fields, allow_nan=False)  # Python reads NaN, and other readers do not
            return fields
    return {"message": text}
