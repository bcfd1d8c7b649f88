"""The keys of a foreign observation, flat or nested: `images[cam_high]` is `cam_high` in the map `images`."""

import re
from collections.abc import Mapping
from typing import Any

from nori_bus import BusError

MAX_KEYS = 1024
_MAX_KEY_CHARS = 256
_MAX_NESTING = 8
_PREFIX = re.compile(r"(observation[./])?((images?|video|state|action)[./])?")


def flatten(observation: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    level = list(observation.items())
    for _ in range(_MAX_NESTING):
        if len(flat) + len(level) > MAX_KEYS or any(len(key) > _MAX_KEY_CHARS for key, _ in level):
            raise BusError("too_large", f"an observation may have {MAX_KEYS} keys, of {_MAX_KEY_CHARS} characters each")
        flat |= {key: value for key, value in level if not isinstance(value, dict)}
        maps = [(key, value) for key, value in level if isinstance(value, dict)]
        level = [(f"{key}[{name}]", value) for key, inner in maps for name, value in inner.items()]
        if not level:
            return flat
    raise BusError("too_large", f"the observation is nested over {_MAX_NESTING} deep")


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    observation: dict[str, Any] = {}
    for key, value in flat.items():
        *outer, name = key.replace("]", "").split("[")
        inner: Any = observation
        for step in outer:
            inner = inner.setdefault(step, {}) if isinstance(inner, dict) else None
        if not isinstance(inner, dict) or name in inner:
            raise BusError("bad_setting", f"the key {key} clashes with another")
        inner[name] = value
    return observation


def dotted(key: str) -> str:
    """`state[gripper]` as `state.gripper`."""
    return key.replace("[", ".").replace("]", "")


def plain_name(key: str) -> str:
    """`wrist`, from `observation/wrist`, `observation.images.wrist`, `images[wrist]`, `video.wrist` and the like."""
    return _PREFIX.sub("", dotted(key), count=1)
