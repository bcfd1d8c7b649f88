"""The one exception type, its stable codes, and helpers for writing its messages."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

Code = Literal[
    "bad_input",
    "bad_keys",
    "bad_output",
    "bad_request",
    "bad_setting",
    "busy",
    "cancelled",
    "closed",
    "forbidden",
    "handshake_failed",
    "load_failed",
    "loading",
    "missing_extra",
    "missing_input",
    "model_error",
    "out_of_memory",
    "skewed_input",
    "stale_input",
    "stopped",
    "timeout",
    "too_large",
    "unauthorized",
    "unreachable",
    "unsupported",
]

_RETRYABLE = frozenset({"busy", "loading", "missing_input", "skewed_input", "stale_input", "timeout", "unreachable"})
_OLDEST_PYTHON_3 = {"lerobot": 12, "ray": 11, "view": 11}  # that the libraries of each extra install on


class BusError(Exception):
    """A refusal or a time-out. `code` is stable; `message` says what to change."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code: str = code
        self.message = message

    @property
    def retryable(self) -> bool:
        """Whether the same call, with a fresh observation, may succeed with nothing reconfigured."""
        return self.code in _RETRYABLE

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


class NameTakenError(BusError):
    """Another robot has this one's name. Whatever the code, it is no reason to try another node."""


@contextmanager
def needs_extra(extra: str, package: str | None = None) -> Iterator[None]:
    """Turn a failed import into one line with the install command. `package` has the extra, if nori-bus does not."""
    try:
        yield
    except ModuleNotFoundError as error:
        oldest, this = _OLDEST_PYTHON_3.get(extra, 0), sys.version_info.minor
        python = f", with Python 3.{oldest} or later (this is 3.{this})" if this < oldest else ""
        where = "" if package else f" in the nori-bus checkout{python}"
        remedy = f"run `pip install '{package or '.'}[{extra}]'`{where}"
        raise BusError("missing_extra", f"this needs the {extra} extra (no module {error.name}): {remedy}") from error


def printable(text: str, max_chars: int = 2000) -> str:
    """Someone else's text, made safe for one line of a terminal or a log."""
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:max_chars])
    return shown + "..." if len(text) > max_chars else shown


def listing(names: Iterable[str]) -> str:
    return printable(", ".join(names), 800) or "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """The nearest right name and all the others, for the end of a message about a wrong one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"did you mean {nearest[0]}? Known: {listing(choices)}" if nearest else f"known: {listing(choices)}"
