"""The answer to `get_modality_config`: which keys a client is to send, and at which times."""

import json
from typing import Any

from nori_bridges.groot.settings import GrootSettings
from nori_bridges.serving.keyed.key_map import KeyMap
from nori_bus import Meta
from nori_bus.foreign.observation_keys import plain_name
from nori_bus.wire.matching import short_camera_name

_LANGUAGE_KEY = "annotation.human.task_description"


def modality_config(meta: Meta, key_map: KeyMap, settings: GrootSettings) -> dict[str, Any]:
    stride = max(1, round(meta.chunk_hz / meta.history_hz)) if meta.chunk_hz and meta.history_hz else 1
    sensed_at = [-stride * steps_ago for steps_ago in reversed(range(meta.history))]
    mapped = {short_camera_name(camera): key for camera, key in settings.cameras.items()}
    modalities = {
        "video": (sensed_at, [mapped.get(name, name) for name in map(short_camera_name, meta.cameras)]),
        "state": (sensed_at, list(key_map.state_groups)),
        "action": (list(range(meta.horizon)), list(key_map.action_groups(key_map.state_groups))),
        "language": ([0], [_LANGUAGE_KEY]),
    }
    config = {}
    for modality, (indices, keys) in modalities.items():
        prefix = f"{modality}." if settings.old_config and modality != "language" else ""
        fields = {"delta_indices": indices, "modality_keys": [prefix + plain_name(key) for key in keys]}
        # Each revision of the client knows one of the two marks, and its request does not show which.
        marks = {"__ModalityConfig_class__": True, "__ModalityConfig__": True}
        config[modality] = {**marks, "as_json": json.dumps(fields) if settings.old_config else fields}
    return config
