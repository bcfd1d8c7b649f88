"""How an observation is written for the remote server, and how its actions are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from nori_bus import BusError, Observation
from nori_bus.sdk import Floats, Pixels, as_floats, listing
from nori_foreign.observation_keys import nest


@dataclass(frozen=True, kw_only=True)
class Layout:
    cameras: Mapping[str, str]  # the camera's name on the bus -> its key
    state: Mapping[str, int]  # key -> width, in the state's order
    action_keys: Sequence[str]
    image_size: tuple[int, int] | None
    is_channels_first: bool
    is_batched: bool

    def write(self, observation: Observation) -> dict[str, Any]:
        arrays: dict[str, NDArray[Any]] = {}
        for camera, key in self.cameras.items():
            pixels = observation.images[camera]
            pixels = _letterboxed(pixels, *self.image_size) if self.image_size else pixels
            arrays[key] = pixels.transpose(2, 0, 1) if self.is_channels_first else pixels
        ends = np.cumsum(list(self.state.values()), dtype=int)
        arrays |= zip(self.state, np.split(observation.state, ends), strict=False)
        shaped = {key: array[None, None] if self.is_batched else array for key, array in arrays.items()}
        return nest({**shaped, "prompt": observation.instruction})

    def read(self, reply: object) -> Floats:
        """openpi wraps the actions in a map. vLLM-Omni sends them bare, or by name."""
        actions = reply.get("actions", reply) if isinstance(reply, dict) else reply
        if not isinstance(actions, dict):
            return _rows(actions, "the remote server's answer")
        keys = self.action_keys or (list(actions) if len(actions) == 1 else ())
        if not keys or not set(keys) <= actions.keys():
            raise BusError(
                "bad_output",
                f"the remote server's answer has {listing(actions)}: name the actions among them, in the order of "
                "the joints, with --set action_keys=a,b",
            )
        parts = [_rows(actions[key], f"the remote server's {listing([key])}") for key in keys]
        if len({len(part) for part in parts}) > 1:
            raise BusError("bad_output", f"the remote server's {listing(keys)} differ in their number of rows")
        return np.concatenate(parts, axis=1)


def _rows(values: object, what: str) -> Floats:
    rows = as_floats(values, what, "bad_output")
    if rows.ndim not in (1, 2) and rows.shape[:-2] != (1,):
        raise BusError("bad_output", f"{what} has shape {rows.shape}, not (rows, values)")
    return np.atleast_2d(rows[0] if rows.ndim == 3 else rows)


def _letterboxed(pixels: Pixels, height: int, width: int) -> Pixels:
    """The same pixels as openpi's clients send: scaled to fit, and centred on black."""
    shrink = max(pixels.shape[0] / height, pixels.shape[1] / width)
    fitted = max(1, int(pixels.shape[1] / shrink)), max(1, int(pixels.shape[0] / shrink))
    box = PIL.Image.new("RGB", (width, height))
    corner = (width - fitted[0]) // 2, (height - fitted[1]) // 2
    box.paste(PIL.Image.fromarray(pixels).resize(fitted, PIL.Image.Resampling.BILINEAR), corner)
    return np.asarray(box)
