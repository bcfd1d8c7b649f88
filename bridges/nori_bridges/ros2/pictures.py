"""`Image` and `CompressedImage` messages as RGB frames, or as depth in millimetres."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from nori_bridges.ros2.cdr import Fields
from nori_bus import BusError, Depth, Image, printable
from nori_bus.sdk import Pixels, decode_picture, listing
from nori_bus.sdk.limits import MAX_IMAGE_PIXELS

Millimetres = NDArray[np.uint16]

_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}  # whole numbers are mm, floats metres
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a code, and two numbers that undo its quantising
_PNG_START = b"\x89PNG"
_MAX_MILLIMETRES = 2**16 - 1
# BT.601 with video range, as V4L2 cameras and cv_bridge have it. Each row takes Y, U, V and 1.
_YUV_TO_RGB = (1.164, 0.0, 1.596, -222.91, 1.164, -0.391, -0.813, 135.49, 1.164, 2.018, 0.0, -276.93)


def is_depth(message: Fields) -> bool:
    encoding = message["format" if "format" in message else "encoding"].lower()
    return "compresseddepth" in encoding or encoding.partition(";")[0].strip() in _DEPTH_TYPES.keys() - {"mono16"}


def check_frame(message: Fields) -> None:
    """Raises if it is of no use as either kind. image_transport offers each camera in forms that cannot work."""
    (depth_frame if is_depth(message) else colour_frame)(message)


def colour_frame(message: Fields) -> Image | Pixels:
    if is_depth(message):
        raise BusError("bad_input", "its frames are depth: list the topic under `depth`, not under `cameras`")
    if "format" in message:  # whatever that says of bgr8, a file's own colours are right
        try:
            return decode_picture(bytes(message["data"]), MAX_IMAGE_PIXELS)
        except BusError as error:
            raise BusError("bad_input", f"format {printable(message['format'], 80)}: {error.message}") from None
    if (decode := _COLOUR_ENCODINGS.get(encoding := message["encoding"].lower())) is None:
        known = "8UC3 does not say whether red or blue comes first" if encoding == "8uc3" else None
        known = known or f"known: {listing(_COLOUR_ENCODINGS)}"
        raise BusError("unsupported", f"the encoding {printable(message['encoding'], 80)} cannot be used; {known}")
    return decode(message)


def depth_frame(message: Fields) -> Depth | Millimetres:
    if "format" in message:
        return _compressed_depth(message["format"].lower(), bytes(message["data"]))
    if (code := _DEPTH_TYPES.get(message["encoding"].lower())) is None:
        raise BusError("bad_input", f"the encoding {printable(message['encoding'], 80)} is not depth: 16UC1 or 32FC1")
    values = _rows(message, code, 1)[..., 0]
    return values.astype(np.uint16) if code == "u2" else _millimetres(values)


def _compressed_depth(form: str, data: bytes) -> Depth | Millimetres:
    png = data if data.startswith(_PNG_START) else data[_DEPTH_HEADER.size :]
    if not png.startswith(_PNG_START):
        raise BusError("unsupported", f"depth compressed as {printable(form, 80)} cannot be used: publish it as PNG")
    depth = Depth.of(png)
    if not form.startswith("32fc1"):
        return depth
    _, dividend, offset = _DEPTH_HEADER.unpack_from(data)
    inverse = depth.to_millimetres().astype(np.float32)
    with np.errstate(all="ignore"):
        return _millimetres(np.where(inverse > 0, dividend / (inverse - offset), 0.0))


def _millimetres(metres: NDArray[Any]) -> Millimetres:
    """What is not a number, or is out of range, is no reading."""
    with np.errstate(all="ignore"):
        values = np.rint(metres * 1000)
        return np.where((values > 0) & (values <= _MAX_MILLIMETRES), values, 0).astype(np.uint16)


def _rows(message: Fields, code: str, channels: int, rows_per_line: float = 1) -> NDArray[Any]:
    """A view of (rows, width, channels), without the padding at the end of each row."""
    height, width, step, data = message["height"], message["width"], message["step"], message["data"]
    if not 0 < height * width <= MAX_IMAGE_PIXELS:
        raise BusError("bad_input", f"an image cannot be {width}x{height}; the limit is {MAX_IMAGE_PIXELS} pixels")
    dtype, rows = np.dtype((">" if message["is_bigendian"] else "<") + code), int(height * rows_per_line)
    pixel_bytes = channels * dtype.itemsize
    if len(data) == rows * width * pixel_bytes:  # many a publisher leaves `step` wrong or zero
        step = width * pixel_bytes
    if step < width * pixel_bytes or len(data) < step * rows:
        shape = f"{width}x{height} {printable(message['encoding'], 80)}"
        raise BusError("bad_input", f"{len(data)} bytes with a step of {step} are not a {shape} image")
    return np.ndarray((rows, width, channels), dtype, data, strides=(step, pixel_bytes, dtype.itemsize))


def _eight_bits(message: Fields, code: str, channels: int) -> Pixels:
    values = _rows(message, code, channels)
    return values if code == "u1" else (values >> 8).astype(np.uint8)


def _plain(code: str, order: str, message: Fields) -> Pixels:
    values = _eight_bits(message, code, len(order))
    if order == "rgb":
        return np.ascontiguousarray(values)
    # A channel at a time is several times quicker than one copy with a reversed stride.
    return np.stack([values[..., max(order.find(colour), 0)] for colour in "rgb"], axis=-1)


def _from_yuv(luma: Pixels, u: Pixels, v: Pixels) -> Pixels:
    planes = [PIL.Image.fromarray(np.ascontiguousarray(plane)) for plane in (luma, u, v)]
    planes = [plane.resize(planes[0].size, PIL.Image.Resampling.NEAREST) for plane in planes]
    return np.asarray(PIL.Image.merge("RGB", planes).convert("RGB", _YUV_TO_RGB))


def _check_even(message: Fields, *sides: str) -> None:
    if odd := [side for side in sides if message[side] % 2]:
        raise BusError("bad_input", f"a {message['encoding']} image cannot have an odd {odd[0]}")


def _packed_yuv(luma_at: int, message: Fields) -> Pixels:
    _check_even(message, "width")
    pairs = _rows(message, "u1", 2)
    return _from_yuv(pairs[..., luma_at], pairs[:, 0::2, 1 - luma_at], pairs[:, 1::2, 1 - luma_at])


def _planar_yuv(u_at: int, message: Fields) -> Pixels:
    _check_even(message, "width", "height")
    luma, chroma = np.split(_rows(message, "u1", 1, rows_per_line=1.5)[..., 0], [message["height"]])
    return _from_yuv(luma, chroma[:, u_at::2], chroma[:, 1 - u_at :: 2])


def _bayer(code: str, pattern: str, message: Fields) -> Pixels:
    """Bilinear: a colour that a pixel lacks is the mean of its nearest neighbours that have it."""
    _check_even(message, "width", "height")
    mosaic = np.pad(_eight_bits(message, code, 1)[..., 0], 1, "reflect").astype(np.uint16)
    height, width = message["height"], message["width"]
    pixels = np.empty((height, width, 3), np.uint8)
    for row, column, channel in np.ndindex(2, 2, 3):
        around = [(row + down, column + right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
        having = [(y, x) for y, x in around if pattern[y % 2 * 2 + x % 2] == "rgb"[channel]]
        having = [(row, column)] if (row, column) in having else having
        total = sum(mosaic[y + 1 : y + height : 2, x + 1 : x + width : 2] for y, x in having)
        pixels[row::2, column::2, channel] = (total + len(having) // 2) // len(having)
    return pixels


_BITS = {"8": "u1", "16": "u2"}
_COLOUR_ENCODINGS: dict[str, Callable[[Fields], Pixels]] = {
    **{
        order + bits: partial(_plain, code, order)
        for bits, code in _BITS.items()
        for order in ("rgb", "bgr", "rgba", "bgra")
    },
    **{f"mono{bits}": partial(_plain, code, "y") for bits, code in _BITS.items()},
    "8uc1": partial(_plain, "u1", "y"),
    **dict.fromkeys(("yuv422", "uyvy"), partial(_packed_yuv, 1)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), partial(_packed_yuv, 0)),
    "nv12": partial(_planar_yuv, 0),
    "nv21": partial(_planar_yuv, 1),
    **{
        f"bayer_{pattern}{bits}": partial(_bayer, code, pattern)
        for bits, code in _BITS.items()
        for pattern in ("rggb", "bggr", "gbrg", "grbg")
    },
}
