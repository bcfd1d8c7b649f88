"""A call to a policy, its answers, and the reset that ends its session."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.wire import limits
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages.base import Answer, Count, Fields, Name, Request, Text, Time
from nori_bus.wire.meta import Meta

if TYPE_CHECKING:
    from nori_bus.wire.arrays import Floats
else:
    Floats = np.ndarray  # msgspec needs the plain class


class State(Fields, kw_only=True):
    values: Floats
    names: tuple[Name, ...] | None = None  # None: already in the policy's order

    def __post_init__(self) -> None:
        if self.values.ndim != 1:
            raise BusError("bad_input", f"state must be a flat vector, not of shape {self.values.shape}")
        if len(self.values) > limits.MAX_STATE_WIDTH:
            raise BusError("too_large", f"state has over {limits.MAX_STATE_WIDTH} values")
        if self.names is not None and not len(self.names) == len(set(self.names)) == len(self.values):
            raise BusError("bad_input", f"state has {len(self.values)} values, and needs as many distinct names")


class Inputs(Fields, kw_only=True):
    """What a robot sensed at one time. Images come by camera name, or by position in the policy's order."""

    images: dict[Name, Image] | list[Image] | None = None
    state: State | None = None
    depths: dict[Name, Depth] | None = None  # by camera


class Continuation(Fields, kw_only=True):
    """The unplayed rows of the last chunk, for the next one to follow on from (real-time chunking)."""

    actions: Floats
    model_rows: Floats | None = None  # the same rows in the model's own space; opaque to clients
    delay: Count = 0  # rows that will be played before the reply arrives
    checkpoint: str = ""
    version: Count = 0  # of the policy, as in the last chunk


class Guidance(Fields, kw_only=True):
    """Whether a continuation shaped the chunk."""

    applied: bool
    reason: str = ""  # why not
    execution_horizon: int = 0  # rows over which the guidance fades out
    guided_steps: int = 0  # denoising steps that were guided


class Call(Request, kw_only=True):
    """`act`, or another ability. What is not inline in `images`, `state` and `depths` comes from the robot's topics."""

    ability: str = "act"  # travels as the message's `op`
    policy: Name = ""  # none is the default; travels after an @ in `op`, which a node without named policies refuses
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=limits.MAX_TIMEOUT_S)]
    robot: Name | None = None
    session: Name = ""
    instruction: Text = ""
    seed: Count | None = None
    options: dict[str, Any] = {}
    continuation: Continuation | None = None
    understands: Annotated[tuple[Name, ...], msgspec.Meta(max_length=limits.MAX_PATTERNS)] = ()  # as in an inquiry
    stream: bool = False  # send parts before the answer; not for REQ sockets

    images: dict[Name, Image] | list[Image] | None = None
    state: State | None = None
    depths: dict[Name, Depth] | None = None
    past: list[Inputs] = []  # oldest first

    cameras: dict[Name, Name] = {}  # the policy's camera -> the robot's
    state_topic: Name = "state"
    marks: dict[str, Count] = {}  # topic -> the last sequence number that `sender` published
    sender: Name = ""
    now_s: Time | None = None
    offset_s: Time | None = None

    @property
    def steps(self) -> list[Inputs]:
        """The inline inputs, oldest first, ending with the current ones."""
        return [*self.past, Inputs(images=self.images, state=self.state, depths=self.depths)]

    def without_depth(self) -> "Call":
        return replace(self, depths=None, past=[replace(step, depths=None) for step in self.past])


class Reset(Request, kw_only=True):
    robot: Name | None = None
    session: Name = ""
    policy: Name = ""  # as in a call, but none is every policy
    sender: Name = ""
    version: Count | None = None  # keep this version if it is held and has `checkpoint`; else, or with 0, the newest
    checkpoint: str = ""


class Source(Fields, kw_only=True):
    """One topic message that the model saw."""

    topic: str
    sender: str
    seq: int
    captured_s: float  # on its sender's clock
    age_s: float  # when the model started


class Timing(Fields, kw_only=True):
    queue_ms: float
    decode_ms: float
    compute_ms: float
    batch_size: int = 1  # calls that shared these two times
    upload_ms: float = 0.0  # the wait for frames that were still on their way; `queue_ms` starts after it


class Outcome(Answer, kw_only=True):
    """What the answers of all abilities have in common."""

    meta: Meta
    seed: int
    timing: Timing
    sources: list[Source] = []  # empty for inline inputs
    warnings: list[str] = []
    policy: str = ""  # empty from a node without named policies
    version: int = 0  # a policy's versions count from 1 at the node's start


class Chunk(Outcome, kw_only=True):
    """The answer to `act`."""

    actions: Floats  # (rows, dof)
    model_rows: Floats | None = None
    guidance: Guidance | None = None  # None when no continuation was sent
    padded_history: bool = False
    info: dict[str, Any] = {}  # plain data from the adapter

    def continuation(self, played: int, delay: int) -> Continuation:
        """What to send with the next `act`, once `played` rows are gone and `delay` more will be."""
        if played < 0 or delay < 0:
            raise BusError("bad_input", f"played ({played}) and delay ({delay}) cannot be negative")
        return Continuation(
            actions=self.actions[played:],
            model_rows=None if self.model_rows is None else self.model_rows[played:],
            delay=delay,
            checkpoint=self.meta.checkpoint,
            version=self.version,
        )


class Result(Outcome, kw_only=True):
    """The answer of any other ability."""

    data: Any


class Part(Answer, kw_only=True):
    """A piece of a streamed answer."""

    data: Any
