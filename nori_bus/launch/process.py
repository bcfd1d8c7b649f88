"""One entry of `processes`, as the launcher needs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nori_bus.launch.flags import Invocation


@dataclass(frozen=True)
class Ready:
    """The signs that must all be seen. With none, a process is ready once it has started."""

    log: str | None = None  # text that a line of its output holds
    port: int | None = None  # on loopback, whoever listens
    exit: bool = False
    listens: bool = False  # on any port of its own
    announces: bool = False  # it says so itself: see nori_bus/process/readiness.py


@dataclass(frozen=True, kw_only=True)
class Process:
    name: str
    command: Invocation | tuple[str, ...]  # ours, or an outside one
    folder: Path
    env: Mapping[str, str]
    after: tuple[str, ...] = ()
    ready: Ready = Ready()
    ready_within_s: float = 600.0
    restart: Literal["on-failure", "always", "never"] = "on-failure"
    max_restarts: int = 5
    backoff_s: float = 0.5
    max_backoff_s: float = 30.0
    stop_within_s: float = 10.0
    optional: bool = False
    ends_launch: bool = False
    robot: bool = False
    moves_after_restart: bool = False
