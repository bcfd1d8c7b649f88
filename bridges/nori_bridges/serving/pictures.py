"""Base64 pictures from a JSON body. A JPEG goes on as it is; any other format is decoded to RGB."""

import re

import pybase64

from nori_bus import BusError, Image
from nori_bus.sdk import decode_picture

_MAX_PREFIX_CHARS = 256
_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/]+")


def read_picture(text: str, name: str, max_chars: int, max_pixels: int) -> Image:
    """`text` is base64, bare or in a data URL. `name` is what a refusal calls it."""
    if len(text) > max_chars:
        raise BusError("too_large", f"{name} has {len(text)} base64 characters, over the limit of {max_chars}")
    try:
        return decode_picture(_decode_base64(text[text.find(",", 0, _MAX_PREFIX_CHARS) + 1 :]), max_pixels)
    except BusError as error:
        raise BusError(error.code, f"{name}: {error.message}") from None  # type: ignore[arg-type]


def _decode_base64(text: str) -> bytes:
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:  # wrapped in lines, URL-safe or unpadded
        bare = _NOT_BASE64.sub("", text.replace("-", "+").replace("_", "/"))
    if len(bare) % 4 == 1:
        raise BusError("bad_input", "it is not base64, or is cut short")
    return pybase64.b64decode(bare + "=" * (-len(bare) % 4))
