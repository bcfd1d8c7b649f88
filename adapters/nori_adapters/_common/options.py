"""What a caller may vary per request, checked."""

import re
from collections.abc import Mapping
from typing import Any

from nori_bus import BusError, printable

# Chat and image markers. In a prompt they stand for images that are not there, which crashes the model.
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<(?:im|frame|low_res_im)_\w+>")


def whole_number(options: Mapping[str, Any], name: str) -> int | None:
    value = options.get(name)
    if value is None:
        return None
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise BusError("bad_input", f"{name} must be a whole number, not {printable(repr(value), 80)}")


def count(options: Mapping[str, Any], name: str, most: int) -> int | None:
    value = whole_number(options, name)
    if value is not None and not 1 <= value <= most:
        raise BusError("bad_input", f"{name} must be 1 to {most}, not {value}")
    return value


def switch(options: Mapping[str, Any], name: str, default: bool) -> bool:
    value = options.get(name)
    if value is not None and not isinstance(value, bool):
        raise BusError("bad_input", f"{name} must be true or false, not {printable(repr(value), 80)}")
    return default if value is None else value


def check_plain_text(instruction: str) -> None:
    if token := _CONTROL_TOKEN.search(instruction):
        raise BusError(
            "bad_input", f"the instruction holds {printable(token[0], 80)}, which is a control token of the model"
        )
