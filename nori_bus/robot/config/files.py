"""A robot's JSON files, profiles and calibrations: a fault in one names the file and what it is for."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nori_bus.errors import BusError, printable
from nori_bus.files.text import read_json

MAX_FILE_BYTES = 2**20

Parsed = TypeVar("Parsed")


def read_object(path: Path, what: str) -> dict[str, Any]:
    try:
        fields = read_json(path, MAX_FILE_BYTES)
    except OSError as error:
        raise bad_file(path, what, error.strerror) from None
    if not isinstance(fields, dict):
        raise bad_file(path, what, "it must hold one JSON object")
    return fields


def parse(fields: object, wanted: type[Parsed], path: Path, what: str) -> Parsed:
    try:
        return msgspec.convert(fields, wanted, strict=False)
    except msgspec.ValidationError as error:
        raise bad_file(path, what, error) from None


def bad_file(path: Path, what: str, problem: object) -> BusError:
    return BusError("bad_setting", f"cannot use the {what} {printable(str(path))}: {printable(str(problem))}")
