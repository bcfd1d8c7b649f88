"""Every message of protocol version 1. docs/protocol.md is the specification.

A field that ends in `_s` is in seconds. Times are on a monotonic clock, and `offset_s` is what to add to
the sender's clock to get the node's.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from nori_bus.errors import BusError, NameTakenError
from nori_bus.wire import limits
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.meta import Meta
from nori_bus.wire.statistics import PolicyStatistics, RobotStatistics

if TYPE_CHECKING:
    from nori_bus.wire.arrays import Floats
else:
    Floats = np.ndarray  # msgspec needs the plain class

Id = int | Annotated[str, msgspec.Meta(max_length=limits.MAX_NAME_CHARS)]
Name = Annotated[str, msgspec.Meta(max_length=limits.MAX_NAME_CHARS)]
Text = Annotated[str, msgspec.Meta(max_length=limits.MAX_INSTRUCTION_CHARS)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Time = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]  # the bounds also shut out NaN
Status = str  # loading, ready or error; one that a later release adds is not ready


class _Fields(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Optional fields are left out when they have their default."""


class State(_Fields, kw_only=True):
    values: Floats
    names: tuple[Name, ...] | None = None  # None: already in the policy's order

    def __post_init__(self) -> None:
        if self.values.ndim != 1:
            raise BusError("bad_input", f"state must be a flat vector, not of shape {self.values.shape}")
        if len(self.values) > limits.MAX_STATE_WIDTH:
            raise BusError("too_large", f"state has over {limits.MAX_STATE_WIDTH} values")
        if self.names is not None and not len(self.names) == len(set(self.names)) == len(self.values):
            raise BusError("bad_input", f"state has {len(self.values)} values, and needs as many distinct names")


class Inputs(_Fields, kw_only=True):
    """What a robot sensed at one time. Images come by camera name, or by position in the policy's order."""

    images: dict[Name, Image] | list[Image] | None = None
    state: State | None = None
    depths: dict[Name, Depth] | None = None  # by camera


class Continuation(_Fields, kw_only=True):
    """The unplayed rows of the last chunk, for the next one to follow on from (real-time chunking)."""

    actions: Floats
    model_rows: Floats | None = None  # the same rows in the model's own space; opaque to clients
    delay: Count = 0  # rows that will be played before the reply arrives
    checkpoint: str = ""
    version: Count = 0  # of the policy, as in the last chunk


class Guidance(_Fields, kw_only=True):
    """Whether a continuation shaped the chunk."""

    applied: bool
    reason: str = ""  # why not
    execution_horizon: int = 0  # rows over which the guidance fades out
    guided_steps: int = 0  # denoising steps that were guided


class Stop(_Fields, kw_only=True):
    id: Name
    by: Name  # the key that asked for it
    reason: Text = ""


class Task(_Fields, kw_only=True):
    id: Name  # changes each time that a task is set, even to the same text
    text: Text


# Requests


class Request(_Fields, kw_only=True):
    id: Id = 0


class Inquiry(Request, kw_only=True):
    """A request whose answers may hold a status or an image. With no `understands`, only version 1's are sent."""

    understands: Annotated[tuple[Name, ...], msgspec.Meta(max_length=limits.MAX_PATTERNS)] = ()


class Describe(Inquiry, kw_only=True):
    policy: Name = ""  # as in a call


class Ping(Inquiry, kw_only=True):
    pass


class Stats(Inquiry, kw_only=True):
    pass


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


class Swap(Request, kw_only=True):
    """Change the version that new sessions get. The answer waits for the loading."""

    action: Literal["reload", "rollback"]
    policy: Name = ""  # as in a call, but none is every policy
    unload_first: bool = False
    force: bool = False  # load it even if nothing is seen to have changed


class Subscribe(Inquiry, kw_only=True):
    topics: Annotated[list[str], msgspec.Meta(min_length=1, max_length=limits.MAX_PATTERNS)]
    window_bytes: Annotated[int, msgspec.Meta(ge=0, le=limits.MAX_WINDOW_BYTES)] = 2**18


class Command(Request, kw_only=True):
    """Stop, resume or re-task robots. The answer waits up to `timeout_s` for them to acknowledge."""

    action: Literal["stop", "resume", "task"]
    robots: Annotated[list[Name], msgspec.Meta(max_length=limits.MAX_ROBOTS)] = []  # none: all the key may
    text: Text = ""  # the task, or the reason for a stop
    timeout_s: Annotated[float, msgspec.Meta(ge=0, le=60)] = 1.0
    given_s: Time | None = None  # on the node's clock: a resume ends no stop that reached the node after it


