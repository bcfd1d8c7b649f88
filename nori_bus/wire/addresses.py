"""Where a node is, and the defaults that let most commands go without flags."""

import ipaddress
import os
import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from nori_bus.errors import BusError, printable

DEFAULT_PORT = 7450
DEFAULT_ADDRESS = f"tcp://127.0.0.1:{DEFAULT_PORT}"
ADDRESS_VARIABLE = "NORI_BUS_NODE"
KEYS_VARIABLE = "NORI_BUS_KEYS"


class Address(NamedTuple):
    host: str
    port: int  # 0 binds any free one

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`tcp://host:port`, where the scheme and the port may be left out and either part may be `*`."""
        spelled = text.strip() if "://" in text else f"tcp://{text.strip()}"
        try:
            url = urlsplit(spelled.removesuffix(":*") + (":0" if spelled.endswith(":*") else ""))
            host = "0.0.0.0" if url.hostname == "*" else url.hostname or ""
            is_host = host and not host.isdigit()  # a bare port would be dialled as an IPv4 address
            if url.scheme == "tcp" and is_host and not url.path.strip("/") and url.username is None:
                return cls(host, DEFAULT_PORT if url.port is None else url.port)
        except ValueError:
            pass
        raise BusError("bad_setting", f"{printable(text)} is not a node's address; write it as tcp://HOST:PORT")

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def probe(self, timeout_s: float) -> OSError | UnicodeError | None:
        """Why a plain TCP connection fails, or None if something listens here."""
        try:
            socket.create_connection(self, timeout_s).close()
        except (OSError, UnicodeError) as error:
            return error
        return None

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if self.is_ipv6 else f"tcp://{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def default_address() -> str:
    return os.environ.get(ADDRESS_VARIABLE) or DEFAULT_ADDRESS


def default_keys() -> Path:
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.environ.get(KEYS_VARIABLE) or f"{config}/nori-bus/keys").expanduser()
