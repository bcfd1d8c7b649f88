"""The answer to `get_modality_config`: which keys a client is to send, and at which times."""

import json
from typing import Any

from nori_bridges.groot.settings import GrootSettings
from nori_bridges.serving.keyed import groups, history
from nori_bridges.serving.keyed.key_map import KeyMap
from nori_bus import Meta
from nori_bus.sdk import short_camera_name
from nori_foreign.observation_keys import plain_name

_LANGUAGE_KEY = "annotation.human.task_description"


def modality_config(meta: Meta, key_map: KeyMap, settings: GrootSettings) -> dict[str, Any]:
    own = history.own_modalities(meta)
    mapped = {short_camera_name(camera): plain_name(key) for camera, key in settings.cameras.items()}
    names = [short_camera_name(camera) for camera in meta.cameras]
    # A checkpoint's keys go out as it spells them, since a client looks them up in its data.
    spelled = own["video"]["modality_keys"] if own else list(map(plain_name, names))
    modalities: dict[str, tuple[list[int], list[Any]]] = {
        "video": (history.delta_indices(meta, "video"), list(map(mapped.get, names, spelled))),
        "state": (history.delta_indices(meta, "state"), _keys(key_map.state_groups, meta, "state")),
        "action": (list(range(meta.horizon)), _keys(key_map.action_groups(key_map.state_groups), meta, "action")),
        "language": ([0], own["language"]["modality_keys"] if "language" in own else [_LANGUAGE_KEY]),
    }
    config = {}
    for modality, (indices, keys) in modalities.items():
        prefix = f"{modality}." if settings.old_config and modality != "language" else ""
        fields = {"delta_indices": indices, "modality_keys": [prefix + key.removeprefix(prefix) for key in keys]}
        # Each revision of the client knows one of the two marks, and its request does not show which.
        marks = {"__ModalityConfig_class__": True, "__ModalityConfig__": True}
        config[modality] = {**marks, "as_json": json.dumps(fields) if settings.old_config else fields}
    return config


def _keys(named: groups.Groups, meta: Meta, vector: groups.Vector) -> list[str]:
    own = groups.of_checkpoint(meta, vector) if history.own_modalities(meta) else {}
    return [key if key in own else plain_name(key) for key in named]
