"""A call on its way to a worker, in one pass each way.

The node has checked it already. The wire's codec would check it again, on a robot's path, and would hold the history
that came from topics to the limits of one message.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import msgpack

from nori_bus.wire.codec import Frame
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Call

_ARRAY = 0  # as an extension type, so that it is found among the options too


def pack(call: Call) -> list[Frame]:
    frames: list[Frame] = [b""]

    def plain(value: Any) -> object:
        if isinstance(value, Image | Depth):
            frames.append(value.data)
            return value.encoding, value.height, value.width, len(frames) - 1
        if isinstance(value, np.ndarray):
            return msgpack.Ext(_ARRAY, msgpack.encode((value.dtype.str, value.shape, value.tobytes())))
        return value.item()

    frames[0] = msgpack.encode(call, enc_hook=plain)
    return frames


def unpack(frames: Sequence[Frame]) -> Call:
    def built(wanted: type, value: Any) -> object:
        return value if wanted is np.ndarray else wanted(*value[:-1], frames[value[-1]])

    return msgpack.decode(frames[0], type=Call, dec_hook=built, ext_hook=_array)


def _array(code: int, packed: memoryview) -> object:
    dtype, shape, data = msgpack.decode(packed)
    return np.frombuffer(bytearray(data), dtype).reshape(shape)
