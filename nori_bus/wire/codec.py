"""Messages to and from frames: a msgpack header, then one frame for each image or depth frame.

Whatever the bytes, decoding gives a checked message or raises a BusError.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgpack
import msgspec
import numpy as np

from nori_bus.errors import BusError, Code, printable, suggestion
from nori_bus.wire import limits
from nori_bus.wire import messages as m
from nori_bus.wire.arrays import as_floats, decode_array, encode_array
from nori_bus.wire.depth import UNDERSTANDS_DEPTH, Depth, DepthEncoding
from nori_bus.wire.images import Encoding, Image
from nori_bus.wire.meta import ABILITIES, OPTIONAL_FIELDS

VERSION = 1
# What our clients tell a node. "unknown": they pass over any other status, encoding or op.
UNDERSTOOD = (*get_args(Encoding), "unknown", UNDERSTANDS_DEPTH)
UNDERSTOOD_AT_NODE = (UNDERSTANDS_DEPTH,)

Frame = bytes | memoryview

_ENCODINGS: dict[type, tuple[str, ...]] = {Image: get_args(Encoding), Depth: get_args(DepthEncoding)}
_OVER_A_LIMIT = re.compile(rf"Expected `\w+` (of length <= |<= {limits.MAX_TIMEOUT_S})")  # in msgspec's words

_TO_NODE: dict[str, type[msgspec.Struct]] = {
    **dict.fromkeys(ABILITIES, m.Call),
    "ack": m.Ack,
    "command": m.Command,
    "describe": m.Describe,
    "message": m.Message,
    "obey": m.Obey,
    "ping": m.Ping,
    "reset": m.Reset,
    "stats": m.Stats,
    "subscribe": m.Subscribe,
    "swap": m.Swap,
}
_TO_CLIENT: dict[str, type[msgspec.Struct]] = {
    "ack": m.Ack,
    "chunk": m.Chunk,
    "description": m.Description,
    "done": m.Done,
    "error": m.Failure,
    "message": m.Message,
    "orders": m.Orders,
    "part": m.Part,
    "pong": m.Pong,
    "receipt": m.Receipt,
    "result": m.Result,
    "statistics": m.Statistics,
    "swapped": m.Swapped,
}
_OP_OF = {kind: op for op, kind in (*_TO_NODE.items(), *_TO_CLIENT.items())}

_CHUNK_START = msgspec.msgpack.encode({"v": VERSION, "op": "chunk"})[1:]
_ARRAY_KEY = msgspec.msgpack.encode(b"nd")
_CHUNK_DECODER = msgspec.msgpack.Decoder(
    m.Chunk, dec_hook=lambda _, value: as_floats(decode_array(value) if type(value) is dict else value, "an array")
)


class UndecodableError(BusError):
    """A message that was refused, with its id if that much could be read."""

    def __init__(self, error: BusError, request_id: m.Id | None) -> None:
        super().__init__(error.code, error.message)  # type: ignore[arg-type]
        self.request_id = request_id


class _UnknownError(BusError):
    """A node refuses what it does not know. A client passes over it, since the node may be newer."""


def encode(message: msgspec.Struct) -> list[Frame]:
    images: list[Frame] = []

    def encode_other(value: object) -> object:
        if isinstance(value, Image | Depth):
            images.append(value.data)
            return {
                "encoding": value.encoding,
                "height": value.height,
                "width": value.width,
                "frame": len(images),
            }
        if isinstance(value, np.ndarray):
            return encode_array(value)
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"{type(value).__name__} is not plain data")

    try:
        fields = msgspec.to_builtins(message, builtin_types=(bytes, memoryview), enc_hook=encode_other)
        fields.pop("ability", None)
        for name in OPTIONAL_FIELDS if (meta := fields.get("meta")) else ():
            if not meta[name]:
                del meta[name]
        op = message.ability if isinstance(message, m.Call) else _OP_OF[type(message)]
        if isinstance(message, m.Request) and (policy := fields.pop("policy", None)):
            op = f"{op}@{policy}"
        return [msgspec.msgpack.encode({"v": VERSION, "op": op, **fields}), *images]
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise BusError("bad_request", f"the message cannot be encoded: {printable(str(error))}") from None


def decode_at_node(frames: Sequence[Frame]) -> msgspec.Struct:
    """Raises UndecodableError."""
    fields: Mapping[str, Any] = {}
    try:
        check_size(frames)
        fields = _unpack(frames[0])
        _check_nesting(fields)
        return _build(fields, frames, _TO_NODE)
    except BusError as error:
        claimed = fields.get("id")
        usable = type(claimed) is int or (type(claimed) is str and len(claimed) <= limits.MAX_NAME_CHARS)
        raise UndecodableError(error, claimed if usable else None) from None


def decode_at_client(frames: Sequence[Frame]) -> msgspec.Struct:
    if frames[0][1 : 1 + len(_CHUNK_START)] == _CHUNK_START and (chunk := _chunk_in_one_pass(bytes(frames[0]))):
        return chunk
    fields = _unpack(frames[0])
    try:
        return _build(fields, frames, _TO_CLIENT)
    except _UnknownError:
        return m.Unknown(ack=fields.get("ack") is True)


def size_bytes(frames: Sequence[Frame]) -> int:
    return sum(map(len, frames))


def check_size(frames: Sequence[Frame]) -> None:
    """Refuse what a node would. Senders check too, because libzmq cuts an oversized frame's connection."""
    if not frames:
        raise BusError("bad_request", "the message is empty")
    for what, size, limit in (
        ("the header's size in bytes", len(frames[0]), limits.MAX_HEADER_BYTES),
        ("the number of images", len(frames) - 1, limits.MAX_IMAGES),
        ("the size of a frame in bytes", max(map(len, frames)), limits.MAX_FRAME_BYTES),
        ("the message's size in bytes", size_bytes(frames), limits.MAX_MESSAGE_BYTES),
    ):
        if size > limit:
            raise BusError("too_large", f"{what} is {size}, over the limit of {limit}")


