"""What callers hand over, turned into the wire's types."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nori_bus.errors import BusError
from nori_bus.wire.arrays import as_floats
from nori_bus.wire.depth import Depth, DepthLike
from nori_bus.wire.images import Encoding, Image, ImageLike
from nori_bus.wire.limits import MAX_NAME_CHARS
from nori_bus.wire.messages import Inputs, State

StateLike = Mapping[str, float] | ArrayLike
ImagesLike = Mapping[str, ImageLike] | Sequence[ImageLike]
DepthsLike = Mapping[str, DepthLike]
PastStep = tuple[ImagesLike | None, StateLike | None] | tuple[ImagesLike | None, StateLike | None, DepthsLike | None]


def to_state(state: StateLike) -> State:
    if not isinstance(state, Mapping):
        return State(values=as_floats(state, "state"))
    if not all(isinstance(name, str) and len(name) <= MAX_NAME_CHARS for name in state):
        is_too_long = all(isinstance(name, str) for name in state)
        raise BusError(
            "too_large" if is_too_long else "bad_input",
            f"state is named by strings of up to {MAX_NAME_CHARS} characters",
        )
    return State(values=as_floats(list(state.values()), "state"), names=tuple(state))


def to_depth(depth: DepthLike, encoding: Encoding) -> Depth:
    """Depth that goes with images is compressed if they are, but without loss."""
    return Depth.of(depth, "raw" if encoding == "raw" else "png")


def to_inputs(
    images: ImagesLike | None, state: StateLike | None, encoding: Encoding, depths: DepthsLike | None = None
) -> Inputs:
    inputs = Inputs(state=None if state is None else to_state(state))
    if isinstance(depths, Mapping):
        inputs.depths = {name: to_depth(depth, encoding) for name, depth in depths.items()}
    elif depths is not None:
        raise BusError("bad_input", f"depths must be a dict by camera name, not a {type(depths).__name__}")
    if isinstance(images, Mapping):
        inputs.images = {name: _borrowed(image, encoding) for name, image in images.items()}
    elif isinstance(images, list | tuple):
        inputs.images = [_borrowed(image, encoding) for image in images]
    elif images is not None:
        raise BusError("bad_input", f"images must be a dict by camera name or a list, not a {type(images).__name__}")
    return inputs


def _borrowed(image: ImageLike, encoding: Encoding) -> Image:
    """Raw pixels need no copy here: the caller waits while they are sent."""
    if encoding == "raw" and isinstance(image, np.ndarray) and image.flags.c_contiguous:
        is_rgb = image.dtype == np.uint8 and image.shape[2:] == (3,)
        if is_rgb and image.size:
            return Image("raw", image.shape[0], image.shape[1], image.data.cast("B"))
    return Image.of(image, encoding)
