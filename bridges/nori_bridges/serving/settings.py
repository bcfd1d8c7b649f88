"""The settings that all serving bridges have, and the rule on where they may listen."""

import logging
from dataclasses import dataclass
from pathlib import Path

from nori_bridges.serving.options import TOKEN_VARIABLE
from nori_bus import BusError, printable
from nori_bus.sdk import is_loopback

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The values of `client_options`, `listen_options` and `tls_options`. A bridge's subclass adds its own."""

    node: str
    keys: Path | None
    insecure: bool
    host: str
    port: int
    token_file: Path | None
    timeout_s: float
    any_action_kinds: bool = False
    policy: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def check_reach(self, *, is_guarded: bool) -> None:
        """Call it before binding. `is_guarded` says that clients need a token."""
        if is_guarded or is_loopback(self.host):
            return
        if not self.insecure:
            raise BusError(
                "bad_setting",
                f"on {printable(self.host)}, anyone on the network could use the policy: set {TOKEN_VARIABLE}, "
                "or give --token-file or --insecure",
            )
        log.warning("no token: anyone on the network can use the policy")
