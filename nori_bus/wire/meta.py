"""A policy's contract: what it takes, what it gives, and which checkpoint it is."""

from typing import Any

import msgspec

ABILITIES = ("act", "point", "chat", "distribution")
# Left off the wire while they are empty.
OPTIONAL_FIELDS = ("depths", "depth_sizes", "action_kinds", "rotations", "implied")


class Meta(msgspec.Struct, frozen=True, kw_only=True):
    """An adapter states what it knows. The node fills in the fields whose comments name a default."""

    kind: str = ""  # default: the kind that the node was started with
    chunk_hz: float | None = None  # rows per second; None when nobody knows
    horizon: int = 0  # the most rows in a chunk
    dof: int = 0  # values in a row; default: one per joint
    joints: tuple[str, ...] = ()  # names of a row's values, in order
    units: str | None = None
    action_kinds: dict[str, str] = {}  # joint, or "*" for the others -> absolute, delta or velocity
    rotations: dict[str, str] = {}  # "yaw" -> "radians" if it wraps, "wx+wy+wz" -> "vector": see docs/actions.md
    implied: tuple[str, ...] = ()  # which of those two only the checkpoint states, and nobody who serves it

    cameras: tuple[str, ...] = ()
    min_images: int | None = None  # default: one per camera
    max_images: int | None = None  # default: one per camera
    image_sizes: dict[str, tuple[int, int]] = {}  # camera -> (height, width) in training; used to warm up
    depths: tuple[str, ...] = ()  # the cameras whose depth it takes; every call needs all of them
    depth_sizes: dict[str, tuple[int, int]] = {}  # as `image_sizes`

    state_dim: int | None = None  # 0 takes no state; default: one per state name, else `dof`
    min_state_dim: int | None = None  # default: `state_dim`; lower only if the adapter pads
    state_names: tuple[str, ...] = ()  # default: `joints`, if the state is as wide as a row
    state_min: tuple[float, ...] = ()  # the range seen in training; state far outside it is flagged
    state_max: tuple[float, ...] = ()

    history: int = 1  # observations per call, the current one included
    history_hz: float | None = None  # their rate; default: `chunk_hz`
    supports_rtc: bool = False  # whether a continuation guides the next chunk
    abilities: tuple[str, ...] = ()  # default: those of ABILITIES that the adapter defines

    source: str = ""  # where the model came from, for people
    checkpoint: str = ""  # changes when the weights do; default: kind and source
    runtime: dict[str, str] = {}  # device, dtype and library versions
    extra: dict[str, Any] = {}  # plain data that only this kind has
