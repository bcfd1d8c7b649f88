"""Who may call, and how often: the static token, ES256 grants and the rate limit."""

import math
from collections import OrderedDict, deque
from collections.abc import Mapping
from pathlib import Path

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from nori_bridges.http.settings import HttpSettings
from nori_bridges.serving.options import TOKEN_VARIABLE
from nori_bridges.serving.tokens import Token, credentials
from nori_bridges.serving.web import refusal, unauthorized
from nori_bus import BusError
from nori_foreign.tokens import read_secret

_GRANT_DOMAIN = "nori-infer-grant-v1"


class Access:
    def __init__(self, settings: HttpSettings) -> None:
        self._grant_key = _public_key(settings.grant_public_key) if settings.grant_public_key else None
        self._policy_ref = settings.policy_ref
        self._token = None if settings.require_grant else Token.read(settings.token_file)
        if settings.require_grant and not self._grant_key:
            raise BusError("bad_setting", "grants are required, and no key is built in: set NORI_GRANT_PUBLIC_KEY")
        if not settings.require_grant and not self._token:
            raise BusError("bad_setting", f"the HTTP bridge needs a token: set {TOKEN_VARIABLE} or give --token-file")

    def caller(self, headers: Mapping[str, str]) -> str:
        """The name of the caller's rate bucket."""
        own, bearer = headers.get("x-nori-token"), credentials(headers.get("authorization"), "bearer")
        why = "send the token as X-Nori-Token or Authorization: Bearer" if self._token else "a grant is required"
        if self._grant_key and (grant := own or bearer or "").count(".") == 2:
            try:
                return f"customer {self._customer(grant, self._grant_key)}"
            except jwt.ExpiredSignatureError:
                why = "the grant has expired"
            except jwt.PyJWTError:
                why = "the grant is not valid here"
        if self._token and self._token.matches(own, bearer):
            return "token"
        raise unauthorized(f"bad or missing token: {why}")

    def _customer(self, grant: str, key: ec.EllipticCurvePublicKey) -> str:
        # `iat` is not checked: a fresh grant from a clock that runs a second ahead is a good one.
        claims = jwt.decode(grant, key, ["ES256"], {"require": ["exp", "customer_id"], "verify_iat": False})
        if claims.get("dom") != _GRANT_DOMAIN or (self._policy_ref and claims.get("policy_ref") != self._policy_ref):
            raise jwt.InvalidTokenError
        return str(claims["customer_id"])


class RateLimit:
    """A sliding window for each caller. Refused requests do not count."""

    def __init__(self, most: int, window_s: float) -> None:
        self._most, self._window_s = most, window_s
        self._times_s: OrderedDict[str, deque[float]] = OrderedDict()  # the longest idle caller first

    def admit(self, caller: str, now_s: float) -> None:
        start_s = now_s - self._window_s
        while self._times_s and next(iter(self._times_s.values()))[-1] <= start_s:
            self._times_s.popitem(last=False)
        times_s = self._times_s.setdefault(caller, deque())
        while times_s and times_s[0] <= start_s:
            times_s.popleft()
        if len(times_s) >= self._most:
            wait = {"Retry-After": str(math.ceil(times_s[0] - start_s))}
            raise refusal(429, "busy", f"over the rate limit of {self._most} requests in {self._window_s:g} s", wait)
        times_s.append(now_s)
        self._times_s.move_to_end(caller)


def _public_key(pem_or_file: str) -> ec.EllipticCurvePublicKey:
    pem = pem_or_file if "-----BEGIN" in pem_or_file else read_secret(Path(pem_or_file).expanduser())
    try:  # hosting consoles often hold a variable on one line, with \n spelled out
        key = load_pem_public_key(pem.replace("\\n", "\n").replace("\r", "\n").replace("\n\n", "\n").encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise BusError("bad_setting", "--grant-public-key must be a P-256 public key, in PEM form")
    return key
