"""The first message of a connection. Joints are named in the order that they travel in."""

import math
from collections.abc import Sequence
from typing import Any

from nori_bridges.serving.keyed import groups
from nori_bridges.serving.keyed.key_map import KeyMap
from nori_bus import Meta
from nori_bus.sdk import short_camera_name

# vLLM-Omni's clients reject a handshake without these, so a policy that has none of its own gets the usual ones.
_USUAL_SIZE = (224, 224)
_USUAL_TAG = "new_embodiment"


def named_actions(meta: Meta, key_map: KeyMap) -> groups.Groups:
    """The groups that vLLM-Omni's dialect always answers in. Empty for a bare array."""
    return key_map.declared_action or groups.of_checkpoint(meta, "action")


def openpi_metadata(meta: Meta, key_map: KeyMap) -> dict[str, Any]:
    return {
        "kind": meta.kind,
        "chunk_hz": meta.chunk_hz,
        "action_horizon": meta.horizon,
        "action_dim": meta.dof,
        "joints": _reordered(meta.joints, key_map.row_order),
        "units": meta.units,
        "cameras": [short_camera_name(camera) for camera in meta.cameras],
        "state_dim": meta.state_dim,
        "state_names": _reordered(meta.state_names, groups.joined(key_map.declared_state)),
    }


def vllm_config(meta: Meta, key_map: KeyMap) -> dict[str, Any]:
    wrists = sum("wrist" in camera for camera in meta.cameras)
    return {
        **openpi_metadata(meta, key_map),
        "image_resolution": max(meta.image_sizes.values(), key=math.prod, default=_USUAL_SIZE),
        "n_external_cameras": len(meta.cameras) - wrists,
        "needs_wrist_camera": wrists > 0,
        "needs_stereo_camera": False,
        "needs_session_id": True,
        "action_space": meta.extra.get("action_space") or ("joint_position" if meta.joints else "unknown"),
        "embodiment_tag": str(meta.extra.get("embodiment_tag", _USUAL_TAG)).upper(),
        "action_keys": list(named_actions(meta, key_map)),
    }


def _reordered(names: Sequence[str], places: Sequence[int]) -> Sequence[str]:
    return [names[place] for place in places if place < len(names)] or names
