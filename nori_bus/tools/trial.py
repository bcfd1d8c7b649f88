"""One call from the command line: its inputs, and its chunk as a table."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from nori_bus.errors import BusError, listing, printable
from nori_bus.files.text import read_bytes
from nori_bus.process.terminal import table
from nori_bus.tools import text
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.limits import MAX_FRAME_BYTES, MAX_IMAGE_PIXELS
from nori_bus.wire.messages import Chunk, Statistics
from nori_bus.wire.meta import Meta
from nori_bus.wire.pictures import decode_picture

_BLANK_SIZE = (480, 640)

Frame = TypeVar("Frame", Image, Depth)


def new_session() -> str:
    """So that the call shares no memory with a running robot's, even under the same key."""
    return f"trial-{secrets.token_hex(8)}"


def publishing_robots(stats: Statistics) -> list[str]:
    return [
        robot.robot
        for robot in stats.robots
        if any(topic.image or topic.depth or topic.state_width is not None for topic in robot.topics)
    ]


def only_robot(stats: Statistics) -> str:
    if len(robots := publishing_robots(stats)) == 1:
        return robots[0]
    if robots:
        raise BusError("bad_setting", f"give --robot one of {listing(robots)}")
    raise BusError(
        "missing_input",
        "no robot that this key may read has published cameras or state: start one, or give --image and --state, "
        "or --blank",
    )


def parse_state(written: str) -> dict[str, float] | list[float]:
    """`1,2,3`, `[1, 2, 3]`, `1 2 3` or `elbow=1,wrist=2`."""
    items = [item.partition("=") for item in written.strip().strip("[]").replace(",", " ").split()]
    try:
        if not any(equals for _, equals, _ in items):
            return [float(value) for value, _, _ in items]
        if len(named := {name: float(value) for name, _, value in items}) == len(items):
            return named
    except ValueError:
        pass
    raise BusError(
        "bad_input", f"write --state as 1,2,3 or as elbow=1,wrist=2, each name once; not {printable(written, 200)}"
    )


def read_images(arguments: Sequence[str]) -> dict[str, Image] | list[Image]:
    """All as CAMERA=FILE, or all as FILE, in the policy's order."""
    pairs = [argument.split("=", 1) for argument in arguments if "=" in argument and not Path(argument).exists()]
    if not pairs:
        return [read_image(Path(argument)) for argument in arguments]
    if len(dict(pairs)) != len(arguments):
        raise BusError("bad_input", "give every --image a different camera's name, or leave all the names out")
    return {camera: read_image(Path(path)) for camera, path in pairs}


def read_image(path: Path) -> Image:
    """A JPEG goes as it is, and any other format as its exact pixels."""
    return _read(path, lambda data: decode_picture(data, MAX_IMAGE_PIXELS))


def read_depths(arguments: Sequence[str]) -> dict[str, Depth]:
    paths = {camera: path for camera, _, path in (argument.partition("=") for argument in arguments) if path}
    if len(paths) != len(arguments):
        raise BusError("bad_input", "write each --depth as CAMERA=FILE, and name each camera once")
    return {camera: _read(Path(path), Depth.of) for camera, path in paths.items()}


def _read(path: Path, decode: Callable[[bytes], Frame]) -> Frame:
    name = printable(str(path))
    try:
        return decode(read_bytes(path.expanduser(), MAX_FRAME_BYTES))
    except OSError as error:
        raise BusError("bad_input", f"cannot read {name}: {error.strerror}") from None
    except BusError as error:
        raise BusError(error.code, f"{name}: {error.message}") from None  # type: ignore[arg-type]


def blank_images(meta: Meta) -> list[Image]:
    """Grey, at the sizes of training."""
    sizes = [meta.image_sizes.get(camera, _BLANK_SIZE) for camera in meta.cameras]
    sizes += [_BLANK_SIZE] * ((meta.min_images or 0) - len(sizes))
    return [Image.of(np.full((*size, 3), 128, np.uint8)) for size in sizes[: meta.max_images]]


def blank_state(meta: Meta) -> list[float] | None:
    """The middle of the training range, where that is known."""
    middle = [(low + high) / 2 for low, high in zip(meta.state_min, meta.state_max, strict=False)]
    return (middle + [0.0] * meta.state_dim)[: meta.state_dim] if meta.state_dim else None


def chunk_lines(chunk: Chunk, round_trip_s: float, *, in_full: bool) -> Iterator[str]:
    meta, rows = chunk.meta, chunk.actions
    header = ["row", *(meta.joints or map(str, range(rows.shape[1])))]
    body = [
        ["..."] if at is None else [str(at), *(f"{value: .4f}" for value in rows[at])]
        for at in (range(len(rows)) if in_full else text.rows_shown(range(len(rows))))
    ]
    yield from table([header, *body])
    rate = f" at {meta.chunk_hz:g} Hz" if meta.chunk_hz else ""
    yield printable(f"{len(rows)} rows{rate}{f', in {meta.units}' if meta.units else ''}; seed {chunk.seed}")
    if kinds := ", ".join(f"{name}:{kind}".removeprefix("*:") for name, kind in meta.action_kinds.items()):
        yield printable(f"action_kinds: {kinds}")
    queue, model = (text.duration(ms / 1e3) for ms in (chunk.timing.queue_ms, chunk.timing.compute_ms))
    yield f"round trip {text.duration(round_trip_s)}: {queue} in the queue, {model} in the model"
    if chunk.sources:
        yield "from " + listing(f"{source.topic} ({text.duration(source.age_s)} old)" for source in chunk.sources)
    yield from (f"Warning: {printable(warning)}" for warning in chunk.warnings)
