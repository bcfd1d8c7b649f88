"""The listening socket, with uvicorn behind it."""

import logging
import os
import socket
import ssl

import uvicorn
from starlette.types import ASGIApp

from nori_bridges.serving.settings import Settings
from nori_bus import BusError, printable
from nori_foreign.openpi import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 1024  # past it, uvicorn answers 503
_KEEP_ALIVE_S = 75  # longer than clients keep theirs, so that none sends into a connection that is closing
_SHUTDOWN_S = 2


class WebServer:
    """Bound once it is made. `is_guarded` says that clients need a token."""

    def __init__(self, app: ASGIApp, settings: Settings, *, is_guarded: bool) -> None:
        settings.check_reach(is_guarded=is_guarded)
        _check_tls(settings)
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_SHUTDOWN_S,
            ws_max_size=2 * MAX_MESSAGE_BYTES,  # a client that is cut off in mid-message never reads why
            ws_per_message_deflate=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        config.load()
        if config.ssl:  # a session ticket can hang the handshake of websockets' threaded client, which openpi's uses
            config.ssl.num_tickets = 0
        self._server = uvicorn.Server(config)
        self._socket = _bind(settings.host, settings.port)
        host, self.port = self._socket.getsockname()[:2]
        self.url = f"http{'s' if settings.tls_cert else ''}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def run(self) -> None:
        log.info("listening on %s", self.url)
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self._server.should_exit = True


def _bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise BusError("bad_setting", f"cannot listen on {printable(host)}, port {port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def _check_tls(settings: Settings) -> None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise BusError("bad_setting", "--tls-key needs --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise BusError(
            "bad_setting",
            f"--tls-cert and --tls-key must be a PEM certificate and its own key, with no passphrase: {error}",
        ) from None
