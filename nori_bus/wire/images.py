"""One camera frame, raw or JPEG. Always RGB, never resized, and a JPEG is passed on as it came."""

import io
from typing import Any, Literal

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

from nori_bus.errors import BusError, printable
from nori_bus.wire.jpeg import check_whole
from nori_bus.wire.limits import MAX_IMAGE_PIXELS

Pixels = NDArray[np.uint8]
Encoding = Literal["jpeg", "raw"]

JPEG_QUALITY = 90
_JPEG_START = b"\xff\xd8\xff"
_MAX_12_BITS = 4095


class Image:
    """A frame as it travels. `data` is a JPEG file, or height x width x 3 bytes of RGB."""

    # Not a dataclass, which msgspec would write into the header: the data is a frame of its own.
    __slots__ = ("data", "encoding", "height", "width")

    def __init__(self, encoding: Encoding, height: int, width: int, data: bytes | memoryview) -> None:
        check_size(height, width)
        if encoding == "raw" and len(data) != height * width * 3:
            size = f"{width}x{height}"
            raise BusError("bad_input", f"a raw {size} image has {height * width * 3} bytes, not {len(data)}")
        self.encoding = encoding
        self.height = height
        self.width = width
        self.data = data

    def __repr__(self) -> str:
        return f"Image({self.encoding}, {self.width}x{self.height}, {len(self.data)} bytes)"

    @classmethod
    def of(cls, source: "ImageLike", encoding: Encoding = "jpeg", quality: int = JPEG_QUALITY) -> "Image":
        """Wrap JPEG bytes as they are, or encode an HWC uint8 RGB array. The source may be reused at once."""
        if encoding not in ("jpeg", "raw"):
            raise BusError("bad_input", f"encoding must be 'jpeg' or 'raw', not {encoding!r}")
        if isinstance(source, Image):
            return source
        if isinstance(source, bytes | bytearray | memoryview):
            jpeg = bytes(source)
            return cls("jpeg", *_jpeg_size(jpeg), jpeg)
        pixels = _checked_pixels(source)
        data = pixels.tobytes() if encoding == "raw" else _encode_jpeg(pixels, quality)
        return cls(encoding, pixels.shape[0], pixels.shape[1], data)

    def to_rgb(self) -> Pixels:
        """The pixels, (height, width, 3). Read-only, since several readers may share them."""
        if self.encoding == "raw":
            pixels = np.frombuffer(self.data, np.uint8).reshape(self.height, self.width, 3)
        else:
            pixels = _decode_jpeg(self.data, self.height, self.width)
        pixels.flags.writeable = False
        return pixels

    def to_jpeg(self, quality: int = JPEG_QUALITY) -> bytes:
        return bytes(self.data) if self.encoding == "jpeg" else _encode_jpeg(self.to_rgb(), quality)


ImageLike = Image | NDArray[Any] | PIL.Image.Image | bytes | bytearray | memoryview


def shrunk(source: ImageLike, max_side_px: int) -> ImageLike:
    """Scaled down, in proportion, until its longer side fits. One that fits already is left as it is."""
    if not isinstance(max_side_px, int) or max_side_px < 1:
        raise BusError("bad_input", f"max_side_px must be a whole number above 0, not {max_side_px!r}")
    # An array is not copied: that would hold the GIL for milliseconds, and with it a robot's control loop.
    image = Image.of(source) if isinstance(source, Image | bytes | bytearray | memoryview) else _checked_pixels(source)
    height, width = (image.height, image.width) if isinstance(image, Image) else image.shape[:2]
    scale = max_side_px / max(height, width)
    if scale >= 1:
        return source
    picture = PIL.Image.fromarray(image.to_rgb() if isinstance(image, Image) else image)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR))


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise BusError("bad_input", f"an image cannot be {width}x{height}")
    if height * width > MAX_IMAGE_PIXELS:
        raise BusError("too_large", f"a {width}x{height} image is over the limit of {MAX_IMAGE_PIXELS} pixels")


def is_jpeg(data: bytes | memoryview) -> bool:
    return data[:3] == _JPEG_START


def _checked_pixels(source: object) -> Pixels:
    pixels = _rgb_of(source) if isinstance(source, PIL.Image.Image) else np.asarray(source)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise BusError(
            "bad_input",
            "an image must be JPEG bytes or a uint8 RGB array of shape (height, width, 3), "
            f"not {pixels.dtype} of shape {pixels.shape}"
            + "; depth goes to `publish_depth`, or in `Reading.depths`"
            * (pixels.dtype == np.uint16),
        )
    return pixels


def _rgb_of(picture: PIL.Image.Image) -> Pixels:
    """Pillow's own conversion clips grey of over 8 bits to white."""
    grey = np.asarray(picture) if picture.mode.startswith(("I", "F")) else None
    if grey is None or (picture.mode != "F" and not (grey >> 8).any()):  # or 8-bit values, stored wide
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
    if not picture.mode.startswith("I;16") and (picture.mode, picture.format) != ("I", "PPM"):
        raise BusError("bad_input", f"its pixels are {grey.dtype}, so no value is known to be white; send 8 bits")
    if grey.max() <= _MAX_12_BITS:
        raise BusError(
            "bad_input",
            f"it has 16 bits a pixel but none is over {grey.max()}, as in a depth map or a sensor's raw values, "
            "and a model would see black; scale it to 8 bits as in training",
        )
    return np.dstack([(grey >> 8).astype(np.uint8)] * 3)


def _jpeg_size(data: bytes | memoryview) -> tuple[int, int]:
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError, IndexError):
        width, height = _open_jpeg(data).size
    return height, width


def _decode_jpeg(data: bytes | memoryview, height: int, width: int) -> Pixels:
    """simplejpeg is the quicker, and gives Pillow's pixels. Pillow takes the odd files: CMYK, stray bytes."""
    try:
        *size, colours, _ = simplejpeg.decode_jpeg_header(data)
        if size == [height, width] and colours in ("YCbCr", "Gray"):
            pixels: Pixels = simplejpeg.decode_jpeg(data)
            return pixels
    except (ValueError, KeyError, IndexError):
        pass
    picture = _open_jpeg(data)
    # Checked before decoding: the declared size is the one that passed the pixel limit.
    if picture.size != (width, height):
        raise BusError("bad_input", f"a JPEG declared as {width}x{height} is {picture.width}x{picture.height}")
    check_whole(bytes(data))  # Pillow paints a missing part grey
    try:
        return _rgb_of(picture)
    except (OSError, ValueError) as error:
        raise BusError("bad_input", f"a JPEG cannot be decoded: {printable(str(error))}") from None


def _open_jpeg(data: bytes | memoryview) -> PIL.Image.Image:
    if not is_jpeg(data):
        raise BusError("bad_input", "the image's bytes are not a JPEG; send other formats as RGB arrays")
    try:
        return JpegImageFile(io.BytesIO(data))
    except Exception as error:  # Pillow's header parsers raise many types on damaged files
        raise BusError("bad_input", f"a JPEG's header is damaged: {printable(str(error))}") from None


def _encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    try:
        jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")
    except (TypeError, ValueError, OverflowError) as error:
        raise BusError("bad_input", f"an image of shape {pixels.shape} cannot be a JPEG: {error}") from None
    return jpeg
