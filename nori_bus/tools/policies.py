"""A node's policies as text, for `policy`, `status` and `top`."""

from collections.abc import Iterator, Sequence

from nori_bus.errors import listing, printable
from nori_bus.process.terminal import table
from nori_bus.tools import text
from nori_bus.wire.messages import Change
from nori_bus.wire.statistics import PolicyStatistics

_HEADER = ["POLICY", "ROLE", "VERSION", "STATUS", "SESSIONS", "MEMORY", "CALLS", "P50", "P99", "ERRORS", "CHECKPOINT"]


def lines(policies: Sequence[PolicyStatistics]) -> Iterator[str]:
    """A row for each version that holds memory. Calls are counted for the policy as a whole."""
    yield from table([_HEADER, *(row for policy in policies for row in _rows(policy))])
    for policy in policies:
        name = printable(policy.policy)
        if policy.error:
            yield f"{name}: {'its last change failed: ' * (policy.status == 'ready')}{printable(policy.error, 800)}"
        if policy.restarts:
            yield f"{name}: restarts of its worker process: {policy.restarts}"


def shadow_lines(policies: Sequence[PolicyStatistics]) -> Iterator[str]:
    for policy in policies:
        if not (shadow := policy.shadow):
            continue
        errors = listing(f"{count} {code}" for code, count in policy.errors.items())
        counts = f"{shadow.compared} calls compared, {shadow.skipped} skipped; errors: {errors}"
        yield from ("", printable(f"{policy.policy} beside {policy.shadow_of}: {counts}"))
        if policy.last_error:
            yield f"its last error: {printable(policy.last_error, 400)}"
        means, maxima = shadow.mean_difference, shadow.max_difference
        if rows := [[joint, f"{mean:.4g}", f"{maxima[joint]:.4g}"] for joint, mean in means.items()]:
            yield from table([["JOINT", "MEAN DIFFERENCE", "LARGEST"], *rows])


def change_line(change: Change) -> str:
    version = f"version {change.version} ({change.checkpoint})"
    words = {
        "loaded": f"{version} is in service",
        "restored": f"back to {version}",
        "unchanged": f"nothing has changed; {version} stays",
        "default": "it is now the default",
        "removed": "removed; sessions that are on it may finish",
        "failed": f"failed: {change.error}" + (f"; {version} stays" if change.version else ""),
    }
    return printable(f"{change.policy}: {words.get(change.outcome, change.outcome)}", 4000)


def _rows(policy: PolicyStatistics) -> Iterator[list[str]]:
    role = f"shadow of {policy.shadow_of}" if policy.shadow_of else "default" if policy.is_default else "live"
    held = {version.version: version for version in policy.versions}
    current = held.pop(policy.version, None)
    yield [
        policy.policy,
        role,
        str(policy.version),
        policy.status,
        str(current.sessions if current else 0),
        _memory(current.memory_bytes if current else None),
        str(policy.calls),
        *(text.duration(ms and ms / 1e3) for ms in (policy.latency_p50_ms, policy.latency_p99_ms)),
        str(sum(policy.errors.values())),
        policy.checkpoint or "-",
    ]
    for other in held.values():
        status = "finishing" if other.status == "ready" else other.status
        usage = [str(other.sessions), _memory(other.memory_bytes)]
        yield ["", "", str(other.version), status, *usage, "", "", "", "", other.checkpoint or "-"]


def _memory(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else text.size(size_bytes)
