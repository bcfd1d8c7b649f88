"""A robot's JSON files, profiles and calibrations: a fault in one names the file and what it is for."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nori_bus.errors import BusError, printable
from nori_bus.files import read_bytes

MAX_FILE_BYTES = 2**20

Parsed = TypeVar("Parsed")


def read_object(path: Path, what: str) -> dict[str, Any]:
    try:
        data = read_bytes(path, MAX_FILE_BYTES)
        fields = json.loads(data, object_pairs_hook=_without_repeats)  # from bytes, it sees a BOM or UTF-16
    except OSError as error:
        raise bad_file(path, what, error.strerror) from None
    except json.JSONDecodeError as error:
        raise bad_file(path, what, f"it is not plain JSON: {error}" if data.strip() else "it is empty") from None
    except (ValueError, RecursionError) as error:
        raise bad_file(path, what, error) from None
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key} is given twice")
        fields[key] = value
    return fields
