"""The policy as laptops see it. They read it once, so it must not change under them."""

import logging
from typing import Any

from nori_bridges.serving.fixed_contract import FixedContract, layout_of
from nori_bus import Meta
from nori_foreign.robots import SO100_JOINTS

log = logging.getLogger(__name__)

MOLMOACT2 = "molmoact2"


def laptop_meta(meta: Meta) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "kind": meta.kind,
        "chunk_hz": meta.chunk_hz,
        "horizon": meta.horizon,
        "dof": meta.dof,
        "cameras": meta.cameras,
        "max_images": meta.max_images,
        "source": meta.source,
        "supports_point": "point" in meta.abilities,
        "supports_rtc": meta.supports_rtc,
    }
    if meta.kind == MOLMOACT2:
        # Naming joints switches off a laptop's calibration and bounds, which the released model needs.
        joints = meta.joints if meta.extra.get("joints_declared") or _is_reordered(meta.joints) else ()
        return {**shown, "joints": joints, "norm_tag": meta.extra.get("norm_tag")}
    if meta.kind == "fake" and not meta.joints:
        return shown
    return {**shown, "joints": meta.joints, "state_dim": meta.state_dim}


def kind_without_meta(kind: str) -> str:
    """Told `molmoact2` or nothing, a laptop would start with the released model's joints. It refuses any other."""
    return "molmoact2 (joints not known yet)" if kind == MOLMOACT2 else kind


def laptop_contract() -> FixedContract:
    def facts_of(meta: Meta) -> dict[str, object]:
        return {**layout_of(meta), "joints": (meta.joints, laptop_meta(meta).get("joints"))}

    return FixedContract("restart the bridge, then the laptops' rollouts", facts_of)


def warn_of_gaps(meta: Meta) -> None:
    if meta.kind != MOLMOACT2 and not meta.joints:
        log.warning("the policy names no joints, so laptops will refuse it: give the node --set joints=a,b,...")
    if meta.chunk_hz is None:
        log.warning("the policy's rate is unknown, so laptops will assume 30 Hz: give the node --set chunk_hz=")


def _is_reordered(joints: tuple[str, ...]) -> bool:
    """Whether they are an SO-100's, and not in the order that a laptop assumes when it is told none."""
    order = tuple(usual for name in joints for usual in SO100_JOINTS if usual in name)
    return order != SO100_JOINTS and sorted(order) == sorted(SO100_JOINTS)
