"""One depth frame, in whole millimetres, where 0 is no reading. It is never resized, and no encoding loses a bit."""

import io
import struct
import zlib
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile

from nori_bus.errors import BusError, printable
from nori_bus.wire.images import check_size

Millimetres = NDArray[np.uint16]
DepthEncoding = Literal["png", "raw"]

UNDERSTANDS_DEPTH = "depth"  # in `understands`
_RAW = np.dtype("<u2")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_START = _PNG_SIGNATURE + b"\0\0\0\x0dIHDR"  # then the width, the height, and the kind of pixel
_PNG_GREY_16 = b"\x10\0"
_PNG_FILTER_UP = 2


class Depth:
    """A depth frame as it travels. `data` is a 16-bit grey PNG file, or height x width little-endian uint16s."""

    __slots__ = ("data", "encoding", "height", "width")

    def __init__(self, encoding: DepthEncoding, height: int, width: int, data: bytes | memoryview) -> None:
        check_size(height, width)
        size, raw_bytes = f"{width}x{height}", height * width * _RAW.itemsize
        if encoding == "raw" and len(data) != raw_bytes:
            raise BusError("bad_input", f"a raw {size} depth frame has {raw_bytes} bytes, not {len(data)}")
        if encoding == "png" and _png_size(data) != (height, width):
            raise BusError("bad_input", f"a depth frame declared as {size} is a PNG of another size")
        self.encoding = encoding
        self.height = height
        self.width = width
        self.data = data

    def __repr__(self) -> str:
        return f"Depth({self.encoding}, {self.width}x{self.height}, {len(self.data)} bytes)"

    @classmethod
    def of(cls, source: "DepthLike", encoding: DepthEncoding = "png") -> "Depth":
        """Wrap a 16-bit PNG's bytes as they are, or encode a uint16 array. The source may be reused at once."""
        if encoding not in ("png", "raw"):
            raise BusError("bad_input", f"depth's encoding must be 'png' or 'raw', not {encoding!r}")
        if isinstance(source, Depth):
            return source
        if isinstance(source, bytes | bytearray | memoryview):
            png = bytes(source)
            return cls("png", *_png_size(png), png)
        values = _checked_millimetres(source)
        height, width = values.shape
        check_size(height, width)
        return cls(encoding, height, width, values.tobytes() if encoding == "raw" else _encode_png(values))

    def to_millimetres(self) -> Millimetres:
        """(height, width). Read-only, since several readers may share them."""
        values = np.frombuffer(self.data, _RAW) if self.encoding == "raw" else _decode_png(self.data)
        values.flags.writeable = False
        return values.reshape(self.height, self.width)


DepthLike = Depth | NDArray[Any] | bytes | bytearray | memoryview


def _checked_millimetres(source: object) -> Millimetres:
    try:
        values = np.asarray(source)
    except (TypeError, ValueError) as error:
        raise BusError("bad_input", f"depth is not an array: {printable(str(error), 200)}") from None
    if values.shape[2:] == (1,):  # as LeRobot's cameras give it
        values = values[..., 0]
    if (values.dtype.kind, values.dtype.itemsize, values.ndim) != ("u", 2, 2):
        remedy = "; from metres, use np.rint(metres * 1000), with 0 for no reading" * (values.dtype.kind == "f")
        raise BusError(
            "bad_input",
            "depth must be a uint16 array of millimetres, of shape (height, width), "
            f"not {values.dtype} of shape {values.shape}{remedy}",
        )
    return values.astype(_RAW, copy=False)


def _png_size(data: bytes | memoryview) -> tuple[int, int]:
    if data[:16] != _PNG_START or data[24:26] != _PNG_GREY_16:
        raise BusError("bad_input", "a depth frame's bytes are not a PNG of 16-bit grey; send a uint16 array")
    return int.from_bytes(data[20:24], "big"), int.from_bytes(data[16:20], "big")


def _encode_png(values: Millimetres) -> bytes:
    """Each row as its difference from the one above. Pillow tries every filter: twice the time, for the same size."""
    rows = values.astype(">u2", order="C").view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:], filtered[1:, 1:] = _PNG_FILTER_UP, rows[0], rows[1:] - rows[:-1]
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    header = struct.pack(">II", *values.shape[::-1]) + _PNG_GREY_16 + bytes(3)
    chunks = b"IHDR" + header, b"IDAT" + packer.compress(filtered.data) + packer.flush(), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"".join([_PNG_SIGNATURE, *framed])


def _decode_png(data: bytes | memoryview) -> Millimetres:
    try:
        PngImageFile(io.BytesIO(data)).verify()  # decoding alone does not check the pixels' checksums
        picture = PngImageFile(io.BytesIO(data))
        if picture.size[::-1] != _png_size(data):  # a second header would get past the limit on pixels
            raise ValueError("it states two sizes")
        return np.asarray(picture).astype(np.uint16, copy=False)
    except Exception as error:  # Pillow raises many types on damaged files
        raise BusError("bad_input", f"a depth frame's PNG is damaged: {printable(str(error))}") from None
