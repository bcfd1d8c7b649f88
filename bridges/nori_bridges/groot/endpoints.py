"""From a request's bytes to its reply's. A reply's arrays are written as the request's were."""

from collections.abc import Hashable
from typing import Any

from nori_bridges.groot.modalities import modality_config
from nori_bridges.groot.settings import GrootSettings
from nori_bridges.serving.gateway import Gateway
from nori_bridges.serving.keyed.policy import KeyedPolicy, public_error
from nori_bridges.serving.keyed.sessions import SessionNames
from nori_bridges.serving.tokens import Token
from nori_bus import BusError, printable
from nori_bus.sdk import suggestion
from nori_foreign.packing import pack, unpack

_ENDPOINTS = ("get_action", "get_modality_config", "ping", "reset")
_UNAUTHORIZED = "Unauthorized: Invalid API token"  # GR00T's own words


class Endpoints:
    def __init__(self, gateway: Gateway, settings: GrootSettings, token: Token | None) -> None:
        self._settings, self._token = settings, token
        self._policy = KeyedPolicy(gateway, settings, "restart the bridge, then its clients")
        self._sessions = SessionNames(gateway, "groot")

    async def answer(self, peer: Hashable, data: memoryview) -> bytes:
        try:
            request, array_format = unpack(data)
            if not isinstance(request, dict):
                raise BusError("bad_request", "a request must be a msgpack map, with `endpoint` and `data`")
            if self._token and not self._token.matches(request.get("api_token")):
                return refusal(_UNAUTHORIZED)
            return pack(await self._call(peer, request), array_format or "nd")
        except Exception as error:
            return refusal(public_error(error))

    async def _call(self, peer: Hashable, request: dict[str, Any]) -> object:
        endpoint = request.get("endpoint", "get_action")
        match endpoint if isinstance(endpoint, str) else None:
            case "get_action":
                return await self._get_action(peer, _as_map(request.get("data"), "data"))
            case "get_modality_config":
                return modality_config(*self._policy.describe(), self._settings)
            case "ping":
                return {"status": "ok", "message": "Server is running"}
            case "reset":
                await self._sessions.drop(peer)
                return {}
            case "kill":
                raise BusError("forbidden", "kill is refused: other robots may be using this policy")
            case unknown:
                name = printable(unknown or "that is not text", 80)
                raise BusError("unsupported", f"Unknown endpoint: {name}; {suggestion(name, _ENDPOINTS)}")

    async def _get_action(self, peer: Hashable, data: dict[str, Any]) -> object:
        is_bare = "observation" not in data  # as the older service takes it, and answers
        observation = data if is_bare else _as_map(data["observation"], "observation")
        options = {} if is_bare or data.get("options") is None else _as_map(data["options"], "options")
        seed = options.pop("seed", None)
        chunk = await self._policy.act(observation, self._sessions.of(peer), seed, options)
        is_flat = any(key.startswith(("video.", "state.")) for key in observation)
        actions = chunk.by_group("action." if is_flat else "")
        return actions if is_bare else [actions, {}]


def refusal(why: BusError | str) -> bytes:
    return pack({"error": str(why)}, "nd")


def _as_map(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BusError("bad_request", f"get_action needs `{name}` to be a map")
    return value
