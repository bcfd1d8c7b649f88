"""ZeroMQ certificate files (ZPL), as czmq and pyzmq read and write them.

pyzmq's own helpers overwrite files, leave secrets world-readable and skip the metadata, so they are not used.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from nori_bus.errors import BusError, printable
from nori_bus.files.text import read_text

FORMAT = 1
_FORMAT_FIELD = "nori-bus-format"
_MAX_FILE_BYTES = 2**16
_Z85_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")
_FIELD = re.compile(r"""\s*([\w.-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*))""")


@dataclass(frozen=True)
class Certificate:
    public_key: str
    secret_key: str | None = field(default=None, repr=False)
    metadata: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def generate(cls, metadata: Mapping[str, str]) -> "Certificate":
        public_key, secret_key = zmq.curve_keypair()
        return cls(public_key.decode(), secret_key.decode(), metadata)

    @classmethod
    def read(cls, path: Path) -> "Certificate":
        try:
            text = read_text(path, _MAX_FILE_BYTES, errors="replace")
        except OSError as error:
            raise BusError("bad_keys", f"cannot read {path}: {error.strerror}") from None
        fields = {}
        for line in text.splitlines():
            if match := _FIELD.match(line):
                fields[match[1].lower()] = match[2] or match[3] or match[4] or ""
        if (version := fields.pop(_FORMAT_FIELD, "1")) != str(FORMAT):
            raise BusError("bad_keys", f"{path} has key format {printable(version)}; this release reads {FORMAT}")
        public_key, secret_key = fields.pop("public-key", ""), fields.pop("secret-key", None)
        if not is_key(public_key) or not (secret_key is None or is_key(secret_key)):
            raise BusError("bad_keys", f'{path} is not a ZeroMQ certificate with public-key = "<40 characters>"')
        if secret_key and zmq.curve_public(secret_key.encode()).decode() != public_key:
            raise BusError("bad_keys", f"the two keys in {path} are not a pair")
        return cls(public_key, secret_key, fields)

    def write(self, path: Path) -> None:
        """A name ending in `.key_secret` gets the secret too, and is the owner's alone. Never overwrites."""
        is_secret = path.suffix == ".key_secret"
        lines = [
            "#   ZeroMQ CURVE " + ("SECRET certificate: never share it." if is_secret else "public certificate."),
            "metadata",
            *(f'    {name} = "{value}"' for name, value in {_FORMAT_FIELD: FORMAT, **self.metadata}.items()),
            "curve",
            f'    public-key = "{self.public_key}"',
            *([f'    secret-key = "{self.secret_key}"'] if is_secret else []),
        ]
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if is_secret else 0o644)
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write("\n".join(lines) + "\n")
        except OSError as error:
            raise BusError("bad_keys", f"cannot write {path}: {error.strerror}") from None


def is_key(text: str) -> bool:
    if not _Z85_KEY.fullmatch(text):
        return False
    try:
        zmq.curve_public(text.encode())  # five characters can spell more than four bytes hold
    except zmq.ZMQError:
        return False
    return True
