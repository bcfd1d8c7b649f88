"""The input that a model is warmed up on. It comes from the meta alone."""

import numpy as np

from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Call, State
from nori_bus.wire.meta import Meta

_SIZE = (224, 224)
_DEPTH_MM = np.uint16(1000)


def blank_call(meta: Meta, timeout_s: float) -> Call:
    """Grey images, blank depths, and a state in the middle of the training range."""
    count = max(meta.min_images or 0, min(len(meta.cameras), meta.max_images or 0))
    sizes = [meta.image_sizes.get(name, _SIZE) for name in meta.cameras] + [_SIZE] * count
    images = [Image.of(np.full((*size, 3), 128, np.uint8), "raw") for size in sizes[:count]]
    state = np.zeros(meta.state_dim or 0, np.float32)
    middle = np.add(meta.state_min, meta.state_max)[: len(state)] / 2
    state[: len(middle)] = middle
    return Call(
        timeout_s=timeout_s, instruction="warm up", images=images, state=State(values=state), depths=blank_depths(meta)
    )


def blank_depths(meta: Meta) -> dict[str, Depth] | None:
    """A wall, a metre away."""
    return {
        name: Depth.of(np.full(meta.depth_sizes.get(name, _SIZE), _DEPTH_MM), "raw") for name in meta.depths
    } or None
