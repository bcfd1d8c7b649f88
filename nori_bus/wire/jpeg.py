"""Whether a JPEG that libjpeg complains of still holds its whole picture.

Cameras pad their frames and leave stray bytes, which is harmless. They also lose packets, and decoders then paint what
is missing grey. libjpeg tells the two apart, but reports only its first complaint: so the harmless causes go first.
"""

import re

import simplejpeg

from nori_bus.errors import BusError

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # its kind, and its length
_SCAN, _FIRST_NOTE = b"\xda", b"\xe0"
_LOST_DATA = re.compile(
    r"premature end|bad (Huffman|arithmetic) code|instead of RST|Inconsistent progression"
    r"|\d{3} extraneous bytes before marker 0xd[0-7]",  # cameras leave a few before a restart marker, not hundreds
    re.IGNORECASE,
)
_PADDING = re.compile(r"extraneous bytes before marker 0xd9")
_MISSING_GREY = 128


def check_whole(jpeg: bytes) -> None:
    bare = _bare(jpeg)
    try:
        simplejpeg.decode_jpeg(bare, min_height=1, min_width=1)  # at an eighth of its size
    except (ValueError, KeyError, IndexError) as error:
        complaint = str(error)
        if _LOST_DATA.search(complaint) or (not _PADDING.search(complaint) and _ends_in_grey(bare)):
            raise BusError(
                "bad_input", "a JPEG is truncated or has lost data; if this goes on, check the camera's cable and link"
            ) from None


def _bare(jpeg: bytes) -> bytes:
    """The tables and the picture, without notes, stray bytes between segments, or zeros at the end."""
    kept, at = [_START], len(_START)
    while (segment := _SEGMENT.search(jpeg, at)) and segment[1] != _SCAN:
        at = segment.start(2) + max(2, int.from_bytes(segment[2], "big"))
        if segment[1] < _FIRST_NOTE:
            kept.append(jpeg[segment.start() : at])
    scans = jpeg[segment.start() :] if segment else b""
    scans = scans.rpartition(_END)[0] or scans
    # One zero stays: it may be the picture's last byte, or follow a 0xff in it.
    return b"".join([*kept, scans[: len(scans.rstrip(b"\0")) + 1], _END])


def _ends_in_grey(jpeg: bytes) -> bool:
    """For when a harmless complaint may hide a later one."""
    try:
        return bool((simplejpeg.decode_jpeg(jpeg, strict=False)[-2:, -2:] == _MISSING_GREY).all())
    except (ValueError, KeyError, IndexError):
        return False
