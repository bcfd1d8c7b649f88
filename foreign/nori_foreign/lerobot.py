"""LeRobot's names for a dataset's features, and for the values in them."""

import math
from collections.abc import Mapping
from typing import Any

ACTION = "action"
STATE = "observation.state"
IMAGES = "observation.images."  # then the camera's name
DEPTH_SUFFIX = "_depth"  # after the camera's name


def depth_camera(key: str) -> str:
    """`wrist`, from `observation.images.wrist_depth`."""
    return key.removeprefix(IMAGES).removeprefix("observation.").removesuffix(DEPTH_SUFFIX)


def value_names(feature: Mapping[str, Any]) -> tuple[str, ...]:
    """Some datasets name the axis, not its values."""
    names = flat_names(feature.get("names"))
    return names if len(names) == math.prod(feature["shape"]) else ()


def flat_names(names: object) -> tuple[str, ...]:
    """LeRobot writes names as a list, as lists by group (`motors`), or as a map from name to position."""
    if isinstance(names, dict) and all(isinstance(position, int) for position in names.values()):
        names = sorted(names, key=names.__getitem__)
    elif isinstance(names, dict):
        names = [name for group in names.values() for name in flat_names(group)]
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return ()
    return tuple(names) if len(set(names)) == len(names) else ()
