"""The routes. A request is checked in this order: token, rate, size, schema, stop, readiness, images, state."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pydantic
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nori_bridges.http import rtc
from nori_bridges.http.access import Access, RateLimit
from nori_bridges.http.contract import MOLMOACT2, kind_without_meta, laptop_contract, laptop_meta, warn_of_gaps
from nori_bridges.http.settings import HttpSettings
from nori_bridges.serving.fixed_contract import FixedContract
from nori_bridges.serving.gateway import Gateway, OverLimitError, data_of
from nori_bridges.serving.pictures import read_picture
from nori_bridges.serving.server import WebServer
from nori_bridges.serving.web import json_app, json_response, parse_model, read_body
from nori_bus import BusError, Chunk, Image, Meta, Result

_USUAL_MAX_IMAGES = 6
_BYTES_BESIDE_IMAGES = 2**20
_MAX_NEW_TOKENS = 2048


class ActRequest(pydantic.BaseModel):
    images: list[str] = pydantic.Field(fail_fast=True)
    state: list[float] = pydantic.Field(fail_fast=True)
    instruction: str
    num_steps: int = 10
    enable_cuda_graph: bool = True
    enable_grad: bool = False
    rtc: dict[str, Any] | None = None


class PointRequest(pydantic.BaseModel):
    image: str
    query: str = "the red cup"
    max_new_tokens: int = 96


class _Pointing(msgspec.Struct):
    raw: str
    points: list[list[float]]


@contextmanager
def open_bridge(settings: HttpSettings, kind: str = "unknown") -> Iterator[WebServer]:
    """`kind` stands in until the node is heard from."""
    access, contract = Access(settings), laptop_contract()

    def on_ready(meta: Meta) -> None:
        warn_of_gaps(meta)
        contract.see(meta)

    with Gateway(settings, on_ready) as gateway:
        endpoints = _Endpoints(settings, gateway, access, contract, kind)
        routes = [
            *(Route(path, endpoints.health) for path in ("/", "/health", "/ready")),
            Route("/act", endpoints.act, methods=["POST"]),
            Route("/point", endpoints.point, methods=["POST"]),
        ]
        yield WebServer(json_app(routes), settings, is_guarded=True)


class _Endpoints:
    def __init__(
        self, settings: HttpSettings, gateway: Gateway, access: Access, contract: FixedContract, kind: str
    ) -> None:
        self._settings, self._gateway, self._access = settings, gateway, access
        self._contract, self._kind = contract, kind
        self._rate = RateLimit(settings.rate_max, settings.rate_window_s)
        self._last_chunks = rtc.LastChunks()

    async def health(self, request: Request) -> Response:
        status, why = "ready", None
        try:
            self._contract.see(self._gateway.meta())
        except BusError as error:
            status, why = "loading" if error.retryable else "error", None if error.code == "loading" else error.message
        description = self._gateway.bus.description
        if description and description.early_meta and description.early_meta.kind == MOLMOACT2:
            self._contract.see(description.early_meta)
        if self._contract.conflict:
            status, why = "error", self._contract.conflict
        meta = self._contract.meta  # it outlasts an outage
        body = {
            "ok": status == "ready",
            "status": status,
            "error": why,
            "kind": meta.kind if meta else kind_without_meta(description.kind if description else self._kind),
            "meta": meta and laptop_meta(meta),
        }
        return json_response(body, 503 if request.scope["path"] == "/ready" and status != "ready" else 200)

    async def act(self, request: Request) -> Response:
        most_images = max(_USUAL_MAX_IMAGES, (self._contract.meta and self._contract.meta.max_images) or 0)
        caller, body = await self._admit(request, most_images)
        asked = parse_model(body, ActRequest)
        host = request.client.host if request.client else ""
        cursor = rtc.read_cursor(asked.rtc)
        session = _session_name(caller, cursor.session if cursor else host)
        chunk = await self._gateway.in_thread(self._act, asked, cursor, session)
        if cursor and not await request.is_disconnected():  # a laptop that gave up still plays the older one
            self._last_chunks.note(session, cursor, chunk)
        return json_response(
            {
                "actions": chunk.actions.tolist(),
                "compute_ms": _compute_ms(chunk),
                "rtc": rtc.report(cursor, chunk) if asked.rtc else None,
                "meta": laptop_meta(chunk.meta),
            }
        )

    async def point(self, request: Request) -> Response:
        caller, body = await self._admit(request, 1)
        result = await self._gateway.in_thread(self._point, parse_model(body, PointRequest), _session_name(caller))
        found = data_of(result, _Pointing)
        return json_response({"raw": found.raw, "points": found.points, "compute_ms": _compute_ms(result)})

    async def _admit(self, request: Request, most_images: int) -> tuple[str, bytes]:
        caller = self._access.caller(request.headers)
        self._rate.admit(caller, time.monotonic())
        return caller, await read_body(request, most_images * self._settings.max_image_b64 + _BYTES_BESIDE_IMAGES)

    def _act(self, asked: ActRequest, cursor: rtc.Cursor | None, session: str) -> Chunk:
        self._contract.check()
        self._contract.check(meta := self._gateway.meta_to_act())
        fewest, most = meta.min_images or 0, meta.max_images or 0
        if not fewest <= len(asked.images) <= most:
            wanted = most if fewest == most else f"{fewest} to {most}"
            raise BusError("bad_input", f"the policy takes {wanted} images, not {len(asked.images)}")
        if len(asked.state) > (longest := self._settings.max_state_len):
            raise OverLimitError(f"the state has {len(asked.state)} values, over the limit of {longest}")
        chunk = self._gateway.act(
            asked.instruction,
            images=[self._picture(text, f"images.{at}") for at, text in enumerate(asked.images)],
            state=asked.state,
            num_steps=min(max(asked.num_steps, 1), self._settings.max_num_steps),
            options={"enable_cuda_graph": asked.enable_cuda_graph, "enable_grad": asked.enable_grad},
            continuation=cursor and self._last_chunks.continuation(session, cursor, meta),
            session=session,
        )
        self._contract.check(chunk.meta)  # another node may have answered
        return chunk

    def _point(self, asked: PointRequest, session: str) -> Result:
        self._contract.check()
        self._contract.check(self._gateway.meta("point"))
        options = {"max_new_tokens": min(max(asked.max_new_tokens, 1), _MAX_NEW_TOKENS)}
        images = [self._picture(asked.image, "image")]
        return self._gateway.call("point", asked.query, images=images, options=options, session=session)

    def _picture(self, text: str, name: str) -> Image:
        return read_picture(text, name, self._settings.max_image_b64, self._settings.max_image_pixels)


def _session_name(*parts: str) -> str:
    """Short whatever the client sent, and never shared by two customers."""
    return "http-" + hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _compute_ms(outcome: Chunk | Result) -> float:
    return round(outcome.timing.queue_ms + outcome.timing.compute_ms, 1)
