"""JPEGs decoded on spare cores, outside the GIL, so that the model's thread finds their pixels ready."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from nori_bus.errors import BusError, printable
from nori_bus.wire.depth import Depth, Millimetres
from nori_bus.wire.images import Image, Pixels

_SMALLEST_WORTH_A_THREAD_PIXELS = 2**16

Values = TypeVar("Values")

_pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "nori-bus-decoder")


class EarlyImage(Image):
    """An image whose decoding has been started."""

    __slots__ = ("_decoding",)

    def __init__(self, image: Image) -> None:
        super().__init__(image.encoding, image.height, image.width, image.data)
        self._decoding: Future[Pixels] | None = _pool.submit(image.to_rgb)

    def to_rgb(self) -> Pixels:
        decoding = self._decoding
        # If no thread has got to it yet, this one need not wait for one.
        return super().to_rgb() if decoding is None or decoding.cancel() else decoding.result()

    @property
    def has_pixels(self) -> bool:
        """Or will have them soon."""
        return self._decoding is not None

    @property
    def is_decoding(self) -> bool:
        return (decoding := self._decoding) is not None and not decoding.done()

    def forget_pixels(self) -> None:
        decoding, self._decoding = self._decoding, None
        if decoding:
            decoding.cancel()


class DecodedImage(Image):
    """An image that another process has decoded."""

    __slots__ = ("_pixels",)

    def __init__(self, image: Image, rgb: bytes | memoryview) -> None:
        super().__init__(image.encoding, image.height, image.width, image.data)
        self._pixels = Image("raw", image.height, image.width, rgb)

    def to_rgb(self) -> Pixels:
        return self._pixels.to_rgb()


def decode_together(frames: Mapping[str, Image]) -> dict[str, Pixels]:
    slow = [name for name, frame in frames.items() if is_slow_to_decode(frame)]
    started = {name: EarlyImage(frames[name]) for name in slow[1:]}  # the first is this thread's
    return {name: _decoded(name, started.get(name, frame).to_rgb) for name, frame in frames.items()}


def decode_depths(depths: Mapping[str, Depth]) -> dict[str, Millimetres]:
    return {name: _decoded(name, depth.to_millimetres) for name, depth in depths.items()}


def _decoded(camera: str, decode: Callable[[], Values]) -> Values:
    try:
        return decode()
    except BusError as error:
        raise BusError("bad_input", f"camera {printable(camera)}: {error.message}") from None


def is_slow_to_decode(image: Image) -> bool:
    is_large = image.height * image.width >= _SMALLEST_WORTH_A_THREAD_PIXELS
    return image.encoding == "jpeg" and is_large and not isinstance(image, EarlyImage | DecodedImage)
