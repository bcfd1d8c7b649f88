"""What a recording's `<robot>/shadow` topics add up to."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import msgspec

from nori_bus.process.terminal import table

_MAX_PAIRS = 32


class _Message(msgspec.Struct):
    policy: str
    version: int
    shadow_of: str
    live_version: int
    outcome: Literal["compared", "skipped", "error"]
    latency_ms: float = 0.0
    error: str | None = None
    mean_difference: dict[str, float] = {}
    max_difference: dict[str, float] = {}


class Shadow(msgspec.Struct):
    """One version of a shadow beside one of the live policy."""

    compared: int = 0
    skipped: int = 0
    errors: int = 0
    last_error: str | None = None
    mean_latency_ms: float = 0.0
    mean_difference: dict[str, float] = {}
    max_difference: dict[str, float] = {}


def count(shadows: dict[str, Shadow], data: object) -> None:
    """Any client may publish on such a topic, so what is no shadow's message is passed over."""
    with suppress(msgspec.ValidationError):
        told = msgspec.convert(data, _Message)
        name = f"{told.policy} v{told.version} beside {told.shadow_of} v{told.live_version}"
        if name in shadows or len(shadows) < _MAX_PAIRS:
            _add(shadows.setdefault(name, Shadow()), told)


def lines(shadows: dict[str, Shadow]) -> Iterator[str]:
    for name, shadow in shadows.items():
        facts = [
            ["shadow", name],
            ["calls", f"{shadow.compared} compared, {shadow.skipped} skipped, {shadow.errors} failed"],
        ]
        facts += [["mean latency", f"{shadow.mean_latency_ms:.1f} ms"]] * bool(shadow.compared)
        facts += [["last error", shadow.last_error]] if shadow.last_error else []
        for joint, mean in shadow.mean_difference.items():
            facts.append(
                [f"  {joint}", f"differs by {mean:.4g} on average, and {shadow.max_difference[joint]:.4g} at most"]
            )
        yield from ("", *table(facts))


def _add(shadow: Shadow, told: _Message) -> None:
    if told.outcome == "skipped":
        shadow.skipped += 1
    elif told.outcome == "error":
        shadow.errors, shadow.last_error = shadow.errors + 1, told.error
    else:
        shadow.compared += 1
        shadow.mean_latency_ms += (told.latency_ms - shadow.mean_latency_ms) / shadow.compared
        for joint, mean in told.mean_difference.items():
            before = shadow.mean_difference.get(joint, 0.0)
            shadow.mean_difference[joint] = before + (mean - before) / shadow.compared
            shadow.max_difference[joint] = max(
                shadow.max_difference.get(joint, 0.0), told.max_difference.get(joint, 0.0)
            )
