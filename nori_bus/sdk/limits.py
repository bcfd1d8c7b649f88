"""The node's limits that a plug-in checks before it sends. A later release may raise them."""

from nori_bus.wire.limits import (
    MAX_CALLS_AT_ONCE,
    MAX_FRAME_BYTES,
    MAX_IMAGE_PIXELS,
    MAX_IMAGES,
    MAX_INSTRUCTION_CHARS,
    MAX_MESSAGE_PIXELS,
    MAX_STATE_WIDTH,
)

__all__ = [
    "MAX_CALLS_AT_ONCE",
    "MAX_FRAME_BYTES",
    "MAX_IMAGES",
    "MAX_IMAGE_PIXELS",
    "MAX_INSTRUCTION_CHARS",
    "MAX_MESSAGE_PIXELS",
    "MAX_STATE_WIDTH",
]
