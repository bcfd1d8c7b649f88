"""`--set KEY=VALUE` text, turned into the typed keyword arguments of a constructor."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from nori_bus.errors import BusError, printable, suggestion

_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


def adapter_settings(model: str | None, settings: dict[str, str]) -> dict[str, object]:
    if model is not None and "model" in settings:
        raise BusError("bad_setting", "give --model or --set model=, not both")
    return {**settings, **({} if model is None else {"model": model})}


def keyword_arguments(
    factory: Callable[..., object], settings: Mapping[str, object], shared: Iterable[str] = ()
) -> dict[str, Any]:
    """Convert each setting to its parameter's type. A name in `shared` is passed only if it is a parameter."""
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    hints = typing.get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
    arguments = {}
    for name, value in settings.items():
        if name in named:
            default = named[name].default
            unannotated = Any if default in (None, inspect.Parameter.empty) else type(default)
            arguments[name] = convert_setting(name, value, hints.get(name, unannotated))
        elif name in shared:
            continue
        elif takes_any:
            arguments[name] = value
        else:
            known = suggestion(name, {*named, *shared})
            raise BusError("bad_setting", f"there is no setting {printable(name)}; {known}")
    for name, parameter in named.items():
        if parameter.default is inspect.Parameter.empty and name not in arguments:
            flag = "--model" if name == "model" else f"--set {name}=..."
            raise BusError("bad_setting", f"this kind needs {flag}")
    return arguments


def convert_setting(name: str, value: object, wanted: Any) -> Any:
    """As `--set NAME=VALUE` becomes an argument of the type `wanted`."""
    try:
        parsed = _parse(value, wanted) if isinstance(value, str) else value
        return msgspec.convert(parsed, wanted, strict=False, dec_hook=_path)
    except (msgspec.ValidationError, ValueError) as error:
        raise BusError("bad_setting", f"{name}={printable(str(value))} is not valid: {error}") from None


def _parse(text: str, wanted: Any) -> object:
    """Lists are written `a,b` and maps `a:x,b:y`."""
    is_union = typing.get_origin(wanted) in (typing.Union, types.UnionType)
    kinds = {typing.get_origin(kind) or kind for kind in (typing.get_args(wanted) if is_union else [wanted])}
    items = [item.strip() for item in text.split(",") if item.strip()]
    if dict in kinds:
        if not all(":" in item for item in items):
            raise ValueError("write it as name:value,name:value")
        return {key.strip(): value.strip() for key, value in (item.split(":", 1) for item in items)}
    if kinds & {list, tuple}:
        return items
    return _BOOLEANS.get(text.lower(), text) if bool in kinds else text


def _path(wanted: type, value: object) -> Path:
    if wanted is not Path or not isinstance(value, str | Path):
        raise ValueError(f"a setting cannot be a {wanted.__name__}")
    return Path(value).expanduser()
