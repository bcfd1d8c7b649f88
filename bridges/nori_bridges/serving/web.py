"""JSON over HTTP: bounded bodies in, and every refusal out in the bridge's own error form."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import pydantic
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from nori_bridges.serving.fixed_contract import PolicyChangedError
from nori_bridges.serving.gateway import OverLimitError
from nori_bridges.serving.tokens import Token, credentials
from nori_bus import BusError, printable
from nori_bus.sdk import Code

Model = TypeVar("Model", bound=pydantic.BaseModel)
ErrorBody = Callable[[int, str], object]  # from the status and a sentence

MAX_JSON_VALUES = 2**18
_MAX_SILENCE_S = 20.0  # in mid-body; laptops on a stalled link give up first, and then retry
_ERRORS_SHOWN = 3

_STATUS_OF = {
    "bad_input": 422,
    "bad_request": 422,
    "too_large": 413,
    "stopped": 423,
    "unsupported": 501,
    "out_of_memory": 507,
    # To a client, all of these are a node that is away.
    **dict.fromkeys(["cancelled", "closed", "forbidden", "handshake_failed", "load_failed", "unauthorized"], 503),
}


def refusal(status: int, code: Code, message: str, headers: Mapping[str, str] | None = None) -> HTTPException:
    """For a protocol whose status is not the code's usual one."""
    return HTTPException(status, str(BusError(code, message)), headers)


def status_of(error: BusError) -> int:
    if isinstance(error, PolicyChangedError):
        return 409
    if isinstance(error, OverLimitError):
        return 422
    return 503 if error.retryable else _STATUS_OF.get(error.code, 500)


def plain_status_of(error: BusError) -> int:
    """For protocols in which a bad request is 400, not FastAPI's 422."""
    return 400 if status_of(error) == 422 else status_of(error)


def json_app(
    routes: Sequence[BaseRoute],
    error_body: ErrorBody = lambda status, message: {"detail": message},
    status_of: Callable[[BusError], int] = status_of,
) -> Starlette:
    """A route refuses by raising BusError, or HTTPException for a status of its own choice."""

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return json_response(error_body(error.status_code, error.detail), error.status_code, error.headers)
        if isinstance(error, BusError):
            status = status_of(error)
            return json_response(error_body(status, str(error)), status, {"Retry-After": "1"} if status == 503 else {})
        return json_response(error_body(500, "internal error; the bridge's log says why"), 500)

    handlers = dict.fromkeys([HTTPException, BusError, Exception], refuse)
    return Starlette(routes=routes, exception_handlers=handlers)


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def check_bearer(request: Request, token: Token | None) -> None:
    """With no token, anyone may."""
    if token and not token.matches(credentials(request.headers.get("authorization"), "bearer")):
        raise unauthorized("send the token as `Authorization: Bearer TOKEN`")


def unauthorized(message: str) -> HTTPException:
    return refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})


async def read_body(request: Request, max_bytes: int) -> bytes:
    too_large = BusError("too_large", f"the body is over the limit of {max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    pieces, size_bytes, stream = [], 0, request.stream()
    try:
        while piece := await asyncio.wait_for(anext(stream, b""), _MAX_SILENCE_S):
            pieces.append(piece)
            size_bytes += len(piece)
            if size_bytes > max_bytes:
                raise too_large
    except (asyncio.TimeoutError, ClientDisconnect):
        raise refusal(408, "timeout", f"the body broke off after {size_bytes} bytes", {"Connection": "close"}) from None
    return b"".join(pieces)


def parse_json(body: bytes) -> Any:
    """What Python's `json` takes, NaN included: the caller checks its numbers."""
    if len(body) > 2 * MAX_JSON_VALUES and body.count(b",") > MAX_JSON_VALUES:
        raise BusError("too_large", f"the body has over {MAX_JSON_VALUES} values")
    try:
        return json.loads(body)
    except RecursionError:
        raise OverLimitError("the body is nested too deeply") from None
    except ValueError as error:
        raise BusError("bad_request", f"the body is not JSON: {printable(str(error), 200)}") from None


def parse_model(body: bytes, model: type[Model]) -> Model:
    """Read a body as leniently as FastAPI does. A refusal names the fields, and never repeats their values."""
    try:
        return model.model_validate(parse_json(body))
    except pydantic.ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:_ERRORS_SHOWN]
        named = (f"{'.'.join(map(str, problem['loc'])) or 'the body'}: {problem['msg']}" for problem in problems)
        raise BusError("bad_request", printable("; ".join(named), 500)) from None
