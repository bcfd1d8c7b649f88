"""From a kind and its settings to an adapter whose meta is complete and consistent."""

import inspect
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
from nori_bus.wire.actions import ActionSpace, read_kinds, read_rotations
from nori_bus.wire.meta import ABILITIES, Meta

# Settings that every kind takes. They overrule what the adapter says.
_META_SETTINGS: dict[str, Any] = {
    "chunk_hz": float,
    "joints": tuple[str, ...],
    "state_names": tuple[str, ...],
    "units": str,
    "action_kinds": Any,  # these two may be written in several ways
    "rotations": Any,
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
    overrides = _overrides(adapter_class, settings)
    arguments = keyword_arguments(adapter_class, settings, _META_SETTINGS)
    adapter = adapter_class(**arguments)
    adapter.meta = _complete(adapter, kind, arguments, overrides)
    if load:
        if adapter.meta.joints:
            ActionSpace.of(adapter.meta)  # a wrong name need not wait for the weights
        before_load(adapter.meta)
        adapter.load()
        adapter.meta = _complete(adapter, kind, arguments, overrides)
    ActionSpace.of(adapter.meta)  # refuses what does not fit the joints, which loading may have named
    return adapter


def check_settings(kind: str, settings: Mapping[str, object]) -> None:
    """Refuse a setting's wrong name or type. The adapter is imported, and not built."""
    keyword_arguments(adapter_class := ADAPTERS.find(kind, Adapter), settings, _META_SETTINGS)
    _overrides(adapter_class, settings)


def _overrides(adapter_class: type[Adapter], settings: Mapping[str, object]) -> dict[str, Any]:
    overrides = {
        name: convert_setting(name, settings[name], wanted)
        for name, wanted in _META_SETTINGS.items()
        if name in settings
    }
    if "rotations" in inspect.signature(adapter_class).parameters:  # its own, such as of images
        overrides.pop("rotations", None)
    read_kinds(overrides.get("action_kinds"))
    read_rotations(overrides.get("rotations"))
    return overrides


def _complete(adapter: Adapter, kind: str, arguments: Mapping[str, Any], overrides: Mapping[str, Any]) -> Meta:
    if not isinstance(getattr(adapter, "meta", None), Meta):
        raise BusError("load_failed", f"{kind} must set `meta` to a nori_bus.Meta")
    try:  # an adapter may well have used lists and numpy numbers
        fields = msgspec.to_builtins(adapter.meta, enc_hook=lambda value: value.tolist()) | overrides
        meta = msgspec.convert(fields | {"action_kinds": {}, "rotations": {}}, Meta)
    except (msgspec.ValidationError, AttributeError) as error:
        raise BusError("load_failed", f"the meta of {kind} is not valid: {error}") from None

    dof = meta.dof or len(meta.joints)
    state_dim = (len(meta.state_names) or dof) if meta.state_dim is None else meta.state_dim
    meta = replace(
        meta,
        kind=meta.kind or kind,
        dof=dof,
        action_kinds=read_kinds(fields["action_kinds"], dof),
        rotations=read_rotations(fields["rotations"]),
        implied=tuple(name for name in meta.implied if name not in overrides),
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
        return f"the class must define one of the methods {listing(ABILITIES)}"
    if "act" in meta.abilities and min(meta.horizon, meta.dof, meta.history) < 1:
        return "horizon, dof and history must each be at least 1"
    if meta.joints and len(meta.joints) != meta.dof:
        return f"{len(meta.joints)} joints are named, and an action has {meta.dof} values"
    if meta.state_names and not (meta.min_state_dim or 0) <= len(meta.state_names) <= (meta.state_dim or 0):
        return f"{len(meta.state_names)} state values are named, and the state has {meta.state_dim}"
    if len(meta.state_min) != len(meta.state_max):
        return "state_min and state_max differ in length"
    return None
