"""Values as people and scripts read them. No pixel is ever printed."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import yaml

from nori_bus.errors import BusError, printable, suggestion
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image

_WHOLE_UP_TO = 16  # items of a list; a longer one shows its ends
_ROWS_WHOLE_UP_TO = 6
_ENDS = 3
_WHOLE_KEYS_UP_TO = 64
_WHOLE_CHARS_UP_TO = 400


def plain(value: object) -> Any:
    """As lists, maps, numbers and text. An image or a blob becomes its description, and unset fields are left out."""
    match value:
        case Image() | Depth():
            return {"encoding": value.encoding, "height": value.height, "width": value.width, "bytes": len(value.data)}
        case bytes() | memoryview():
            return {"bytes": len(value)}
        case msgspec.Struct():
            return {name: plain(field) for name, field in _set_fields(value).items()}
        case np.ndarray() | np.generic():
            # By way of text, so that a float32's 0.1 does not become 0.10000000149.
            exact = value.astype(str).astype(float) if value.dtype == np.float32 else value
            return exact.tolist() if value.dtype.kind in "biuf" else str(value)
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case None | int() | float() | str():
            return value
    return str(value)


def _set_fields(struct: msgspec.Struct) -> dict[str, Any]:
    fields = msgspec.structs.asdict(struct)
    if not struct.__struct_config__.omit_defaults:
        return fields
    return {
        name: value
        for name, value in fields.items()
        if value is not None and not (isinstance(value, str | list | dict) and not value)
    }


def abbreviated(data: Any) -> Any:
    if isinstance(data, float):
        return float(f"{data:.6g}") if abs(data) < 1000 else round(data, 3)
    if isinstance(data, str) and len(data) > _WHOLE_CHARS_UP_TO:
        return f"{data[:_WHOLE_CHARS_UP_TO]}... {len(data) - _WHOLE_CHARS_UP_TO} more"
    if isinstance(data, dict):
        more = {"...": f"{len(data) - _WHOLE_KEYS_UP_TO} more"} if len(data) > _WHOLE_KEYS_UP_TO else {}
        return {key: abbreviated(item) for key, item in list(data.items())[:_WHOLE_KEYS_UP_TO]} | more
    if isinstance(data, list):
        if len(data) > (_ROWS_WHOLE_UP_TO if data and isinstance(data[0], list) else _WHOLE_UP_TO):
            data = [*data[:_ENDS], f"({len(data) - 2 * _ENDS} more)", *data[-_ENDS:]]
        return [abbreviated(item) for item in data]
    return data


def field_of(data: Any, path: str) -> Any:
    """`a.b.0`. A key may have dots of its own, as `elbow.pos` does."""
    rest = path
    while rest:
        items = dict(enumerate(data)) if isinstance(data, list) else data if isinstance(data, dict) else {}
        by_name = {str(key): item for key, item in items.items()}
        if not (found := [name for name in by_name if f"{rest}.".startswith(f"{name}.")]):
            hint = suggestion(rest.partition(".")[0], by_name)
            raise BusError("bad_setting", f"the message has no field {printable(path)}; {hint}")
        name = max(found, key=len)
        data, rest = by_name[name], rest[len(name) + 1 :]
    return data


def as_json(data: Any) -> str:
    """One line of strict JSON, in which a number that is not finite is null."""
    return json.dumps(msgspec.json.decode(msgspec.json.encode(data)))


def as_yaml(data: Any) -> str:
    text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True)
    return "\n".join(printable(line, len(line)) for line in text.removesuffix("...\n").rstrip("\n").split("\n"))


def size(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.3g} GB"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return "-"
    if abs(seconds) < 0.9995:
        return f"{seconds * 1e3:.{1 if abs(seconds) < 0.01 else 0}f} ms"
    if abs(seconds) < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if abs(seconds) < 7200 else f"{seconds / 3600:.1f} h"


def rows_shown(rows: Sequence[Any]) -> list[int | None]:
    """The numbers of the rows to print, with None for the gap."""
    if len(rows) <= 2 * _ROWS_WHOLE_UP_TO:
        return list(range(len(rows)))
    return [*range(_ENDS), None, *range(len(rows) - _ENDS, len(rows))]
