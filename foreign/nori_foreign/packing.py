"""msgpack with arrays in it, in the three ways that openpi, vLLM-Omni and GR00T write them.

Whatever the bytes, unpacking gives plain data and numeric arrays, or raises a BusError. Nothing is unpickled.
"""

import io
import math
import re
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgpack
import msgpack_numpy
import msgspec
import numpy as np
from numpy.typing import NDArray

from nori_bus import BusError, printable
from nori_bus.sdk import array_from_bytes

ArrayFormat = Literal["openpi", "nd", "npy"]  # "nd" is msgpack-numpy's

MAX_ITEMS = 2**12  # in one list or map
MAX_VALUES = 2**17  # in all of them; an array counts as its few fields

_TEXT_DTYPE = re.compile(r"<U\d{1,7}|\|S\d{1,7}")
_MAX_NPY_HEADER_BYTES = 1024


class Unpacked(NamedTuple):
    content: Any  # maps have str keys where the sender used bin; arrays are read-only
    array_format: ArrayFormat | None  # None if it held no array


def pack(content: object, array_format: ArrayFormat) -> bytes:
    return msgspec.msgpack.encode(content, enc_hook=_WRITERS[array_format])


def unpack(data: bytes | memoryview) -> Unpacked:
    reader = _Reader()
    try:
        content = msgpack.unpackb(
            data,
            object_hook=reader.on_map,
            list_hook=reader.on_list,
            max_array_len=MAX_ITEMS,
            max_map_len=MAX_ITEMS,
        )
    except msgpack.StackError:
        raise BusError("too_large", "the message is nested too deeply") from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        if "exceeds max_" in str(error):
            raise BusError("too_large", f"a list or map has over {MAX_ITEMS} items; send it as an array") from None
        why = printable(str(error), 200) or "it has an invalid byte"
        raise BusError("bad_request", f"the message is not usable msgpack: {why}") from None
    return Unpacked(content, reader.array_format)


class _Reader:
    def __init__(self) -> None:
        self.array_format: ArrayFormat | None = None
        self._values = 0

    def on_list(self, items: list[Any]) -> list[Any]:
        self._count(len(items))
        return items

    def on_map(self, written: dict[str | bytes, Any]) -> Any:
        self._count(len(written))
        fields = {_text(key): value for key, value in written.items()}
        if "__npgeneric__" in fields:
            return fields.get("data")
        if "__ndarray__" in fields:
            self.array_format = "openpi"
            return self._array(_text(fields.get("dtype")), fields.get("shape"), fields.get("data"))
        if "__ndarray_class__" in fields:
            self.array_format = "npy"
            return self._npy_array(fields.get("as_npy"))
        if "nd" in fields and "data" in fields:
            self.array_format = "nd"
            if _text(fields.get("kind")) in ("O", "V"):
                raise BusError("bad_request", "object and record arrays are refused: send numbers")
            array = self._array(_text(fields.get("type")), fields.get("shape") if fields["nd"] else (), fields["data"])
            return array if fields["nd"] or isinstance(array, str) else array.item()
        return fields

    def _count(self, values: int) -> None:
        self._values += values + 1
        if self._values > MAX_VALUES:
            raise BusError("too_large", f"the message has over {MAX_VALUES} values; send them as arrays")

    def _array(self, dtype: object, shape: object, data: object) -> Any:
        if dtype in ("|O", "O"):
            raise BusError("bad_request", "object arrays are refused: send numbers")
        if not (isinstance(dtype, str) and _TEXT_DTYPE.fullmatch(dtype) and isinstance(shape, list | tuple)):
            return array_from_bytes(dtype, shape, data)
        # Prompts sometimes come as arrays of text. They become one str, or a flat list.
        encoded = array_from_bytes("u1", [*shape, np.dtype(dtype).itemsize], data)
        self._count(count := math.prod(shape))
        encoding = "utf-32-le" if "U" in dtype else "utf-8"
        texts = [row.tobytes().decode(encoding).rstrip("\0") for row in encoded.reshape(count, encoded.shape[-1])]
        return texts if shape else texts[0]

    def _npy_array(self, file: object) -> Any:
        """Not `np.load`, which allocates what the header claims before it looks at the size."""
        try:
            stream = io.BytesIO(file)  # type: ignore[arg-type]  # any other type is refused below
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of Python's own parser, on a damaged header
                shape, is_fortran, dtype = read(stream, max_header_size=_MAX_NPY_HEADER_BYTES)
        except Exception:  # the header is Python source, and its parser raises many types
            raise BusError("bad_request", "an array is not a .npy file, or its header is damaged") from None
        self._count(MAX_VALUES // MAX_ITEMS)  # parsing a header is slow
        array = self._array(
            dtype.str, shape[::-1] if is_fortran else shape, memoryview(stream.getvalue())[stream.tell() :]
        )
        return array.T if is_fortran and isinstance(array, np.ndarray) else array


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _as_openpi(array: NDArray[Any]) -> object:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return {b"__ndarray__": True, b"data": data, b"dtype": array.dtype.str, b"shape": array.shape}


def _as_nd(array: NDArray[Any]) -> object:
    if array.dtype.kind not in "biuf":  # msgpack-numpy would pickle it
        raise BusError("bad_request", f"only numeric arrays can be sent, not dtype {array.dtype}")
    return msgpack_numpy.encode(array) | {b"data": array.tobytes()}


def _as_npy(array: NDArray[Any]) -> object:
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array), allow_pickle=False)
    return {"__ndarray_class__": True, "as_npy": file.getvalue()}


_WRITERS: dict[ArrayFormat, Callable[[Any], object]] = {"openpi": _as_openpi, "nd": _as_nd, "npy": _as_npy}
