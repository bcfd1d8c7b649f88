"""An observation's values, each brought to the axes (batch, time, ...). A client may leave out batch, or both."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nori_bus import BusError, Image, printable
from nori_bus.sdk import as_floats
from nori_foreign.observation_keys import dotted

_PROMPT_PREFIXES = ("prompt", "language", "annotation", "task")


class Series(NamedTuple):
    name: str  # the key, fit to print
    values: NDArray[Any]  # (batch, time, ...), oldest first
    is_batched: bool

    @classmethod
    def of(cls, key: str, values: NDArray[Any], own_axes: int, shapes: str) -> "Series":
        if not own_axes <= values.ndim <= own_axes + 2 or not values.size:
            raise BusError("bad_input", f"{printable(key)} has shape {values.shape}, not {shapes}")
        return cls(printable(key), values[(None,) * (own_axes + 2 - values.ndim)], values.ndim == own_axes + 2)


def read_vectors(key: str, value: object) -> Series:
    values = np.atleast_1d(as_floats(value, printable(key)))
    return Series.of(key, values, 1, "(width), (time, width) or (batch, time, width)")


def read_images(key: str, value: object, *, prefer_channels_first: bool) -> Series:
    shapes = "(height, width, 3) or (3, height, width), after any batch and time axes"
    if isinstance(value, bytes):  # a JPEG file
        return Series(printable(key), np.array([[value]], object), False)
    if not isinstance(value, np.ndarray):
        raise BusError("bad_input", f"{printable(key)} must be an array or a JPEG, not a {type(value).__name__}")
    if value.dtype != np.uint8 and value.dtype.kind != "f":
        raise BusError("bad_input", f"{printable(key)} is {value.dtype}: send uint8, or floats from 0 to 1")
    series = Series.of(key, value, 3, shapes)
    first, _, last = value.shape[-3:]
    if first == 3 and (last != 3 or prefer_channels_first):
        return series._replace(values=np.moveaxis(series.values, -3, -1))
    if last != 3:
        raise BusError("bad_input", f"{series.name} has shape {value.shape}, not {shapes}")
    return series


def image_at(series: Series, row: int, step: int) -> Image:
    """It may copy the pixels, so keep it off the event loop."""
    pixels = series.values[row, step]
    try:
        if isinstance(pixels, bytes):
            return Image.of(pixels)
        if pixels.dtype.kind == "f":
            if not 0 <= pixels.min() <= pixels.max() <= 1:  # NaN fails it too
                raise BusError("bad_input", "float pixels must be from 0 to 1")
            pixels = np.rint(pixels.astype(np.float32) * 255).astype(np.uint8)
        return Image("raw", pixels.shape[0], pixels.shape[1], np.ascontiguousarray(pixels).reshape(-1).data)
    except BusError as error:
        raise BusError(error.code, f"{series.name}: {error.message}") from None  # type: ignore[arg-type]


def read_prompts(observation: Mapping[str, Any], batch: int, default: str) -> list[str]:
    """One for each row of the batch."""
    keys = (key for prefix in _PROMPT_PREFIXES for key in observation if dotted(key).partition(".")[0] == prefix)
    key = next((key for key in keys if observation[key] is not None), None)
    if key is None:
        return [default] * batch
    rows = observation[key] if isinstance(observation[key], list) else [observation[key]] * batch
    newest = [row[-1] if isinstance(row, list) and row else row for row in rows]
    if len(newest) != batch or not all(isinstance(text, str | bytes) for text in newest):
        raise BusError("bad_input", f"{printable(key)} must be text, or a list of {batch}: one for each in the batch")
    return [(text.decode(errors="replace") if isinstance(text, bytes) else text) or default for text in newest]