def _chunk_in_one_pass(header: bytes) -> m.Chunk | None:
    """Half the time, on a robot's path. None leaves a fault, or an array among plain data, to the general way."""
    try:
        chunk = _CHUNK_DECODER.decode(header)
    except (msgspec.DecodeError, BusError, RecursionError, UnicodeError):
        return None
    return chunk if header.count(_ARRAY_KEY) == 1 + (chunk.model_rows is not None) else None


def _unpack(header: Frame) -> dict[str, Any]:
    try:
        fields = msgpack.unpackb(
            header,
            object_hook=decode_array,
            strict_map_key=False,
            max_array_len=min(limits.MAX_ITEMS, len(header)),
            max_map_len=min(limits.MAX_ITEMS, len(header)),
        )
    except msgpack.StackError:
        raise _too_deep() from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        if "exceeds max_" in str(error) and len(header) > limits.MAX_ITEMS:  # a shorter header is only lying
            raise BusError("too_large", f"a list or map has over {limits.MAX_ITEMS} items") from None
        raise BusError("bad_request", f"the header is not usable msgpack: {printable(str(error), 200)}") from None
    if not isinstance(fields, dict):
        raise BusError("bad_request", "the header must be a msgpack map, with `v` and `op`")
    return fields


def _check_nesting(fields: Mapping[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(limits.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> BusError:
    return BusError("too_large", f"the header is nested over {limits.MAX_NESTING} deep")


def _build(
    fields: Mapping[str, Any], frames: Sequence[Frame], kinds: Mapping[str, type[msgspec.Struct]]
) -> msgspec.Struct:
    version, op = fields.get("v"), fields.get("op")
    if type(version) is not int or version != VERSION:
        raise BusError(
            "unsupported", f"the message's `v` is {printable(repr(version), 40)}; this side speaks {VERSION}"
        )
    if isinstance(op, str) and "@" in op:
        op, _, policy = op.partition("@")
        fields = {**fields, "policy": policy}
    if not isinstance(op, str) or op not in kinds:
        name = printable(str(op), 40)
        raise _UnknownError("unsupported", f"there is no op {name}; {suggestion(name, kinds)}")
    try:
        return msgspec.convert({**fields, "ability": op}, kinds[op], dec_hook=_Attachments(frames))
    except msgspec.ValidationError as error:
        code: Code = "too_large" if _OVER_A_LIMIT.match(str(error)) else "bad_request"
        raise BusError(code, f"{op}: {printable(str(error), 300)}") from None


class _ImageHeader(msgspec.Struct):
    encoding: Any
    height: int
    width: int
    frame: int


class _Attachments:
    """The decoding hook for one message: builds its arrays, and its images from the frames that they name."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._frames = frames
        self._images = 0
        self._pixels = 0

    def __call__(self, wanted: type, value: object) -> object:
        if wanted not in _ENCODINGS:
            return as_floats(value, "an array")
        header = msgspec.convert(value, _ImageHeader)
        if header.encoding not in (known := _ENCODINGS[wanted]):
            name = printable(str(header.encoding), 40)
            raise _UnknownError("bad_request", f"there is no image encoding {name}; {suggestion(name, known)}")
        if not 1 <= header.frame < len(self._frames):
            raise ValueError(f"an image names frame {header.frame}, and {len(self._frames) - 1} follow the header")
        image = wanted(header.encoding, header.height, header.width, self._frames[header.frame])
        self._images += 1  # counted here too, since many images can name one frame
        self._pixels += image.height * image.width
        if self._images > limits.MAX_IMAGES or self._pixels > limits.MAX_MESSAGE_PIXELS:
            raise BusError(
                "too_large",
                f"a message may hold {limits.MAX_IMAGES} images, of {limits.MAX_MESSAGE_PIXELS} pixels in all",
            )
        return image
