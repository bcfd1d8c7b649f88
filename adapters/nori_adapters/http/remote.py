"""JSON requests on kept-alive connections. Redirects are not followed, so the token reaches one host only."""

import json
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult

import msgspec
import urllib3

from nori_adapters._common.remote import Deadline, connection_error
from nori_bus import BusError, printable
from nori_bus.sdk import Code

MAX_REPLY_BYTES = 2**24
_CONNECT_S = 10.0
_READ_BYTES = 2**16

_CODE_OF: dict[int, Code] = {
    **dict.fromkeys([400, 422], "bad_input"),
    **dict.fromkeys([401, 403], "bad_setting"),
    **dict.fromkeys([408, 502, 503, 504], "unreachable"),
    413: "too_large",
    423: "stopped",
    429: "busy",
    501: "unsupported",
    507: "out_of_memory",
}


class Remote:
    def __init__(self, url: SplitResult, headers: Mapping[str, bytes], tls: ssl.SSLContext, connections: int) -> None:
        self._path = url.path.rstrip("/").removesuffix("/act")
        self._headers: dict[str, Any] = {**headers, "Content-Type": "application/json"}
        options = {"ssl_context": tls} if url.scheme == "https" else {}
        self._pool = urllib3.connection_from_url(f"{url.scheme}://{url.netloc}", maxsize=connections, **options)

    def ask(self, route: str, content: object, deadline: Deadline) -> dict[str, Any]:
        """POST the content, or GET if there is none."""
        body = None if content is None else msgspec.json.encode(content)
        try:
            try:
                status, data = self._exchange(route, body, deadline)
            except urllib3.exceptions.ProtocolError:  # most often a kept connection that the server had just closed
                status, data = self._exchange(route, body, deadline)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise deadline.error if deadline.is_over else connection_error(error.__cause__ or error) from None
        reply = _parse(data)
        if status != 200:
            detail = printable(str(reply.get("detail", "")), 500) if reply else ""
            advice = "; check NORI_INFER_TOKEN or token_file" if status in (401, 403) else ""
            message = f"the remote server answered {status} to {route}{': ' if detail else ''}{detail}{advice}"
            raise BusError(_CODE_OF.get(status, "model_error"), message)
        if reply is None:
            raise BusError("bad_output", f"the remote server's answer to {route} is not a JSON object")
        return reply

    def _exchange(self, route: str, body: bytes | None, deadline: Deadline) -> tuple[int, bytes]:
        left_s = deadline.left_s()
        response = self._pool.urlopen(
            "GET" if body is None else "POST",
            self._path + route,
            body,
            self._headers,
            retries=False,
            redirect=False,
            timeout=urllib3.Timeout(total=left_s, connect=_CONNECT_S if body is None else None),
            preload_content=False,
        )
        data = bytearray()
        try:
            while piece := _read_some(response, deadline):
                data += piece
                if len(data) > MAX_REPLY_BYTES:
                    raise BusError("bad_output", f"the remote server's answer is over {MAX_REPLY_BYTES} bytes")
        except BaseException:
            response.close()  # or the rest would be read as the next request's answer
            raise
        finally:
            response.release_conn()
        return response.status, bytes(data)


def _read_some(response: urllib3.BaseHTTPResponse, deadline: Deadline) -> bytes:
    """urllib3's time-out is for each read, which a trickle of bytes would renew for ever."""
    left_s = deadline.left_s()
    if sock := getattr(response.connection, "sock", None):
        sock.settimeout(left_s)
    return response.read1(_READ_BYTES, decode_content=False)


def _parse(data: bytes) -> dict[str, Any] | None:
    try:
        reply = json.loads(data)  # not msgspec, so that a NaN action is refused by its place in the chunk
    except (ValueError, RecursionError):
        return None
    return reply if isinstance(reply, dict) else None
