"""The routes. Each reply has OpenAI's fields and those of the old chat server, side by side."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from nori_bridges.chat.completion import ChatResult, Completion, Event
from nori_bridges.chat.request import MAX_BODY_BYTES, ChatRequest, why_unknown
from nori_bridges.serving.gateway import Gateway, data_of
from nori_bridges.serving.server import WebServer
from nori_bridges.serving.settings import Settings
from nori_bridges.serving.tokens import Token
from nori_bridges.serving.web import check_bearer, json_app, json_response, parse_model, plain_status_of, read_body
from nori_bus import BusError, Meta


@contextmanager
def open_bridge(settings: Settings) -> Iterator[WebServer]:
    token = Token.read(settings.token_file)
    with Gateway(settings) as gateway:
        endpoints = _Endpoints(gateway, token)
        routes = [
            Route("/health", endpoints.health),
            Route("/v1/models", endpoints.models),
            Route("/v1/models/{name:path}", endpoints.model),
            Route("/chat/completions", endpoints.complete, methods=["POST"]),
            Route("/{prefix:path}/chat/completions", endpoints.complete, methods=["POST"]),
        ]
        yield WebServer(_with_both_error_forms(routes), settings, is_guarded=token is not None)


def _with_both_error_forms(routes: list[Route]) -> ASGIApp:
    """The old server's callers take `error` for text, and OpenAI's clients show only an `error.message`."""
    old = json_app(routes, lambda status, message: {"error": message}, status_of=plain_status_of)
    official = json_app(routes, lambda status, message: {"error": {"message": message}}, status_of=plain_status_of)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_official = "openai" in Headers(scope=scope).get("user-agent", "").lower()
        await (official if is_official else old)(scope, receive, send)

    return serve


class _Endpoints:
    def __init__(self, gateway: Gateway, token: Token | None) -> None:
        self._gateway, self._token = gateway, token
        self._started = int(time.time())

    async def health(self, request: Request) -> Response:
        return json_response(_health(self._meta()))

    async def models(self, request: Request) -> Response:
        check_bearer(request, self._token)
        meta = self._meta()
        return json_response({**_health(meta), "object": "list", "data": [self._card(meta)]})

    async def model(self, request: Request) -> Response:
        check_bearer(request, self._token)
        return json_response(self._card(self._meta(request.path_params["name"])))

    async def complete(self, request: Request) -> Response:
        check_bearer(request, self._token)
        asked = parse_model(await read_body(request, MAX_BODY_BYTES), ChatRequest)
        meta = self._meta(asked.model)
        events = self._events(request, asked, meta)
        first = await anext(events)  # so that a refusal still gets its status
        completion = Completion(meta.source)
        if not isinstance(first, str) and not asked.stream:
            return json_response(completion.whole(first))
        chunks = completion.stream(first, events, with_usage=asked.wants_usage_chunk)
        return StreamingResponse(chunks, headers={"Cache-Control": "no-cache"}, media_type="text/event-stream")

    async def _events(self, request: Request, asked: ChatRequest, meta: Meta) -> AsyncIterator[Event]:
        """Parts are asked for even with no stream: refusing one is what frees the model of a client that left."""
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        hang_up = asyncio.ensure_future(request.receive())  # nothing else can follow the body

        def on_part(piece: object) -> None:
            if hang_up.done():
                raise BusError("cancelled", "the client has left")
            if not isinstance(piece, str):
                raise BusError("bad_output", "a part of the policy's answer is not text")
            if asked.stream:
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

        def on_end(call: asyncio.Future[ChatResult]) -> None:
            hang_up.cancel()
            pieces.put_nowait(None)
            if not call.cancelled():
                call.exception()  # marks it as seen, in case the client is gone

        call = asyncio.ensure_future(self._gateway.in_thread(self._ask, asked, meta, on_part))
        call.add_done_callback(on_end)
        while (piece := await pieces.get()) is not None:
            yield piece
        yield call.result()

    def _ask(self, asked: ChatRequest, meta: Meta, on_part: Callable[[str], None]) -> ChatResult:
        result = self._gateway.call(
            "chat",
            options=asked.options(),
            images=asked.images(meta.max_images or 0),
            seed=None if asked.seed is None else asked.seed % 2**63,
            on_part=on_part,
        )
        return data_of(result, ChatResult)

    def _meta(self, model: str | None = None) -> Meta:
        meta = self._gateway.meta("chat")
        if model is not None and (problem := why_unknown(model, meta.source)):
            raise HTTPException(404, problem)
        return meta

    def _card(self, meta: Meta) -> dict[str, Any]:
        return {"id": meta.source, "object": "model", "created": self._started, "owned_by": "nori-bus"}


def _health(meta: Meta) -> dict[str, Any]:
    return {
        "status": "ok",
        "model": meta.source,
        "model_id": meta.source,
        "model_revision": meta.extra.get("revision"),
        "model_type": meta.extra.get("model_type"),
    }
