"""nanoGPT's `meta.pkl`, read without unpickling it.

The standard library only splits the file into opcodes. The few that build plain data are carried out here, and any
other is refused, so nothing is ever imported or called.
"""

import pickletools
from pathlib import Path
from typing import Any

from nori_bus import BusError, printable

_MAX_BYTES = 2**26

_IGNORED = {"PROTO", "FRAME"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES"),
}
# The items that each takes off the stack. The others of their kind take all back to the last mark.
_ITEM_COUNTS = {
    **{"EMPTY_DICT": 0, "EMPTY_LIST": 0, "EMPTY_TUPLE": 0, "EMPTY_SET": 0},
    **{"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2},
}
_TAKING_TO_MARK = {"DICT", "LIST", "TUPLE", "APPENDS", "ADDITEMS", "SETITEMS"}


def read_vocabulary(path: Path) -> dict[str, int]:
    """Token -> id, in the order of the ids."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise ValueError(f"it is over {_MAX_BYTES} bytes")
        return _checked(read_plain_data(data))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise BusError("load_failed", printable(f"cannot use the vocabulary {path}: {reason}")) from None


def read_plain_data(data: bytes) -> Any:
    """Numbers, text, bytes, dicts and lists. Tuples and sets come back as lists."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(data):
            name = opcode.name
            if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            elif name == "MARK":
                marks.append(len(stack))
            elif name in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name in ("GET", "BINGET", "LONG_BINGET"):
                stack.append(memo[argument or 0])
            elif name in _ITEM_COUNTS or name in _TAKING_TO_MARK:
                count = _ITEM_COUNTS[name] if name in _ITEM_COUNTS else len(stack) - marks.pop()
                _build(name, [stack.pop() for _ in range(count)][::-1], stack)
            elif name not in _IGNORED and name != "STOP":
                raise ValueError(f"it holds more than plain data (opcode {name}), and a pickle can run code")
        return stack.pop()
    except (LookupError, TypeError, AttributeError):
        raise ValueError("it is damaged, or has keys that are not numbers or text") from None


def _build(name: str, items: list[Any], stack: list[Any]) -> None:
    if name.endswith("DICT"):
        stack.append(dict(zip(items[::2], items[1::2], strict=True)))
    elif name.startswith("SETITEM"):
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    elif name.startswith(("APPEND", "ADDITEMS")):
        stack[-1].extend(items)
    else:
        stack.append(items)


def _checked(meta: Any) -> dict[str, int]:
    ids = meta.get("stoi") if isinstance(meta, dict) else None
    if not ids or not isinstance(ids, dict) or not all(type(k) is str and type(v) is int for k, v in ids.items()):
        raise ValueError("it has no stoi that maps tokens to whole numbers")
    size = meta.get("vocab_size", len(ids))
    if size != len(ids) or sorted(ids.values()) != list(range(len(ids))):
        raise ValueError(f"the ids in stoi must run from 0 to vocab_size - 1, each once; it has {len(ids)} tokens")
    return dict(sorted(ids.items(), key=lambda pair: pair[1]))
