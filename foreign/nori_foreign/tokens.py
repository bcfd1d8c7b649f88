"""Tokens and keys, read from where operators keep them."""

import os
from pathlib import Path

from nori_bus import BusError
from nori_bus.sdk import read_text

_MAX_FILE_BYTES = 2**16


def read_token(file: Path | None, variable: str) -> str:
    """From the file if one is given, else from the variable. Empty if neither is set."""
    token = (read_secret(file) if file else os.environ.get(variable, "")).strip()
    if not token.isprintable() or (file and not token):
        raise BusError("bad_setting", f"{file or variable} must hold the token alone, on one line")
    return token


def read_secret(file: Path) -> str:
    try:
        return read_text(file, _MAX_FILE_BYTES)
    except OSError as error:
        raise BusError("bad_setting", f"cannot read {file}: {error.strerror}") from None
