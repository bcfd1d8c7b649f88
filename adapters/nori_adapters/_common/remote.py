"""What the adapters for other people's servers share: the address, TLS, deadlines and the wait at start."""

import logging
import ssl
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

from nori_bus import BusError, printable
from nori_bus.sdk import listing

log = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_WAIT_S = 480.0  # a hosted endpoint may have to start from nothing
_RETRY_AFTER_S = 0.25


def parse_url(text: str, schemes: tuple[str, str]) -> SplitResult:
    """`schemes` are the plain one, which is the default, and the one with TLS."""
    try:
        url = urlsplit(text.strip() if "://" in text else f"{schemes[0]}://{text.strip()}")
        if url.scheme in schemes and url.hostname and url.port != 0 and url.username is None and not url.query:
            return url._replace(fragment="")
    except ValueError:
        pass
    # The text is not repeated: it may hold a password, and every client can read why a node did not load.
    raise BusError(
        "bad_setting",
        f"--model must be the server's address, as {schemes[0]}://HOST:PORT or {schemes[1]}://HOST/PATH, "
        "with no user, password or query",
    )


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BusError("bad_setting", f"ca_file must hold PEM certificates: {printable(str(error))}") from None


def connection_error(error: BaseException) -> BusError:
    """A certificate that is refused will be refused again. Anything else may pass."""
    reason = printable(str(error) or type(error).__name__, 300)
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return BusError("bad_setting", f"the remote server's certificate is not trusted; give --set ca_file=: {reason}")
    return BusError("unreachable", f"the remote server is out of reach: {reason}")


def check_unchanged(was: Mapping[str, object], now: Mapping[str, object], names: Collection[str]) -> None:
    if changed := [name for name in names if was.get(name) != now.get(name)]:
        raise BusError("model_error", f"the remote policy's {listing(changed)} changed: restart this node")


class Deadline:
    def __init__(self, timeout_s: float) -> None:
        self._end_s = time.monotonic() + timeout_s
        self.error = BusError("timeout", f"the remote server did not answer in {timeout_s:.3g} s")

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._end_s

    def left_s(self) -> float:
        """Above 0. With nothing left, it raises."""
        if (left_s := self._end_s - time.monotonic()) <= 0:
            raise self.error
        return left_s


def patiently(attempt: Callable[[Deadline], T], wait_s: float) -> T:
    """Try until the server is up and loaded, logging each new reason why it is not."""
    deadline, reason = Deadline(wait_s), None
    while True:
        try:
            return attempt(deadline)
        except BusError as error:
            if not error.retryable:
                raise
            if reason is None or (error.message != reason and not deadline.is_over):
                log.warning("waiting for up to %g s: %s", wait_s, reason := error.message)
        time.sleep(_RETRY_AFTER_S)
        if deadline.is_over:
            raise BusError("load_failed", f"after {wait_s:g} s, {reason}")
