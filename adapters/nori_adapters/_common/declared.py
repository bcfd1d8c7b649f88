"""What weights do not say about themselves: their rate, joint names, units and meaning, and who may declare them."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from nori_adapters._common.checkpoint import Checkpoint, Pairs, once_each, read_json
from nori_bus import BusError, printable
from nori_bus.sdk import convert_setting, suggestion

log = logging.getLogger(__name__)

T = TypeVar("T")

SIDECAR_NAME = "nori_meta.json"


class Declared(msgspec.Struct, frozen=True, kw_only=True):
    chunk_hz: Annotated[float, msgspec.Meta(gt=0)] | None = None
    joints: tuple[str, ...] = ()
    state_names: tuple[str, ...] = ()  # only where they differ from `joints`
    units: str | None = None
    action_kinds: Any = None  # these two as the node's settings are written, or as maps: the node reads them
    rotations: Any = None

    def meaning(self, stated: "Declared") -> dict[str, Any]:
        """Fields of Meta. `stated` is the part of this that people declared."""
        said = {name: value for name in ("action_kinds", "rotations") if (value := getattr(self, name))}
        return {**said, "implied": tuple(name for name in said if not getattr(stated, name))}

    def over(self, weaker: "Declared") -> "Declared":
        return Declared(**{name: getattr(self, name) or getattr(weaker, name) for name in _FIELDS})


_FIELDS = Declared.__struct_fields__


class _Sidecar(Declared, frozen=True, kw_only=True):
    version: int = 1


def kinds_of_control_mode(mode: object, names: Sequence[str], mask: object, dof: int) -> dict[str, str]:
    """MolmoAct2's are such as `delta end-effector pose`. They say nothing of a gripper, which its stats mask."""
    if not str(mode).lower().startswith("delta"):
        return {}
    usual = [True] * (dof - 1) + [bool(names)]  # with neither names nor a mask, the last may be a gripper
    is_moved = mask if isinstance(mask, list) and len(mask) == dof else usual
    grippers = [at for at, name in enumerate(names) if "gripper" in name.lower()]
    return {str(at): "delta" for at in range(dof) if is_moved[at] and at not in grippers}


def read_sidecar(checkpoint: Checkpoint) -> Declared:
    folders = dict.fromkeys((checkpoint.folder, checkpoint.named_folder))
    found = [path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower() == SIDECAR_NAME]
    if not found:
        return Declared()
    path, *others = found
    for other in others:
        log.warning("%s is ignored, since there is %s", printable(str(other)), printable(str(path)))
    fields = read_json(path, dict[str, Any], _lower_case_keys)
    if fields.get("version", 1) not in (1, "1"):
        version = printable(str(fields["version"]))
        raise checkpoint.refusal(f"has a {SIDECAR_NAME} of version {version}, and this nori-bus reads version 1")
    _check_unknown(path, fields)
    return read_json(path, _Sidecar, _lower_case_keys)


def from_variable(name: str, wanted: Any, default: T) -> T:
    """One of the older HTTP server's environment variables. An empty one counts as unset."""
    text = os.environ.get(name, "").strip()
    value: T = convert_setting(name, text, wanted) if text else default
    return value


def required_model(model: str, variable: str | None = None, default: str = "") -> str:
    chosen = model or (from_variable(variable, str, default) if variable else "")
    if not chosen:
        raise BusError("bad_setting", "this kind needs --model")
    return chosen


def _lower_case_keys(pairs: Pairs) -> dict[str, Any]:
    fields = once_each([(key.strip().lower(), value) for key, value in pairs], "is given twice")
    return {key: value for key, value in fields.items() if value is not None}


def _check_unknown(path: Path, fields: dict[str, Any]) -> None:
    known = _Sidecar.__struct_fields__
    for name in sorted(fields.keys() - set(known)):
        if re.fullmatch(r"actions?.?kinds?", name):  # if it were ignored, deltas would be played as positions
            raise BusError("load_failed", printable(f"{path} has the field {name}: write it as action_kinds"))
        log.warning("%s: ignoring %s; %s", printable(str(path)), printable(name), suggestion(name, known))
