"""One socket that frames come from. It dials out, mends itself, and gives each camera's newest frame."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import zmq
from zmq.utils.monitor import parse_monitor_message

from nori_bridges.cameras.clock import ForeignClock
from nori_bridges.cameras.formats import Format, Frame
from nori_bus.client.route import Route
from nori_bus.errors import BusError, printable
from nori_bus.process.throttle import Throttle
from nori_bus.wire.addresses import Address, is_loopback
from nori_bus.wire.limits import MAX_FRAME_BYTES
from nori_bus.wire.sockets import Socket, receive_now

log = logging.getLogger(__name__)

MAX_CAMERAS = 64

_QUEUED_MESSAGES = 16
_HEARTBEAT_MS = 2000
_REDIAL_AFTER_S = 0.5
_SILENCE_S = 3.0
_WARNING_INTERVAL_S = 5.0
_MAX_LEAD_S = 0.1
_MAX_LAG_S = 10.0


class Feed:
    def __init__(
        self, context: "zmq.Context[Socket]", format: Format, address: Address, *, foreign_clock: bool
    ) -> None:
        self.format = format
        self.name = f"{format.name} feed {address}"
        self._has_foreign_clock = foreign_clock or not is_loopback(address.host)
        self._clocks: defaultdict[str, ForeignClock] = defaultdict(ForeignClock)
        self._heard_s = time.monotonic()
        self._last: dict[str, tuple[Frame, float]] = {}  # by camera, with its capture time
        self._warnings = Throttle(_WARNING_INTERVAL_S)
        self._is_silent = self._is_connected = False
        self._route = Route(address)
        self._dialled: Address | None = None
        self._redial_at_s = math.inf

        self.socket = context.socket(format.socket_type)
        self.socket.rcvhwm, self.socket.maxmsgsize = _QUEUED_MESSAGES, MAX_FRAME_BYTES
        self.socket.heartbeat_ivl, self.socket.heartbeat_timeout = _HEARTBEAT_MS, 5 * _HEARTBEAT_MS
        if format.socket_type == zmq.SUB:
            self.socket.subscribe(b"")
        self._events = self.socket.get_monitor_socket(zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED)
        self._stay_connected()

    def newest_frames(self) -> list[Frame]:
        self._stay_connected()
        newest: dict[str, Frame] = {}
        for _ in range(4 * _QUEUED_MESSAGES):
            if not (parts := receive_now(self.socket, max_frames=MAX_CAMERAS + 1)):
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

    def _stay_connected(self) -> None:
        """libzmq dials again by itself, but not after a protocol error, such as a message over the size limit."""
        now_s = time.monotonic()
        while parts := receive_now(self._events, max_frames=2):
            self._is_connected = parse_monitor_message([part.bytes for part in parts])["event"] == zmq.EVENT_CONNECTED
            self._redial_at_s = math.inf if self._is_connected else now_s + _REDIAL_AFTER_S
            if self._is_connected:
                self._clocks.clear()  # the machine may have restarted, and a new connection has no backlog
        if self._is_connected:
            return
        self._route.explore()
        if (address := self._route.address) and (address != self._dialled or now_s >= self._redial_at_s):
            self._dial(address)

    def _dial(self, address: Address) -> None:
        if self._dialled:
            with suppress(zmq.ZMQError):  # libzmq has let go of it already
                self.socket.disconnect(str(self._dialled))
        self._dialled, self._redial_at_s, self.socket.ipv6 = address, math.inf, address.is_ipv6
        try:
            self.socket.connect(str(address))
        except zmq.ZMQError as error:
            raise BusError("bad_setting", f"cannot dial the {printable(self.name)}: {error.strerror}") from None

    def _watch_silence(self, *, has_frames: bool) -> None:
        now_s = time.monotonic()
        if has_frames:
            self._heard_s = now_s
        is_silent = now_s - self._heard_s > _SILENCE_S
        if is_silent and not self._is_silent:
            why = f": {failure.message}" if not self._route.address and (failure := self._route.failure) else ""
            log.warning("no frames from the %s for %g s%s; still listening", self.name, _SILENCE_S, why)
        elif self._is_silent and not is_silent:
            log.info("frames are coming from the %s", self.name)
        self._is_silent = is_silent
