"""One websocket, opened again whenever it is lost. A call that fails takes the connection, and any late reply."""

import asyncio
import functools
import json
import ssl
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import SplitResult

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from nori_adapters._common.remote import Deadline, check_unchanged, connection_error
from nori_bus import BusError, printable
from nori_foreign.openpi import MAX_MESSAGE_BYTES, read_text_error, read_vllm_error
from nori_foreign.packing import pack, unpack

T = TypeVar("T")

_CONNECT_S = 10.0
_TOO_BIG = 1009  # a close code
_PINNED = (
    *("kind", "joints", "state_names", "cameras", "chunk_hz", "units"),
    *("action_dim", "action_keys", "action_space", "embodiment_tag"),
)


class Remote:
    """For one thread at a time."""

    def __init__(self, url: SplitResult, token: str, tls: ssl.SSLContext) -> None:
        self._url, self._tls = url, tls if url.scheme == "wss" else None
        self._headers = {"Authorization": f"Api-Key {token}"} if token else None
        self._connection: ClientConnection | None = None
        self.metadata: dict[str, Any] | None = None  # from the first connection
        self.connections = 0

    def open(self, deadline: Deadline) -> ClientConnection:
        if self._connection:
            return self._connection
        try:
            connection = self._connection = _run(self._dial, deadline)
            metadata = _read(_run(connection.recv, deadline))
            if not isinstance(metadata, dict):
                raise BusError("bad_output", "the remote server's first message is not a map: is it an openpi server?")
            self.metadata = metadata if self.metadata is None else self.metadata
            check_unchanged(_comparable(self.metadata), _comparable(metadata), _PINNED)
        except BusError:
            self.close()
            raise
        self.connections += 1
        return connection

    def infer(self, observation: dict[str, Any], deadline: Deadline) -> Any:
        request = pack(observation, "openpi")
        was_kept = self._connection is not None
        try:
            reply = self._exchange(request, deadline)
        except BusError as error:
            if not was_kept or error.code != "unreachable":
                raise
            reply = self._exchange(request, deadline)  # the server may have closed it for being idle, or restarted
        if isinstance(reply, str):
            self.close()  # as openpi's server does after an error
        return _read(reply)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:  # a closing handshake would wait on a server that may be stuck
            _event_loop().call_soon_threadsafe(connection.transport.abort)

    async def _dial(self) -> ClientConnection:
        return await _ConnectWithoutRedirects(
            self._url.geturl(),
            ssl=self._tls,
            proxy=None,
            additional_headers=self._headers,
            compression=None,
            open_timeout=_CONNECT_S,
            ping_timeout=None,  # openpi's server answers no ping while its model runs, or compiles
            max_size=MAX_MESSAGE_BYTES,
        )

    def _exchange(self, request: bytes, deadline: Deadline) -> str | bytes:
        connection = self.open(deadline)

        async def ask() -> str | bytes:
            await connection.send(request)
            return await connection.recv()

        try:
            return _run(ask, deadline)
        except BusError:
            self.close()
            raise


class _ConnectWithoutRedirects(connect):
    """The token and the frames go only where the operator said."""

    def process_redirect(self, exc: Exception) -> Exception:
        return exc


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """websockets' threaded client reads and writes a TLS socket at once, which can hang it past any time-out."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="nori-openpi", daemon=True).start()
    return loop


def _run(step: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline) -> T:
    async def in_time() -> T:
        try:
            left_s = deadline.left_s()
            return await asyncio.wait_for(step(), left_s)
        except (OSError, EOFError, asyncio.TimeoutError, WebSocketException) as error:
            raise _named(error, deadline) from None

    return asyncio.run_coroutine_threadsafe(in_time(), _event_loop()).result()


def _read(frame: str | bytes) -> Any:
    if isinstance(frame, str):
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(frame), dict):
                raise read_vllm_error(fields)
        raise read_text_error(frame)
    try:
        content = unpack(frame).content
    except BusError as error:
        raise BusError("bad_output", f"from the remote server, {error.message}") from None
    if isinstance(content, dict) and isinstance(content.get("type"), str) and content["type"] == "error":
        raise read_vllm_error(content)
    return content


def _comparable(metadata: dict[str, Any]) -> dict[str, str]:
    return {name: repr(metadata.get(name)) for name in _PINNED}  # `!=` on arrays gives no plain answer


def _named(error: Exception, deadline: Deadline) -> BusError:
    if isinstance(error, InvalidStatus) and (status := error.response.status_code) < 500 and status != 429:
        advice = "check NORI_OPENPI_TOKEN or token_file" if status in (401, 403) else "check the address and its path"
        return BusError("bad_setting", f"the remote server answered {status}: {advice}")
    if isinstance(error, ConnectionClosed) and error.rcvd and error.rcvd.code == _TOO_BIG:
        return BusError("too_large", f"the remote server says: {printable(error.rcvd.reason)}")
    return deadline.error if deadline.is_over else connection_error(error)
