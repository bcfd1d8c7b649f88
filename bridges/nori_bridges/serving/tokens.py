"""The secret that a bridge's clients present."""

import hashlib
import hmac
from pathlib import Path

from nori_bridges.serving.options import TOKEN_VARIABLE
from nori_foreign.tokens import read_token


class Token:
    def __init__(self, secret: str) -> None:
        self._digest = _digest(secret)

    @classmethod
    def read(cls, file: Path | None) -> "Token | None":
        """From the file if one is given, else from the variable. None if neither is set."""
        secret = read_token(file, TOKEN_VARIABLE)
        return cls(secret) if secret else None

    def matches(self, *offered: object) -> bool:
        """Whether any of these is the token. Digests are compared, so the time taken hides its length too."""
        return sum(hmac.compare_digest(_digest(x), self._digest) for x in offered if isinstance(x, str | bytes)) > 0


def credentials(authorization: str | None, *schemes: str) -> str | None:
    """What follows the scheme in an Authorization header. Give `schemes` in lower case."""
    scheme, _, rest = (authorization or "").strip().partition(" ")
    return rest.strip() if scheme.lower() in schemes else None


def _digest(secret: str | bytes) -> bytes:
    return hashlib.sha256(secret.encode(errors="backslashreplace") if isinstance(secret, str) else secret).digest()
