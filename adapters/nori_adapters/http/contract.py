"""The policy's contract, from the remote server's `/health`."""

from typing import Any

import msgspec

from nori_bus import BusError, Meta, printable
from nori_foreign.robots import SO100_JOINTS, SO100_NORM_TAG, SO100_UNITS

PINNED = ("kind", "joints", "cameras", "chunk_hz", "dof", "norm_tag")

_KINDS_WITH_EXACT_IMAGE_COUNTS = ("pi05", "groot")


class _Described(msgspec.Struct):
    kind: str
    horizon: int
    dof: int
    chunk_hz: float | None = None
    cameras: tuple[str, ...] = ()
    max_images: int = 6
    source: str = ""
    supports_point: bool = False
    supports_rtc: bool = False
    joints: tuple[str, ...] = ()
    state_dim: int | None = None
    norm_tag: str | None = None


def described_policy(health: dict[str, Any]) -> dict[str, Any]:
    if health.get("status") == "loading":
        raise BusError("loading", "the remote server is still loading")
    if health.get("status") == "error":
        raise BusError("load_failed", f"the remote server has no policy: {printable(str(health.get('error')), 500)}")
    described = health.get("meta")
    if not isinstance(described, dict):
        raise BusError("load_failed", "the remote server's /health has no `meta`: is it an /act server?")
    return described


def read_contract(described: dict[str, Any], url: str, joints: tuple[str, ...], *, rtc: bool) -> Meta:
    """`joints` are the operator's, if any."""
    try:
        remote = msgspec.convert(described, _Described)
    except msgspec.ValidationError as error:
        raise BusError("load_failed", f"the remote server's meta is not usable: {printable(str(error))}") from None
    if rtc and not remote.supports_rtc:
        raise BusError("bad_setting", f"rtc is set, and the remote policy ({printable(remote.kind)}) does not offer it")
    is_so100 = remote.norm_tag == SO100_NORM_TAG and remote.dof == len(SO100_JOINTS)
    joints = joints or remote.joints or (SO100_JOINTS if is_so100 else ())
    state_dim = remote.dof if remote.state_dim is None else remote.state_dim
    is_padded = remote.kind == "pi05" and state_dim >= remote.dof
    cameras = (remote.cameras or tuple(f"image{at}" for at in range(min(remote.max_images, 6))))[: remote.max_images]
    is_exact = remote.kind in _KINDS_WITH_EXACT_IMAGE_COUNTS
    return Meta(
        chunk_hz=remote.chunk_hz,
        horizon=remote.horizon,
        dof=remote.dof,
        joints=joints,
        units=SO100_UNITS if is_so100 else None,
        cameras=cameras,
        min_images=len(cameras) if is_exact else min(1, len(cameras)),
        max_images=len(cameras) if is_exact else remote.max_images,
        state_dim=state_dim,
        min_state_dim=remote.dof if is_padded else state_dim,
        state_names=joints if is_padded else (),
        supports_rtc=rtc,
        abilities=("act", "point") if remote.supports_point else ("act",),
        source=url,
        checkpoint=f"http:{remote.kind}:{remote.source}",
        extra={"remote_kind": remote.kind, "remote_source": remote.source},
    )
