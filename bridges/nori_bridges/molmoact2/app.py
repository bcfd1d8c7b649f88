"""The routes. Errors are `{"error": text}`, with 400 for a request that is at fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nori_bridges.molmoact2 import arrays, cameras
from nori_bridges.molmoact2.request import MAX_BODY_BYTES, ActRequest
from nori_bridges.molmoact2.settings import MolmoAct2Settings
from nori_bridges.serving.fixed_contract import FixedContract
from nori_bridges.serving.gateway import Gateway
from nori_bridges.serving.server import WebServer
from nori_bridges.serving.tokens import Token
from nori_bridges.serving.web import check_bearer, json_app, json_response, parse_model, plain_status_of, read_body
from nori_bus import BusError, Chunk, Meta, printable


@contextmanager
def open_bridge(settings: MolmoAct2Settings) -> Iterator[WebServer]:
    token, contract = Token.read(settings.token_file), FixedContract("restart the bridge, then its clients")
    with Gateway(settings, contract.see) as gateway:
        endpoints = _Endpoints(settings, gateway, token, contract)
        routes = [
            Route("/healthz", endpoints.health),
            Route("/act", endpoints.describe),
            Route("/act", endpoints.act, methods=["POST"]),
        ]
        app = json_app(routes, lambda status, message: {"error": message}, plain_status_of)
        yield WebServer(app, settings, is_guarded=token is not None)


class _Endpoints:
    def __init__(
        self, settings: MolmoAct2Settings, gateway: Gateway, token: Token | None, contract: FixedContract
    ) -> None:
        self._settings, self._gateway, self._token, self._contract = settings, gateway, token, contract

    async def health(self, request: Request) -> Response:
        self._contract.check(self._gateway.meta("act"))
        return json_response({"status": "ok"})

    async def describe(self, request: Request) -> Response:
        check_bearer(request, self._token)
        self._contract.check(meta := self._gateway.meta("act"))
        runtime = {name: meta.runtime.get(name) for name in ("device", "dtype")}
        return json_response(
            {"status": "ok", "repo_id": meta.source, "norm_tag": meta.extra.get("norm_tag"), **runtime}
        )

    async def act(self, request: Request) -> Response:
        check_bearer(request, self._token)
        body = await read_body(request, MAX_BODY_BYTES)
        session = f"molmoact2-{request.client.host if request.client else ''}"
        chunk = await self._gateway.in_thread(self._act, body, session)
        # Ai2's `dt_ms` is the time to compute, but a client that reads it as a row's period would move at that rate.
        period = {"dt_ms": 1000 / chunk.meta.chunk_hz} if chunk.meta.chunk_hz else {}
        return json_response(
            {"actions": arrays.encoded(chunk.actions), "compute_ms": chunk.timing.compute_ms, **period}
        )

    def _act(self, body: bytes, session: str) -> Chunk:
        asked = parse_model(body, ActRequest)
        self._contract.check(meta := self._gateway.meta_to_act())
        self._check_norm_tag(asked.normalization_tag, meta)
        fed = cameras.match(meta, asked.image_names(), self._settings.cameras)
        chunk = self._gateway.act(
            asked.instruction,
            images=(
                list(map(asked.image, fed))
                if isinstance(fed, list)
                else {camera: asked.image(name) for camera, name in fed.items()}
            ),
            cameras={camera: camera for camera in meta.cameras if camera in fed},  # whatever the node's map says
            state=asked.state_vector(),
            options=asked.model_dump(include={"num_steps", "enable_cuda_graph"}, exclude_none=True),
            session=session,
        )
        self._contract.check(chunk.meta)  # another node may have answered
        return chunk

    def _check_norm_tag(self, wanted: str | None, meta: Meta) -> None:
        served = meta.extra.get("norm_tag")
        if wanted and served and wanted != served and not self._settings.any_norm_tag:
            raise BusError(
                "bad_input",
                f"the request is for {printable(wanted, 80)}, and the policy's norm tag is {printable(served)}; "
                "if both tags mean the same robot, give the bridge --any-norm-tag",
            )
