"""When the time steps of a client's frames and state were sensed.

A GR00T checkpoint has times of its own for each: DROID's takes frames from 15 steps ago and now, and only the present
state. Any other policy takes both at each of its `history` steps.
"""

import math
from typing import Any, Literal

from nori_bus import Meta

Sense = Literal["video", "state"]


def own_modalities(meta: Meta) -> dict[str, Any]:
    """The `delta_indices` and `modality_keys` that the model was trained with, if it says."""
    return dict(meta.extra.get("modalities", {}))


def delta_indices(meta: Meta, sense: Sense) -> list[int]:
    """In steps of the training data, oldest first, and 0 for the present."""
    if own := own_modalities(meta):
        return list(own[sense]["delta_indices"])
    stride = max(1, round(meta.chunk_hz / meta.history_hz)) if meta.chunk_hz and meta.history_hz else 1
    return [-stride * back for back in reversed(range(meta.history))]


def steps_back(meta: Meta, sense: Sense) -> list[int]:
    """The same times, in steps of the policy's history."""
    stride = math.gcd(*delta_indices(meta, "video"), *delta_indices(meta, "state")) or 1
    return [-index // stride for index in delta_indices(meta, sense)]
