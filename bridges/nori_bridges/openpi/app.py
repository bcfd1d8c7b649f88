"""The routes, and who may open a websocket."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from nori_bridges.openpi.dialects import OpenpiConversation, VllmConversation
from nori_bridges.openpi.settings import OpenpiSettings
from nori_bridges.serving.gateway import Gateway
from nori_bridges.serving.keyed.policy import flag_checker
from nori_bridges.serving.server import WebServer
from nori_bridges.serving.tokens import Token, credentials
from nori_bridges.serving.web import json_app
from nori_bus import BusError
from nori_foreign.openpi import VLLM_PATH


@contextmanager
def open_bridge(settings: OpenpiSettings) -> Iterator[WebServer]:
    token = Token.read(settings.token_file)
    with Gateway(settings, on_ready=flag_checker(settings)) as gateway:

        async def health(request: Request) -> Response:
            try:
                gateway.meta()
            except BusError as error:
                return PlainTextResponse(f"{error}\n", 503)
            return PlainTextResponse("OK\n")

        async def converse(socket: WebSocket) -> None:
            with suppress(WebSocketDisconnect):
                if denial := _denial(socket.headers, token):
                    return await socket.send_denial_response(denial)
                await socket.accept()
                dialect = VllmConversation if socket.scope["path"].rstrip("/") == VLLM_PATH else OpenpiConversation
                await dialect(socket, gateway, settings).run()

        routes = [Route("/healthz", health), WebSocketRoute("/{path:path}", converse)]
        yield WebServer(json_app(routes), settings, is_guarded=token is not None)


def _denial(headers: Mapping[str, str], token: Token | None) -> Response | None:
    if token and not token.matches(credentials(headers.get("authorization"), "api-key", "bearer")):
        return PlainTextResponse("bad or missing token: send it as the client's api_key [unauthorized]\n", 401)
    # A browser lets any page open a websocket to loopback. Other clients send no origin, or the server's own.
    if not token and "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
        return PlainTextResponse(
            "a page of another origin may connect only to a bridge with a token [forbidden]\n", 403
        )
    return None