class Obey(Request, kw_only=True):
    """A robot asks for its orders, and reports what it has done about the last ones."""

    robot: Name | None = None
    revision: Count = 0  # of the last orders that it applied on this connection
    stop: Stop | None = None  # what it has latched
    cleared: Name | None = None  # the last of `ended`
    other_stops: Annotated[list[Stop], msgspec.Meta(max_length=limits.MAX_STANDING_STOPS)] = []
    ended: Annotated[list[Name], msgspec.Meta(max_length=limits.MAX_ENDED_STOPS)] = []
    held: bool | None = None  # whether the motors are held for one of its stops; None promises that they will be
    latch: Name = ""  # the same on each of a program's connections
    task: Text | None = None  # the one that it is on
    warnings: Annotated[list[Text], msgspec.Meta(max_length=limits.MAX_WARNINGS)] = []


# Answers


class Answer(_Fields, kw_only=True):
    id: Id | None = None


class Failure(Answer, kw_only=True):
    code: str
    message: str
    retryable: bool
    name_taken: bool = False  # another sender publishes under the robot's name

    @classmethod
    def of(cls, error: BusError, request_id: Id | None = None) -> "Failure":
        taken = isinstance(error, NameTakenError)
        return cls(id=request_id, code=error.code, message=error.message, retryable=error.retryable, name_taken=taken)

    def as_error(self) -> BusError:
        kind = NameTakenError if self.name_taken else BusError
        return kind(self.code, self.message)  # type: ignore[arg-type]  # a newer node may have new codes


class Done(Answer, kw_only=True):
    """The fields answer a reset that names a `version`: they say what the session now keeps to."""

    node: str = ""
    version: int = 0
    meta: Meta | None = None


class Pong(Answer, kw_only=True):
    node: str  # changes at every start
    now_s: Time
    status: Status
    meta_id: str = ""  # changes when any policy's description does
    understands: tuple[str, ...] = ()  # what it takes beyond version 1's messages


class Description(Answer, kw_only=True):
    """The node, and one policy as a new session would get it."""

    node: str
    status: Status
    kind: str
    error: str | None  # why loading failed
    meta: Meta | None  # None until ready
    key: str  # the caller's name and role
    role: str
    pub_port: int  # where plain PUB sockets connect
    max_age_s: float
    max_skew_s: float
    early_meta: Meta | None = None  # while loading: what the adapter knew before it read its weights
    policy: str = ""
    version: int = 0
    policies: list[str] = []  # all that the key may call


class Statistics(Answer, kw_only=True):
    """The answer to `stats`."""

    status: Status
    uptime_s: float
    memory_bytes: int
    queued: int  # calls that wait for their frames or for the model
    running: int
    robots: list[RobotStatistics]  # those that the key may read
    stop_of_all: Stop | None = None  # it holds for each robot that connects from now on
    policies: list[PolicyStatistics] = []  # those that the key may call, and their shadows


class Change(_Fields, kw_only=True):
    """What a swap did to one policy."""

    policy: str
    outcome: str  # loaded, restored, unchanged, removed or failed
    version: int = 0  # that new sessions get; 0 if there is none
    checkpoint: str = ""
    error: str | None = None


class Swapped(Answer, kw_only=True):
    changes: list[Change]


class Orders(Answer, kw_only=True):
    """A robot's standing orders: the answer to `obey`, and sent unasked when they change."""

    revision: int
    stop: Stop | None = None
    ended: list[str] = []  # stops that were resumed or replaced
    task: Task | None = None
    other_stops: list[Stop] = []  # given elsewhere at about the same time as `stop`
    task_set_s: Time | None = None


class Receipt(Answer, kw_only=True):
    """The answer to a command. It stands for the silent robots too, once they hear of it."""

    acknowledged: list[str]
    silent: list[str]  # all that did not acknowledge
    unconfirmed: list[str] = []  # of those: they heard it, and do not say that it is done
    absent: list[str] = []  # of those: the node has not heard from them lately


class Source(_Fields, kw_only=True):
    """One topic message that the model saw."""

    topic: str
    sender: str
    seq: int
    captured_s: float  # on its sender's clock
    age_s: float  # when the model started


class Timing(_Fields, kw_only=True):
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


# Topics


class CallRecord(_Fields, kw_only=True):
    """One call as the model saw it: sending `request` again repeats it, with no topics needed."""

    key: str
    request: Call
    checkpoint: str
    reset_s: float | None = None  # the session's last reset, on the node's clock: it changes with each episode
    chunk: Chunk | None = None
    result: Result | None = None
    error: Failure | None = None
    policy: str = ""
    version: int = 0


class Message(_Fields, kw_only=True):
    """One message on a topic. It holds one of `image`, `state`, `depth`, `call` and `data`."""

    topic: str
    sender: Name  # changes at every start of the publisher
    seq: Count
    captured_s: Time
    offset_s: Time | None = None
    image: Image | None = None
    state: State | None = None
    depth: Depth | None = None
    call: CallRecord | None = None
    data: Any = None
    ack: bool = False  # the receiver answers with an Ack


class Unknown(_Fields, kw_only=True):
    """In place of a message of a kind, or with an image encoding, that a later release has added."""

    ack: bool = False


class Ack(_Fields, kw_only=True):
    """The oldest unacknowledged message that asked for this has arrived, and so has all before it."""
