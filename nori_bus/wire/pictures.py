"""A picture file of any usual format, as a frame. A JPEG goes on as it is; the others are decoded to RGB."""

import io

import PIL.Image

from nori_bus.errors import BusError, listing
from nori_bus.wire.images import Image, is_jpeg

# Not all of Pillow's: EPS runs Ghostscript, and icons are decoded before their size can be checked.
_FORMATS = ("PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "QOI", "PCX", "SGI", "DIB", "TGA")


def decode_picture(data: bytes, max_pixels: int) -> Image:
    if is_jpeg(data):
        jpeg = Image.of(data)
        _check_size(jpeg.width, jpeg.height, max_pixels)
        return jpeg
    PIL.Image.init()
    formats = [name for name in _FORMATS if name in PIL.Image.OPEN]
    try:
        with PIL.Image.open(io.BytesIO(data), formats=formats) as picture:
            _check_size(picture.width, picture.height, max_pixels)
            return Image.of(picture, "raw")
    except (BusError, MemoryError):
        raise
    except PIL.Image.DecompressionBombError:
        raise BusError("too_large", f"it is far over the limit of {max_pixels} pixels") from None
    except PIL.UnidentifiedImageError:
        raise BusError("bad_input", f"it is not an image, or is none of JPEG, {listing(formats)}") from None
    except Exception:  # Pillow's decoders raise many types on damaged files
        raise BusError("bad_input", "the image is damaged or cut short") from None


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise BusError("too_large", f"{width}x{height} is over the limit of {max_pixels} pixels")
