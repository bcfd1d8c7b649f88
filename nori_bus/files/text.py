"""The files that users hand us: read up to a limit, and as editors really save them.

Whatever is wrong with one is an OSError, whose `strerror` can follow "cannot read FILE: ".
"""

import errno
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Pairs = list[tuple[str, Any]]


def is_litter(path: Path) -> bool:
    """What a copy or an editor leaves beside a file: macOS's `._NAME` and `.DS_Store`, Emacs's `.#NAME`."""
    return path.name.startswith(".")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise OSError(errno.EFBIG, f"it is over {max_bytes} bytes")
    return data


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    """UTF-8 with or without a BOM, or the UTF-16 that PowerShell's `>` writes."""
    data = read_bytes(path, max_bytes)
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeError:
        raise OSError(errno.EILSEQ, "it is not UTF-8 text; save it as UTF-8") from None


def without_repeats(pairs: Pairs) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key} is given twice")
        fields[key] = value
    return fields


def read_json(path: Path, max_bytes: int, to_dict: Callable[[Pairs], dict[str, Any]] = without_repeats) -> Any:
    """`to_dict=dict` takes the last of a repeated key, for a file whose own library does."""
    text = read_text(path, max_bytes)
    try:
        return json.loads(text, object_pairs_hook=to_dict)
    except json.JSONDecodeError as error:
        raise OSError(errno.EINVAL, f"{error}: it is not plain JSON" if text.strip() else "it is empty") from None
    except (ValueError, RecursionError) as error:
        raise OSError(errno.EINVAL, str(error)) from None
