"""The socket. It is a ROUTER where GR00T's is a REP, so a ping or a second robot does not wait behind a request."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

import zmq

from nori_bridges.groot.endpoints import Endpoints, refusal
from nori_bridges.groot.settings import GrootSettings
from nori_bridges.serving.gateway import Gateway
from nori_bridges.serving.keyed.policy import flag_checker
from nori_bridges.serving.tokens import Token
from nori_bus import BusError
from nori_bus.sdk import Address, ZmqListener

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 2**27
_MAX_OPEN_REQUESTS = 256
_MAX_OPEN_BYTES = 2**29
_MAX_FRAMES = 8
_REQUESTS_PER_TURN = 16
_SWEEP_EVERY_S = 0.1

Envelope = tuple[bytes, ...]


@contextmanager
def open_bridge(settings: GrootSettings) -> Iterator["GrootServer"]:
    token = Token.read(settings.token_file)
    settings.check_reach(is_guarded=token is not None)
    with (
        Gateway(settings, on_ready=flag_checker(settings)) as gateway,
        closing(ZmqListener(Address(settings.host, settings.port))) as listener,
    ):
        yield GrootServer(Endpoints(gateway, settings, token), listener)


class GrootServer:
    def __init__(self, endpoints: Endpoints, listener: ZmqListener) -> None:
        self.url = listener.url
        self._endpoints, self._listener = endpoints, listener
        self._open_bytes: dict[asyncio.Task[bytes], int] = {}
        self._newest: dict[Envelope, asyncio.Task[bytes]] = {}
        self._is_stopped = False

    def run(self) -> None:
        log.info("listening on %s", self.url)
        asyncio.run(self._serve())

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self._is_stopped = True

    async def _serve(self) -> None:
        asyncio.get_running_loop().add_reader(self._listener.fileno(), self._receive)
        while not self._is_stopped:
            self._receive()
            self._listener.sweep()
            await asyncio.sleep(_SWEEP_EVERY_S)

    def _receive(self) -> None:
        """The socket's descriptor signals only changes, so this is also due after each send."""
        for _ in range(_REQUESTS_PER_TURN):
            if self._is_stopped or not (frames := self._listener.receive(_MAX_FRAMES)):
                return
            self._admit(frames)
        asyncio.get_running_loop().call_soon(self._receive)

    def _admit(self, frames: list[zmq.Frame]) -> None:
        body_at = next((at + 1 for at, frame in enumerate(frames[:-1]) if not len(frame)), 1)
        envelope, body = tuple(frame.bytes for frame in frames[:body_at]), frames[body_at:]
        self._newest.pop(envelope, None)
        if objection := self._objection(body):
            return self._listener.send([*envelope, refusal(objection)])
        task = asyncio.create_task(self._endpoints.answer(envelope[0], body[0].buffer))
        self._open_bytes[task], self._newest[envelope] = len(body[0]), task
        task.add_done_callback(lambda task: self._finish(envelope, task))

    def _objection(self, body: list[zmq.Frame]) -> BusError | None:
        if len(body) != 1:
            return BusError("bad_request", "a request must be one frame of msgpack")
        size_bytes = len(body[0])
        if size_bytes > MAX_REQUEST_BYTES:
            return BusError("too_large", f"the request has {size_bytes} bytes, over the limit of {MAX_REQUEST_BYTES}")
        if len(self._open_bytes) >= _MAX_OPEN_REQUESTS or sum(self._open_bytes.values()) + size_bytes > _MAX_OPEN_BYTES:
            return BusError(
                "busy", f"the bridge is at its limit of {_MAX_OPEN_REQUESTS} requests or {_MAX_OPEN_BYTES >> 20} MiB"
            )
        return None

    def _finish(self, envelope: Envelope, task: asyncio.Task[bytes]) -> None:
        del self._open_bytes[task]
        # A client that has asked again gave up on this one, and would take its reply for the newer one's.
        if self._newest.get(envelope) is task and not task.cancelled():
            del self._newest[envelope]
            self._listener.send([*envelope, task.result()])
            self._receive()
