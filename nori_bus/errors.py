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
        is_too_old = extra == "lerobot" and sys.version_info < (3, 12)  # there, the extra installs nothing
        python = f", with Python 3.12 or later (this is 3.{sys.version_info.minor})" if is_too_old else ""
        where = "" if package else f" in the nori-bus checkout{python}"
        remedy = f"run `pip install '{package or '.'}[{extra}]'`{where}"
        raise BusError("missing_extra", f"{error.name} is not installed: {remedy}") from error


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
    return (f"did you mean {nearest[0]}? " if nearest else "") + f"Known: {listing(choices)}"
