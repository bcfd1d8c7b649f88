"""Arrays in msgpack-numpy's format, with a decoder that can only ever build numbers.

`msgpack_numpy.decode` unpickles object arrays, so it is never called.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgpack_numpy
import numpy as np
from numpy.typing import NDArray

from nori_bus.errors import BusError, Code, printable
from nori_bus.wire.limits import MAX_ARRAY_DIMENSIONS

Floats = NDArray[np.float32]

_NUMERIC_DTYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


def encode_array(array: NDArray[Any]) -> dict[bytes, Any]:
    if array.dtype.kind not in "biuf":
        raise BusError("bad_request", f"only numeric arrays can be sent, not dtype {array.dtype}")
    encoded: dict[bytes, Any] = msgpack_numpy.encode(array)
    encoded[b"data"] = array.tobytes()
    return encoded


def array_from_bytes(dtype: object, shape: object, data: object) -> NDArray[Any]:
    """A read-only view of `data`, once dtype and shape, both a stranger's, are shown to describe it."""
    if not isinstance(dtype, str) or not _NUMERIC_DTYPE.fullmatch(dtype):
        raise BusError("bad_request", f"array dtype {printable(repr(dtype), 40)} is not a bool, integer or float type")
    if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= 0 for size in shape):
        raise BusError("bad_request", "an array's shape must be a list of sizes")
    if len(shape) > MAX_ARRAY_DIMENSIONS or math.prod(size or 1 for size in shape) >= 2**32:
        raise BusError(
            "too_large" if len(shape) > MAX_ARRAY_DIMENSIONS else "bad_request",  # no message holds that many
            f"an array's shape must be at most {MAX_ARRAY_DIMENSIONS} sizes, with under 2^32 items in all",
        )
    if not isinstance(data, bytes | memoryview):
        raise BusError("bad_request", "an array's data must be binary")
    needed_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if needed_bytes != len(data):
        raise BusError(
            "bad_request", f"a {dtype} array of shape {list(shape)} has {needed_bytes} bytes, not {len(data)}"
        )
    return np.frombuffer(data, dtype).reshape(shape)


def decode_array(fields: dict[Any, Any]) -> Any:
    """A msgpack `object_hook`: the array or scalar that a map stands for, or else the map itself."""
    if b"nd" not in fields:
        return fields
    if fields.get(b"kind") in (b"O", b"V"):
        raise BusError("bad_request", "object and record arrays are refused: send numbers")
    if fields[b"nd"] is False:
        return array_from_bytes(fields.get(b"type"), (), fields.get(b"data")).item()
    return array_from_bytes(fields.get(b"type"), fields.get(b"shape"), fields.get(b"data"))


def as_floats(values: object, what: str, code: Code = "bad_input") -> Floats:
    """A float32 copy of numbers. Text, ragged rows and the like are refused, not converted."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise BusError(code, f"{what} is not an array of numbers: {printable(str(error), 200)}") from None
    if array.dtype.kind not in "biuf":
        found = "a map" if isinstance(values, Mapping) else f"{array.dtype.name} values"
        raise BusError(code, f"{what} must hold numbers, not {found}")
    if array.dtype == np.float32:
        return array.copy()  # `errstate` costs more than the copy
    with np.errstate(over="ignore", invalid="ignore"):  # too large becomes inf, which callers refuse
        return array.astype(np.float32)
