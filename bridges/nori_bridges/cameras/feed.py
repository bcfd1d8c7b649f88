"""One socket that frames come from. It dials out, mends itself, and gives each camera's newest frame."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import zmq

from nori_bridges.cameras.formats import Format, Frame
from nori_bridges.serving.foreign_clock import ForeignClock
from nori_bus import BusError, printable
from nori_bus.sdk import Address, Throttle, ZmqDialler, is_loopback
from nori_bus.sdk.limits import MAX_FRAME_BYTES

log = logging.getLogger(__name__)

MAX_CAMERAS = 64

_QUEUED_MESSAGES = 16
_SILENCE_S = 3.0
_WARNING_INTERVAL_S = 5.0
_MAX_LEAD_S = 0.1
_MAX_LAG_S = 10.0


class Feed:
    def __init__(
        self, context: "zmq.Context[zmq.Socket[bytes]]", format: Format, address: Address, *, foreign_clock: bool
    ) -> None:
        self.format = format
        self.name = f"{format.name} feed {address}"
        self._has_foreign_clock = foreign_clock or not is_loopback(address.host)
        self._clocks: defaultdict[str, ForeignClock] = defaultdict(ForeignClock)
        self._heard_s = time.monotonic()
        self._last: dict[str, tuple[Frame, float]] = {}  # by camera, with its capture time
        self._warnings = Throttle(_WARNING_INTERVAL_S)
        self._is_silent = False

        self.socket = context.socket(format.socket_type)
        self.socket.rcvhwm, self.socket.maxmsgsize = _QUEUED_MESSAGES, MAX_FRAME_BYTES
        if format.socket_type == zmq.SUB:
            self.socket.subscribe(b"")
        # The machine may have restarted, and a new connection has no backlog.
        self._dialler = ZmqDialler(self.socket, address, on_connect=self._clocks.clear)

    def newest_frames(self) -> list[Frame]:
        newest: dict[str, Frame] = {}
        for _ in range(4 * _QUEUED_MESSAGES):
            if not (parts := self._dialler.receive(max_frames=MAX_CAMERAS + 1)):
                break
            with self.skipping_errors():
                newest.update((frame.camera, frame) for frame in self.format.parse([part.bytes for part in parts]))
        self._watch_silence(has_frames=bool(newest))
        return list(newest.values())

    def captured_s(self, frame: Frame) -> float:
        """On `time.monotonic()`, for one of the frames just returned. One that comes again is no newer for it."""
        last, captured_s = self._last.get(frame.camera, (None, 0.0))
        if frame != last:
            self._last[frame.camera] = frame, (captured_s := self._on_our_clock(frame))
        return captured_s

    def _on_our_clock(self, frame: Frame) -> float:
        if frame.stamp_s is None:
            return self._heard_s
        if self._has_foreign_clock:
            return self._clocks[frame.camera].captured_s(frame.stamp_s, self._heard_s)
        age_s = (time.time() if self.format.has_epoch_stamps else time.monotonic()) - frame.stamp_s
        if not -_MAX_LEAD_S < age_s < _MAX_LAG_S:
            raise BusError(
                "stale_input",
                f"a frame is {age_s:.1f} s old by this machine's clock; if the feed comes through a tunnel "
                "from another, give --foreign-clock",
            )
        return time.monotonic() - max(age_s, 0.0)

    @contextmanager
    def skipping_errors(self) -> Iterator[None]:
        """A bad message or frame costs only itself."""
        try:
            yield
        except BusError as error:
            if self._warnings.allows(time.monotonic()):
                log.warning("skipped from the %s: %s", self.name, printable(error.message))

    def _watch_silence(self, *, has_frames: bool) -> None:
        now_s = time.monotonic()
        if has_frames:
            self._heard_s = now_s
        is_silent = now_s - self._heard_s > _SILENCE_S
        if is_silent and not self._is_silent:
            why = f": {failure.message}" if (failure := self._dialler.failure) else ""
            log.warning("no frames from the %s for %g s%s; still listening", self.name, _SILENCE_S, why)
        elif self._is_silent and not is_silent:
            log.info("frames are coming from the %s", self.name)
        self._is_silent = is_silent
