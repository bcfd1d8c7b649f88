"""Topic messages as Rerun entities, and the ways to a Rerun viewer."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from nori_bus.errors import BusError, needs_extra, printable
from nori_bus.launch.spawning import module_argv
from nori_bus.tools import text
from nori_bus.wire.addresses import Address
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import CallRecord, Message, State

with needs_extra("view"):
    import rerun as rr

MAX_SERIES_PER_MESSAGE = 256
_PORT = 9876
_TIMELINE = "captured"
_START_WITHIN_S = 60.0
_CONNECT_S = 3.0
_FLUSH_S = 5.0
_MAX_STYLED = 2**16


class Scene:
    """Each topic is the entity of its own name, with a child for each number in it."""

    def __init__(self) -> None:
        self._stream = rr.RecordingStream("nori-bus")
        self._styled: set[tuple[str, ...]] = set()
        self._has_viewer: Callable[[], bool] = lambda: True

    @property
    def has_viewer(self) -> bool:
        return self._has_viewer()

    def save_to(self, path: Path) -> None:
        try:
            path.open("xb").close()
        except OSError as error:
            raise BusError("bad_setting", f"cannot write {printable(str(path))}: {error.strerror}") from None
        self._stream.save(path)

    def connect_to(self, viewer: str) -> None:
        """`HOST`, `HOST:PORT`, or the URL that a viewer prints."""
        try:
            url = urlsplit(viewer if "://" in viewer else f"rerun+http://{viewer}")
            host, port = url.hostname or "", url.port or _PORT
        except ValueError:
            raise BusError("bad_setting", f"write --connect as HOST:PORT, not {printable(viewer)}") from None
        if not host or not _listens(host, port):  # Rerun itself would hold on to the frames and say nothing
            raise BusError("unreachable", f"no Rerun viewer listens at {printable(viewer)}: run `rerun` there first")
        scheme = url.scheme if url.scheme.startswith("rerun") else "rerun+http"
        self._stream.connect_grpc(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}/proxy")

    def open_window(self) -> None:
        """Not by `rr.spawn`, whose viewer offers the cameras to the whole network."""
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise BusError("bad_setting", "there is no display: give --connect HOST:PORT or --save FILE.rrd")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [*module_argv("rerun"), "--bind=127.0.0.1", f"--port={port}", "--expect-data-soon"]
        window = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)  # it outlives Ctrl-C
        give_up_s = time.monotonic() + _START_WITHIN_S
        while not _listens("127.0.0.1", port):
            if window.poll() is not None or time.monotonic() > give_up_s:
                window.kill()
                raise BusError("unreachable", "the Rerun viewer did not start; give --connect or --save")
            time.sleep(0.1)
        self._has_viewer = lambda: window.poll() is None
        self.connect_to(f"127.0.0.1:{port}")

    def close(self) -> None:
        try:
            self._stream.flush(timeout_sec=_FLUSH_S)
        except (RuntimeError, ValueError) as error:
            if self.has_viewer:
                raise BusError("unreachable", f"some data did not reach Rerun: {printable(str(error))}") from None
        finally:
            self._stream.disconnect()

    def add(self, message: Message, captured_unix_s: float) -> None:
        path = message.topic.split("/")
        self._stream.set_time(_TIMELINE, timestamp=captured_unix_s)
        if message.image:
            self._image(path, message.image)
        elif message.depth:
            self._depth(path, message.depth)
        elif message.state:
            self._state(path, message.state)
        elif message.call:
            self._call(path[0], message.call, captured_unix_s)
        else:
            self._data(path, text.plain(message.data))

    def _image(self, path: Sequence[str], image: Image) -> None:
        if image.encoding == "jpeg":
            self._stream.log(list(path), rr.EncodedImage(contents=bytes(image.data), media_type="image/jpeg"))
        else:
            self._stream.log(list(path), rr.Image(image.to_rgb()))

    def _depth(self, path: Sequence[str], depth: Depth) -> None:
        try:
            self._stream.log(list(path), rr.DepthImage(depth.to_millimetres(), meter=1000))
        except BusError as error:
            self._stream.log([path[0], "errors"], rr.TextLog(printable(f"{'/'.join(path)}: {error}"), level="ERROR"))

    def _state(self, path: Sequence[str], state: State) -> None:
        values = state.values[:MAX_SERIES_PER_MESSAGE].tolist()
        self._data(path, dict(zip(state.names, values, strict=False)) if state.names else values)

    def _data(self, path: Sequence[str], data: Any) -> None:
        for name, value in islice(_numbers(data, ()), MAX_SERIES_PER_MESSAGE):
            self._stream.log([*path, *name], rr.Scalars(value))
        words = data.get("text") if isinstance(data, dict) else data
        if isinstance(words, str):
            self._stream.log(list(path), rr.TextLog(printable(words)))

    def _call(self, robot: str, record: CallRecord, answered_s: float) -> None:
        if record.error:
            self._stream.log([robot, "errors"], rr.TextLog(printable(str(record.error.as_error())), level="ERROR"))
        if not (chunk := record.chunk):
            return
        timing = chunk.timing
        self._data([robot, "timing"], {"queue_ms": timing.queue_ms, "compute_ms": timing.compute_ms})
        if not chunk.sources:  # a bridge's caller publishes no topics, so its inputs are only here
            images = record.request.images or {}
            for name, image in images.items() if isinstance(images, dict) else enumerate(images):
                self._image([robot, "inputs", str(name)], image)
            for name, depth in (record.request.depths or {}).items():
                self._depth([robot, "inputs", "depth", name], depth)
            if record.request.state:
                self._state([robot, "inputs", "state"], record.request.state)

        # Rows are placed from the observation on, as a player would. Chunks overlap, so they are drawn as points.
        observed_s = answered_s - timing.compute_ms / 1e3 - min((source.age_s for source in chunk.sources), default=0)
        times = rr.TimeColumn(
            _TIMELINE, timestamp=observed_s + np.arange(len(chunk.actions)) / (chunk.meta.chunk_hz or 30)
        )
        for at, column in enumerate(chunk.actions.T[:MAX_SERIES_PER_MESSAGE]):
            path = (robot, "chunk", chunk.meta.joints[at] if at < len(chunk.meta.joints) else str(at))
            if path not in self._styled and len(self._styled) < _MAX_STYLED:
                self._styled.add(path)
                self._stream.log(list(path), rr.SeriesPoints(marker_sizes=1.5), static=True)
            self._stream.send_columns(rr.new_entity_path(list(path)), [times], rr.Scalars.columns(scalars=column))


def _numbers(data: Any, name: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    if isinstance(data, int | float):
        yield name, float(data)
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _numbers(item, (*name, str(key) or "_"))


def _listens(host: str, port: int) -> bool:
    return Address(host, port).probe(_CONNECT_S) is None
