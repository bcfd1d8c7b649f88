"""The node's policy, as a function from a keyed observation to actions."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nori_bridges.serving.fixed_contract import FixedContract, layout_of
from nori_bridges.serving.gateway import Gateway
from nori_bridges.serving.keyed.groups import Groups, of_checkpoint
from nori_bridges.serving.keyed.history import delta_indices
from nori_bridges.serving.keyed.inputs import KeyedInputs
from nori_bridges.serving.keyed.key_map import KeyMap, recognise
from nori_bridges.serving.keyed.options import KeyedSettings
from nori_bridges.serving.keyed.values import read_prompts
from nori_bus import BusError, Chunk, Meta, printable
from nori_bus.sdk import Floats
from nori_foreign.observation_keys import flatten
from nori_foreign.robots import Preset

log = logging.getLogger(__name__)


class KeyedChunk(NamedTuple):
    actions: Floats  # (rows, dof), after a batch axis if the observation had one
    groups: Groups
    row_order: list[int]
    is_grouped: bool  # whether the state came in groups
    compute_ms: float

    def whole(self) -> Floats:
        return self.actions[..., self.row_order]

    def by_group(self, prefix: str = "") -> dict[str, Floats]:
        return {prefix + name.removeprefix(prefix): self.actions[..., places] for name, places in self.groups.items()}


class KeyedPolicy:
    """Its clients have all seen one contract. Once that changes, it refuses them with `advice`."""

    def __init__(self, gateway: Gateway, settings: KeyedSettings, advice: str, preset: Preset | None = None) -> None:
        self._gateway, self._settings, self._preset = gateway, settings, preset
        self._contract = FixedContract(advice, _keyed_layout_of)
        self._key_map: KeyMap | None = None

    def describe(self) -> tuple[Meta, KeyMap]:
        self._contract.check(meta := self._gateway.meta())
        self._key_map = self._key_map or KeyMap(self._settings, meta)
        return meta, self._key_map

    async def act(
        self, nested: Mapping[str, Any], session_of: Callable[[int], str], seed: Any, options: Mapping[str, Any]
    ) -> KeyedChunk:
        """The node checks `seed` and `options`. A batch's rows are calls of their own, which the node may join."""
        self._gateway.meta_to_act()
        meta, key_map = self.describe()
        observation = flatten(nested)
        inputs = KeyedInputs(observation, key_map, self._preset or recognise(observation), meta)
        prompts = read_prompts(observation, inputs.batch, self._settings.task)

        def act_on(row: int, session: str) -> Chunk:
            return self._gateway.act(
                prompts[row], has_resets=True, session=session, seed=seed, options=options, **inputs.arguments(row)
            )

        calls = [self._gateway.in_thread(act_on, row, session_of(row)) for row in range(inputs.batch)]
        chunks = await asyncio.gather(*calls) if len(calls) > 1 else [await calls[0]]
        for chunk in chunks:
            self._contract.check(chunk.meta)  # another node may have answered
        rows = min(len(chunk.actions) for chunk in chunks)
        actions = np.stack([chunk.actions[:rows] for chunk in chunks])
        return KeyedChunk(
            actions if inputs.is_batched else actions[0],
            key_map.action_groups(inputs.state_groups),
            key_map.row_order,
            inputs.is_grouped,
            max(chunk.timing.compute_ms for chunk in chunks),
        )


def _keyed_layout_of(meta: Meta) -> dict[str, object]:
    """Where joints have no names, only a checkpoint's groups say which value is which."""
    groups = of_checkpoint(meta, "state"), of_checkpoint(meta, "action")
    return {
        **layout_of(meta),
        "groups": groups,
        "history": (delta_indices(meta, "video"), delta_indices(meta, "state")),
    }


def flag_checker(settings: KeyedSettings) -> Callable[[Meta], None]:
    """For `Gateway.on_ready`: the operator hears of wrong flags before any robot does."""

    def check(meta: Meta) -> None:
        try:
            KeyMap(settings, meta)
        except BusError as error:
            log.error("every request will be refused: %s", printable(error.message))

    return check


def public_error(error: Exception) -> BusError:
    """What a client is told. A fault of our own goes to the log."""
    if isinstance(error, BusError):
        return error
    log.error("a request failed in the bridge", exc_info=error)
    return BusError("model_error", "internal error; the bridge's log says why")
