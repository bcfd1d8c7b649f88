"""One foreign observation, checked and arranged as the arguments of `act`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nori_bridges.serving.keyed import groups
from nori_bridges.serving.keyed.key_map import KeyMap, StateKeys, is_state_group
from nori_bridges.serving.keyed.values import Series, image_at, read_images, read_vectors
from nori_bus import BusError, Image
from nori_bus.foreign.robots import Preset
from nori_bus.wire.arrays import Floats
from nori_bus.wire.limits import MAX_STATE_WIDTH

MAX_BATCH = 64


class KeyedInputs:
    """Making one copies no pixels."""

    def __init__(self, observation: Mapping[str, Any], key_map: KeyMap, preset: Preset | None, history: int) -> None:
        is_channels_first = bool(preset and preset.is_channels_first)
        self._images = {
            camera: read_images(key, observation[key], prefer_channels_first=is_channels_first)
            for camera, key in key_map.cameras(observation, preset).items()
        }
        state_keys = key_map.state(observation, preset)
        self._vectors = {key: read_vectors(key, observation[key]) for key in state_keys}
        self.state_groups = _places(state_keys, self._vectors)
        self.is_grouped = any(map(is_state_group, state_keys))

        every = [*self._images.values(), *self._vectors.values()]
        self.is_batched = any(series.is_batched for series in every)
        self.batch = max((len(series.values) for series in every), default=1)
        self._steps = min(history, max((series.values.shape[1] for series in every), default=1))
        if self.batch > MAX_BATCH:
            raise BusError("too_large", f"a batch of {self.batch} is over the limit of {MAX_BATCH}")
        for series in every:
            batch, steps = series.values.shape[:2]
            if batch != self.batch or steps < self._steps:
                raise BusError(
                    "bad_input",
                    f"{series.name} has a batch of {batch} and {steps} time steps; "
                    f"other keys have {self.batch} and {self._steps}",
                )

    def arguments(self, row: int) -> dict[str, Any]:
        *past, (images, state) = (self._step(row, step) for step in range(-self._steps, 0))
        unmapped = {camera: camera for camera in images}  # they have the policy's names, whatever the node's map says
        return {"images": images, "state": state, "past": past, "cameras": unmapped}

    def _step(self, row: int, step: int) -> tuple[dict[str, Image], Floats | None]:
        state = np.zeros(len(groups.joined(self.state_groups)), np.float32)
        for key, places in self.state_groups.items():
            state[places] = self._vectors[key].values[row, step]
        images = {camera: image_at(series, row, step) for camera, series in self._images.items()}
        return images, state if state.size else None


def _places(state_keys: StateKeys, vectors: Mapping[str, Series]) -> groups.Groups:
    widths = {key: series.values.shape[-1] for key, series in vectors.items()}
    if (total := sum(widths.values())) > MAX_STATE_WIDTH:
        raise BusError("too_large", f"the state has {total} values, over the limit of {MAX_STATE_WIDTH}")
    for key, places in state_keys.items():
        if places is not None and len(places) != widths[key]:
            raise BusError("bad_input", f"{vectors[key].name} has {widths[key]} values, not {len(places)}")
    return {key: state_keys[key] or places for key, places in groups.in_order(widths).items()}
