"""The policy as laptops see it. They read it once, so it must not change under them."""

import logging
from typing import Any

from nori_bridges.serving.fixed_contract import FixedContract, layout_of
from nori_bus import Meta

log = logging.getLogger(__name__)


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
    if meta.kind == "molmoact2":
        # Naming joints switches off a laptop's calibration and bounds, so only the operator may do it.
        joints = meta.joints if meta.extra.get("joints_declared") else ()
        return {**shown, "joints": joints, "norm_tag": meta.extra.get("norm_tag")}
    if meta.kind == "fake" and not meta.joints:
        return shown
    return {**shown, "joints": meta.joints, "state_dim": meta.state_dim}


def laptop_contract() -> FixedContract:
    def facts_of(meta: Meta) -> dict[str, object]:
        return {**layout_of(meta), "joints": (meta.joints, laptop_meta(meta).get("joints"))}

    return FixedContract("restart the bridge, then the laptops' rollouts", facts_of)


def warn_of_gaps(meta: Meta) -> None:
    if meta.kind != "molmoact2" and not meta.joints:
        log.warning("the policy names no joints, so laptops will refuse it: give the node --set joints=a,b,...")
    if meta.chunk_hz is None:
        log.warning("the policy's rate is unknown, so laptops will assume 30 Hz: give the node --set chunk_hz=")
