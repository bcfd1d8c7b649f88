"""Messages on topics, and subscriptions to them."""

from typing import Annotated, Any

import msgspec

from nori_bus.wire import limits
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages.base import Count, Failure, Fields, Inquiry, Name, Time
from nori_bus.wire.messages.calls import Call, Chunk, Result, State


class CallRecord(Fields, kw_only=True):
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


class Message(Fields, kw_only=True):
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


class Subscribe(Inquiry, kw_only=True):
    topics: Annotated[list[str], msgspec.Meta(min_length=1, max_length=limits.MAX_PATTERNS)]
    window_bytes: Annotated[int, msgspec.Meta(ge=0, le=limits.MAX_WINDOW_BYTES)] = 2**18


class Ack(Fields, kw_only=True):
    """The oldest unacknowledged message that asked for this has arrived, and so has all before it."""
