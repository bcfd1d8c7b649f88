"""LeRobot's names for a dataset's features, and for the values in them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

ACTION = "action"
STATE = "observation.state"
IMAGES = "observation.images."  # then the camera's name
DEPTH_SUFFIX = "_depth"  # after the camera's name


def depth_camera(key: str) -> str:
    """`wrist`, from `observation.images.wrist_depth`."""
    return key.removeprefix(IMAGES).removeprefix("observation.").removesuffix(DEPTH_SUFFIX)


def whole_millimetres(depth: NDArray[Any], least_mm: int = 0) -> NDArray[np.uint16]:
    """From millimetres of any type. What uint16 cannot hold is no reading, and nor is `least_mm`."""
    whole = np.rint(depth)
    return np.where((whole > least_mm) & (whole < 2**16), whole, 0).astype(np.uint16)


def sensed_millimetres(depth: NDArray[Any]) -> NDArray[np.uint16]:
    """From a robot's observation, where integers are millimetres and floats are metres."""
    return depth if depth.dtype == np.uint16 else whole_millimetres(depth * 1000 if depth.dtype.kind == "f" else depth)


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
