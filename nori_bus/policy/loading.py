"""From a kind and its settings to an adapter whose meta is complete and consistent."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from nori_bus.errors import BusError, listing
from nori_bus.plugins import ADAPTERS
from nori_bus.policy.adapter import Adapter
from nori_bus.policy.identity import default_checkpoint
from nori_bus.policy.settings import convert_setting, keyword_arguments
from nori_bus.wire.meta import ABILITIES, Meta

# Settings that every kind takes. They overrule what the adapter says.
_META_SETTINGS: dict[str, Any] = {
    "chunk_hz": float,
    "joints": tuple[str, ...],
    "state_names": tuple[str, ...],
    "units": str,
}


def build_adapter(
    kind: str,
    settings: Mapping[str, object],
    *,
    load: bool = True,
    before_load: Callable[[Meta], None] = lambda meta: None,
) -> Adapter:
    """With `load=False`, the adapter can describe itself but not run."""
    adapter_class = ADAPTERS.find(kind, Adapter)
    overrides = {
        name: convert_setting(name, settings[name], wanted)
        for name, wanted in _META_SETTINGS.items()
        if name in settings
    }
    arguments = keyword_arguments(adapter_class, settings, _META_SETTINGS)
    adapter = adapter_class(**arguments)
    adapter.meta = _complete(adapter, kind, arguments, overrides)
    if load:
        before_load(adapter.meta)
        adapter.load()
        adapter.meta = _complete(adapter, kind, arguments, overrides)
    return adapter


def check_settings(kind: str, settings: Mapping[str, object]) -> None:
    """Refuse a setting's wrong name or type. The adapter is imported, and not built."""
    keyword_arguments(ADAPTERS.find(kind, Adapter), settings, _META_SETTINGS)
    for name in _META_SETTINGS.keys() & settings.keys():
        convert_setting(name, settings[name], _META_SETTINGS[name])


def _complete(adapter: Adapter, kind: str, arguments: Mapping[str, Any], overrides: Mapping[str, Any]) -> Meta:
    if not isinstance(getattr(adapter, "meta", None), Meta):
        raise BusError("load_failed", f"{kind} must set `meta` to a nori_bus.Meta")
    try:  # an adapter may well have used lists and numpy numbers
        fields = msgspec.to_builtins(adapter.meta, enc_hook=lambda value: value.tolist())
        meta = msgspec.convert({**fields, **overrides}, Meta)
    except (msgspec.ValidationError, AttributeError) as error:
        raise BusError("load_failed", f"the meta of {kind} is not valid: {error}") from None

    dof = meta.dof or len(meta.joints)
    state_dim = (len(meta.state_names) or dof) if meta.state_dim is None else meta.state_dim
    meta = replace(
        meta,
        kind=meta.kind or kind,
        dof=dof,
        min_images=len(meta.cameras) if meta.min_images is None else meta.min_images,
        max_images=len(meta.cameras) if meta.max_images is None else meta.max_images,
        state_dim=state_dim,
        min_state_dim=state_dim if meta.min_state_dim is None else meta.min_state_dim,
        state_names=meta.state_names or (meta.joints if len(meta.joints) == state_dim else ()),
        history_hz=meta.history_hz or meta.chunk_hz,
        abilities=meta.abilities or tuple(name for name in ABILITIES if hasattr(adapter, name)),
        checkpoint=meta.checkpoint or default_checkpoint(meta.kind or kind, meta.source, {**arguments, **overrides}),
    )
    if problem := _contradiction(meta):
        raise BusError("bad_setting", f"invalid Meta for adapter {kind}: {problem}")
    return meta


def _contradiction(meta: Meta) -> str | None:
    for name, rate_hz in (("chunk_hz", meta.chunk_hz), ("history_hz", meta.history_hz)):
        if rate_hz is not None and not 0 < rate_hz < math.inf:
            return f"{name} is {rate_hz}, and must be above 0"
    for names in (meta.joints, meta.state_names, meta.cameras, meta.depths):
        if len(set(names)) != len(names):
            return f"a name appears twice in {listing(names)}"
    if not meta.abilities:
        return f"it defines none of {listing(ABILITIES)}"
    if "act" in meta.abilities and min(meta.horizon, meta.dof, meta.history) < 1:
        return "horizon, dof and history must each be at least 1"
    if meta.joints and len(meta.joints) != meta.dof:
        return f"{len(meta.joints)} joints are named, and an action has {meta.dof} values"
    if meta.state_names and not (meta.min_state_dim or 0) <= len(meta.state_names) <= (meta.state_dim or 0):
        return f"{len(meta.state_names)} state values are named, and the state has {meta.state_dim}"
    if len(meta.state_min) != len(meta.state_max):
        return "state_min and state_max differ in length"
    return None
