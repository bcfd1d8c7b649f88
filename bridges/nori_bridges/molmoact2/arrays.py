"""Arrays as the json_numpy library writes them. Only numbers are read, once their size fits their shape."""

from typing import Any

import pybase64

from nori_bus import BusError, printable
from nori_bus.sdk import Floats, array_from_bytes

_DATA = "__numpy__"


def decoded(name: str, value: Any) -> Any:
    """The array or number that `value` stands for, or else `value` itself. `name` is what a refusal calls it."""
    if not isinstance(value, dict) or _DATA not in value:
        return value
    try:
        data = pybase64.b64decode(value[_DATA], validate=True)
        array = array_from_bytes(value.get("dtype"), value.get("shape"), data)
    except (TypeError, ValueError):
        raise BusError("bad_request", f"{printable(name, 80)}: the array's data is not base64") from None
    except BusError as error:
        raise BusError(error.code, f"{printable(name, 80)}: {error.message}") from None  # type: ignore[arg-type]
    return array if array.ndim else array.item()


def encoded(array: Floats) -> dict[str, Any]:
    return {_DATA: pybase64.b64encode_as_string(array.tobytes()), "dtype": array.dtype.str, "shape": array.shape}
