"""The messages of Nori's camera sockets, LeRobot's camera server and the LeKiwi host."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec
import zmq

from nori_bus import BusError, printable

_MAX_NORI_HEADER_BYTES = 256

Parsed = TypeVar("Parsed")


class Frame(NamedTuple):
    camera: str
    stamp_s: float | None  # on the feed's clock
    jpeg: bytes


@dataclass(frozen=True)
class Format:
    name: str
    socket_type: int
    default_port: int
    parse: Callable[[Sequence[bytes]], list[Frame]]
    has_epoch_stamps: bool = False  # otherwise monotonic
    swaps_red_and_blue: bool = False


class _LeRobotMessage(msgspec.Struct):
    images: dict[str, bytes]  # msgspec reads these from base64
    timestamps: dict[str, float] = {}


class _LeKiwiHeader(msgspec.Struct):
    cameras: list[str] = msgspec.field(name="_cams")


def _parse_nori(parts: Sequence[bytes]) -> list[Frame]:
    header, newline, _ = parts[0][:_MAX_NORI_HEADER_BYTES].partition(b"\n")
    try:
        name, stamp = header.decode("ascii").split()
        if newline and len(parts) == 1 and math.isfinite(float(stamp)):
            return [Frame(name, float(stamp), parts[0][len(header) + 1 :])]
    except ValueError:
        pass
    raise BusError("bad_input", f"a message is not `NAME TIME`, a newline and a JPEG: it starts {parts[0][:40]!r}")


def _parse_lerobot(parts: Sequence[bytes]) -> list[Frame]:
    message = _from_json(parts[0], _LeRobotMessage)
    return [Frame(name, message.timestamps.get(name), jpeg) for name, jpeg in message.images.items()]


def _parse_lekiwi(parts: Sequence[bytes]) -> list[Frame]:
    cameras, jpegs = _from_json(parts[0], _LeKiwiHeader).cameras, parts[1:]
    if len(cameras) != len(jpegs):
        raise BusError("bad_input", f"a message names {len(cameras)} cameras and has {len(jpegs)} frames")
    return [Frame(name, None, jpeg) for name, jpeg in zip(cameras, jpegs, strict=True) if jpeg]


def _from_json(data: bytes, kind: type[Parsed]) -> Parsed:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise BusError("bad_input", f"a message is not the expected JSON: {printable(str(error))}") from None


# Both of LeRobot's senders hand RGB to OpenCV's encoder, which takes it for BGR.
NORI = Format("nori", zmq.SUB, 5555, _parse_nori)
LEROBOT = Format("lerobot", zmq.SUB, 5555, _parse_lerobot, has_epoch_stamps=True, swaps_red_and_blue=True)
LEKIWI = Format("lekiwi", zmq.PULL, 5556, _parse_lekiwi, swaps_red_and_blue=True)
