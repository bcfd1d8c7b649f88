"""The adapter's settings and contract. What neither they nor the handshake say is learnt from one blank call."""

import secrets
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from nori_adapters._common.remote import DEFAULT_WAIT_S, Deadline, parse_url, patiently, tls_context
from nori_adapters.openpi.layout import Layout
from nori_bus import Adapter, BusError, Meta, Observation, Prediction
from nori_bus.sdk import Floats, needs_extra
from nori_foreign.observation_keys import plain_name
from nori_foreign.openpi import VLLM_PATH
from nori_foreign.robots import PRESETS
from nori_foreign.tokens import read_token

Width = Annotated[int, msgspec.Meta(ge=1, le=4096)]

_USUAL_SIZE = (224, 224)


class OpenpiAdapter(Adapter):
    def __init__(
        self,
        model: str,
        preset: Literal["droid", "aloha", "libero"] | None = None,
        cameras: dict[str, str] | None = None,
        state: dict[str, Width] | None = None,
        action_keys: tuple[str, ...] = (),
        image_size: tuple[Width, Width] | None = None,
        channels_first: bool | None = None,
        batched: bool = False,
        dialect: Literal["openpi", "vllm"] | None = None,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        wait_s: Annotated[float, msgspec.Meta(gt=0, le=86400)] = DEFAULT_WAIT_S,
    ) -> None:
        with needs_extra("bridges"):
            from nori_adapters.openpi.remote import Remote

        url = parse_url(model, ("ws", "wss"))
        self._is_vllm = dialect == "vllm" if dialect else url.path.rstrip("/").endswith(VLLM_PATH)
        self._remote = Remote(url, read_token(token_file, "NORI_OPENPI_TOKEN"), tls_context(ca_file))
        patiently(self._remote.open, wait_s)
        told = self._told

        known = PRESETS[preset] if preset else None
        if cameras is None and (keys := known.cameras if known else told("cameras", list[str])) is not None:
            cameras = {plain_name(key): key if known else f"images[{key}]" for key in keys}
        if state is None and (known or (width := told("state_dim", int)) is not None):
            state = dict(known.state) if known else {"state": width} if width else {}
        if cameras is None or state is None:
            raise BusError(
                "bad_setting",
                "the remote server does not say which keys it takes: give --set preset=droid, aloha or libero, "
                "or --set cameras=NAME:KEY,... and --set state=KEY:WIDTH,...",
            )
        self._layout = Layout(
            cameras=cameras,
            state=state,
            action_keys=action_keys or told("action_keys", list[str]) or (),
            image_size=image_size,
            is_channels_first=bool(known and known.is_channels_first) if channels_first is None else channels_first,
            is_batched=batched,
        )
        size = image_size or told("image_resolution", tuple[Width, Width]) or _USUAL_SIZE
        horizon, dof = patiently(lambda deadline: self._probe(size, deadline), wait_s).shape
        state_dim = sum(state.values())
        joints, state_names = told("joints", tuple[str, ...]) or (), told("state_names", tuple[str, ...]) or ()
        self.meta = Meta(
            chunk_hz=told("chunk_hz", float),
            horizon=max(horizon, told("action_horizon", int) or 0),
            dof=dof,
            joints=joints if len(joints) == dof and not action_keys else (),  # the operator's keys may reorder them
            units=told("units", str),
            cameras=tuple(cameras),
            image_sizes=dict.fromkeys(cameras, size),
            state_dim=state_dim,
            state_names=state_names if len(state_names) == state_dim and state_names != joints else (),
            source=url.geturl(),
            extra={"action_space": space} if (space := told("action_space", str)) else {},
        )

    def act(self, observation: Observation) -> Prediction:
        actions = self._infer(observation, Deadline(observation.timeout_s))
        connection = self._remote.connections
        was_cut = observation.memory.get("connection", connection) != connection
        observation.memory["connection"] = connection
        warning = "the connection was opened again, so the remote policy has reset this session"
        return Prediction(actions, warnings=[warning] if was_cut and self._is_vllm else [])

    def close(self) -> None:
        self._remote.close()

    def _infer(self, observation: Observation, deadline: Deadline) -> Floats:
        request = self._layout.write(observation)
        if self._is_vllm:
            # The node empties the memory at a reset, and the server resets an id that is new to it.
            request["session_id"] = observation.memory.setdefault("session_id", secrets.token_hex(8))
            request["seed"] = observation.seed
            if "num_steps" in observation.options:
                request["sampling_params"] = {"num_inference_steps": observation.options["num_steps"]}
        return self._layout.read(self._remote.infer(request, deadline))

    def _probe(self, size: tuple[int, int], deadline: Deadline) -> Floats:
        blank = Observation(
            images=dict.fromkeys(self._layout.cameras, np.full((*size, 3), 128, np.uint8)),
            state=np.zeros(sum(self._layout.state.values()), np.float32),
            instruction="warm up",
        )
        return self._infer(blank, deadline)

    def _told(self, name: str, wanted: Any) -> Any:
        """A field of the handshake, which is free-form: None unless it is there and of this type."""
        try:
            return msgspec.convert((self._remote.metadata or {}).get(name), wanted)
        except msgspec.ValidationError:
            return None
