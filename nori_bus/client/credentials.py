"""Which keys a client uses."""

import os
from pathlib import Path

from nori_bus.errors import BusError
from nori_bus.keys.folder import Credentials
from nori_bus.wire import addresses


def find_credentials(
    node: addresses.Address, keys: str | os.PathLike[str] | None, insecure: bool
) -> Credentials | None:
    if insecure:
        if keys is not None:
            raise BusError("bad_setting", "give keys or insecure, not both")
        return None
    if keys is not None:
        return Credentials.read(Path(keys).expanduser())
    folder = addresses.default_keys()
    has_no_keys = not folder.exists() and not os.environ.get(addresses.KEYS_VARIABLE)
    return None if has_no_keys and addresses.is_loopback(node.host) else Credentials.read(folder)
