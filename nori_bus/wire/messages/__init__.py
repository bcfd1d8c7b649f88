"""Every message of protocol version 1. docs/protocol.md is the specification.

A field that ends in `_s` is in seconds. Times are on a monotonic clock, and `offset_s` is what to add to
the sender's clock to get the node's.
"""

from nori_bus.wire.messages.base import (
    Answer,
    Count,
    Done,
    Failure,
    Id,
    Inquiry,
    Name,
    Request,
    Status,
    Text,
    Time,
    Unknown,
)
from nori_bus.wire.messages.calls import (
    Call,
    Chunk,
    Continuation,
    Guidance,
    Inputs,
    Outcome,
    Part,
    Reset,
    Result,
    Source,
    State,
    Timing,
)
from nori_bus.wire.messages.node import Change, Describe, Description, Ping, Pong, Statistics, Stats, Swap, Swapped
from nori_bus.wire.messages.orders import Command, Obey, Orders, Receipt, Stop, Task
from nori_bus.wire.messages.topics import Ack, CallRecord, Message, Subscribe

__all__ = [
    "Ack",
    "Answer",
    "Call",
    "CallRecord",
    "Change",
    "Chunk",
    "Command",
    "Continuation",
    "Count",
    "Describe",
    "Description",
    "Done",
    "Failure",
    "Guidance",
    "Id",
    "Inputs",
    "Inquiry",
    "Message",
    "Name",
    "Obey",
    "Orders",
    "Outcome",
    "Part",
    "Ping",
    "Pong",
    "Receipt",
    "Request",
    "Reset",
    "Result",
    "Source",
    "State",
    "Statistics",
    "Stats",
    "Status",
    "Stop",
    "Subscribe",
    "Swap",
    "Swapped",
    "Task",
    "Text",
    "Time",
    "Timing",
    "Unknown",
]
