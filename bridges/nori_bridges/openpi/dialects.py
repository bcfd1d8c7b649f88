"""One connection, in either dialect. They differ in their replies, their errors and their sessions."""

import asyncio
import hashlib
import time
from abc import ABC, abstractmethod
from typing import Any

from starlette.websockets import WebSocket

from nori_bridges.openpi import handshake
from nori_bridges.openpi.settings import OpenpiSettings
from nori_bridges.serving.gateway import Gateway
from nori_bridges.serving.keyed.key_map import KeyMap
from nori_bridges.serving.keyed.policy import KeyedChunk, KeyedPolicy, public_error
from nori_bridges.serving.keyed.sessions import SessionNames
from nori_bus import BusError, Meta
from nori_foreign.openpi import MAX_MESSAGE_BYTES, vllm_error
from nori_foreign.packing import pack, unpack
from nori_foreign.robots import PRESETS

_INTERNAL_ERROR = 1011  # the close code that openpi's server uses
_LOOK_EVERY_S = 0.05


class Conversation(ABC):
    def __init__(self, socket: WebSocket, gateway: Gateway, settings: OpenpiSettings) -> None:
        self._socket, self._settings = socket, settings
        preset = PRESETS[settings.preset] if settings.preset else None
        self._policy = KeyedPolicy(gateway, settings, "connect again", preset)
        self._sessions = SessionNames(gateway, "openpi")
        self._is_open = True

    async def run(self) -> None:
        try:
            await self._send({**self._greeting(*await self._ready_policy()), **self._settings.metadata})
        except BusError as error:
            return await self._turn_away(error)
        try:
            while self._is_open and (message := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    reply = await self._reply_to(message.get("bytes"))
                except Exception as error:
                    await self._refuse(public_error(error))
                else:
                    if reply is not None:
                        await self._send(reply)
        finally:
            await self._sessions.drop()

    @abstractmethod
    def _greeting(self, meta: Meta, key_map: KeyMap) -> dict[str, Any]: ...

    @abstractmethod
    async def _reply_to(self, data: bytes | None) -> object:
        """`data` is None for a text frame."""

    @abstractmethod
    async def _refuse(self, error: BusError) -> None: ...

    @abstractmethod
    async def _turn_away(self, error: BusError) -> None:
        """In place of the greeting."""

    async def _ready_policy(self) -> tuple[Meta, KeyMap]:
        """Clients do not try to connect twice, so one that comes early waits."""
        give_up_s = time.monotonic() + self._settings.timeout_s
        while True:
            try:
                return self._policy.describe()
            except BusError as error:
                if not error.retryable or time.monotonic() > give_up_s:
                    raise
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _act(self, observation: dict[str, Any], session: object) -> KeyedChunk:
        sampling = observation.get("sampling_params")
        steps = sampling.get("num_inference_steps") if isinstance(sampling, dict) else None
        options = {} if steps is None else {"num_steps": steps}
        return await self._policy.act(observation, self._sessions.of(session), observation.get("seed"), options)

    async def _send(self, content: object) -> None:
        await self._socket.send_bytes(pack(content, "openpi"))

    async def _close(self) -> None:
        self._is_open = False
        await self._socket.close(_INTERNAL_ERROR)


class OpenpiConversation(Conversation):
    """The connection is the session, and an error ends it."""

    _last_total_ms: float | None = None

    def _greeting(self, meta: Meta, key_map: KeyMap) -> dict[str, Any]:
        return handshake.openpi_metadata(meta, key_map)

    async def _reply_to(self, data: bytes | None) -> object:
        started_s = time.perf_counter()
        if data is None:
            raise BusError("bad_request", "send each observation as a binary frame of msgpack, not as text")
        chunk = await self._act(_observation(data), "connection")
        timing = {"infer_ms": (time.perf_counter() - started_s) * 1e3}
        if self._last_total_ms is not None:
            timing["prev_total_ms"] = self._last_total_ms
        self._last_total_ms = timing["infer_ms"]
        return {
            "actions": chunk.whole(),
            "policy_timing": {"infer_ms": chunk.compute_ms},
            "server_timing": timing,
        }

    async def _refuse(self, error: BusError) -> None:
        await self._socket.send_text(str(error))
        await self._close()

    async def _turn_away(self, error: BusError) -> None:
        await self._refuse(error)


class VllmConversation(Conversation):
    """A connection holds many sessions, and outlasts its errors."""

    _session = "default"

    def _greeting(self, meta: Meta, key_map: KeyMap) -> dict[str, Any]:
        self._always_names_actions = bool(handshake.named_actions(meta, key_map))
        return handshake.vllm_config(meta, key_map)

    async def _reply_to(self, data: bytes | None) -> object:
        if not data:
            return None
        observation = _observation(data)
        if isinstance(endpoint := observation.get("endpoint"), str) and endpoint == "reset":
            self._session = "default"
            await self._sessions.drop()
            return {"status": "reset successful"}
        session = observation.get("session_id")
        if not isinstance(session, str | bytes | int | None):
            raise BusError("bad_request", "session_id must be text or a whole number")
        self._session = str(session or self._session)
        chunk = await self._act(observation, hashlib.sha256(self._session.encode()).digest())  # short, whatever came
        return chunk.by_group() if self._always_names_actions or chunk.is_grouped else chunk.whole()

    async def _refuse(self, error: BusError) -> None:
        await self._send(vllm_error(error))

    async def _turn_away(self, error: BusError) -> None:
        await self._socket.send_json({"type": "error", "error": error.message, "code": error.code})
        await self._close()


def _observation(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_MESSAGE_BYTES:
        raise BusError("too_large", f"the message has {len(data)} bytes, over the limit of {MAX_MESSAGE_BYTES}")
    content = unpack(data).content
    if not isinstance(content, dict):
        raise BusError("bad_request", "an observation must be a msgpack map")
    return content
