"""What messages are made of, and the answers that any request can get."""

from typing import Annotated

import msgspec

from nori_bus.errors import BusError, NameTakenError
from nori_bus.wire import limits
from nori_bus.wire.meta import Meta

Id = int | Annotated[str, msgspec.Meta(max_length=limits.MAX_NAME_CHARS)]
Name = Annotated[str, msgspec.Meta(max_length=limits.MAX_NAME_CHARS)]
Text = Annotated[str, msgspec.Meta(max_length=limits.MAX_INSTRUCTION_CHARS)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Time = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]  # the bounds also shut out NaN
Status = str  # loading, ready or error; one that a later release adds is not ready


class Fields(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Optional fields are left out when they have their default."""


class Request(Fields, kw_only=True):
    id: Id = 0


class Inquiry(Request, kw_only=True):
    """A request whose answers may hold a status or an image. With no `understands`, only version 1's are sent."""

    understands: Annotated[tuple[Name, ...], msgspec.Meta(max_length=limits.MAX_PATTERNS)] = ()


class Answer(Fields, kw_only=True):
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


class Unknown(Fields, kw_only=True):
    """In place of a message of a kind, or with an image encoding, that a later release has added."""

    ack: bool = False
