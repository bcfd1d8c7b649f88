"""One foreign observation, checked and arranged as the arguments of `act`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nori_bridges.serving.keyed import groups, history
from nori_bridges.serving.keyed.key_map import KeyMap, StateKeys, is_state_group
from nori_bridges.serving.keyed.values import Series, image_at, read_images, read_vectors
from nori_bus import BusError, Image, Meta
from nori_bus.sdk import Floats
from nori_bus.sdk.limits import MAX_STATE_WIDTH
from nori_foreign.robots import Preset

MAX_BATCH = 64


class KeyedInputs:
    """Making one copies no pixels."""

    def __init__(self, observation: Mapping[str, Any], key_map: KeyMap, preset: Preset | None, meta: Meta) -> None:
        is_channels_first = bool(preset and preset.is_channels_first)
        self._images = {
            camera: read_images(key, observation[key], prefer_channels_first=is_channels_first)
            for camera, key in key_map.cameras(observation, preset).items()
        }
        state_keys = key_map.state(observation, preset)
        self._vectors = {key: read_vectors(key, observation[key]) for key in state_keys}
        self.state_groups = _places(state_keys, self._vectors)
        self.is_grouped = any(map(is_state_group, state_keys))

        self._frame_times, self._state_times = history.steps_back(meta, "video"), history.steps_back(meta, "state")
        every = [(series, self._frame_times) for series in self._images.values()]
        every += [(series, self._state_times) for series in self._vectors.values()]
        self.is_batched = any(series.is_batched for series, _ in every)
        self.batch = max((len(series.values) for series, _ in every), default=1)
        self._oldest = max((times[-series.values.shape[1] :][0] for series, times in every), default=0)
        if self.batch > MAX_BATCH:
            raise BusError("too_large", f"a batch of {self.batch} is over the limit of {MAX_BATCH}")
        for series, times in every:
            batch, steps = series.values.shape[:2]
            needed = -_index(times, self._oldest)
            # GR00T's steps lie far apart, so the last few of a longer run would be the wrong ones.
            is_too_long = steps > len(times) > 1 and history.own_modalities(meta)
            if batch != self.batch or steps < needed or is_too_long:
                raise BusError(
                    "bad_input",
                    f"{series.name} has a batch of {batch} and {steps} time steps; "
                    f"it needs a batch of {self.batch}, like the other keys, and {needed} time steps",
                )

    def arguments(self, row: int) -> dict[str, Any]:
        *past, (images, state) = (self._step(row, back) for back in range(self._oldest, -1, -1))
        unmapped = {camera: camera for camera in images}  # they have the policy's names, whatever the node's map says
        return {"images": images, "state": state, "past": past, "cameras": unmapped}

    def _step(self, row: int, back: int) -> tuple[dict[str, Image], Floats | None]:
        state = np.zeros(len(groups.joined(self.state_groups)), np.float32)
        for key, places in self.state_groups.items():
            state[places] = self._vectors[key].values[row, _index(self._state_times, back)]
        at = _index(self._frame_times, back)
        images = {camera: image_at(series, row, at) for camera, series in self._images.items()}
        return images, state if state.size else None


def _index(times: list[int], back: int) -> int:
    """From the end of a time axis. A step that the policy does not read is filled with the next that it does."""
    return -sum(time <= back for time in times)


def _places(state_keys: StateKeys, vectors: Mapping[str, Series]) -> groups.Groups:
    widths = {key: series.values.shape[-1] for key, series in vectors.items()}
    if (total := sum(widths.values())) > MAX_STATE_WIDTH:
        raise BusError("too_large", f"the state has {total} values, over the limit of {MAX_STATE_WIDTH}")
    for key, places in state_keys.items():
        if places is not None and len(places) != widths[key]:
            raise BusError("bad_input", f"{vectors[key].name} has {widths[key]} values, not {len(places)}")
    return {key: state_keys[key] or places for key, places in groups.in_order(widths).items()}
