"""The node's shadows. Each live `act` gives each of them one message on `<robot>/shadow`, which holds no action."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nori_bus.errors import BusError
from nori_bus.node.policies.calls import Effects
from nori_bus.node.policies.comparison import Comparison
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.routing import Router
from nori_bus.node.policies.version import Version
from nori_bus.wire.messages import Chunk, Failure, Result
from nori_bus.wire.statistics import ShadowStatistics


class _Copy(NamedTuple):
    comparison: Comparison
    live: Chunk


class Shadows:
    def __init__(self, router: Router, publish: Callable[[str, dict[str, Any], float], None]) -> None:
        self._router, self._publish = router, publish
        self._copies: dict[OpenCall, _Copy] = {}

    def offer(self, live: Version, call: OpenCall, chunk: Chunk, now_s: float) -> list[tuple[Version, Effects]]:
        started = []
        for policy in self._router.policies.values():
            shadow = policy.current
            if shadow.settings.shadow_of != live.name or not policy.is_listed:
                continue
            if live is not self._router.policies[live.name].current:  # figures would mix two live versions
                continue
            comparison = policy.comparison
            if not comparison or (comparison.live, comparison.shadow) != (live, shadow):
                comparison = policy.comparison = Comparison(live, shadow)
            if copy := comparison.copy_of(call, now_s):
                self._copies[copy] = _Copy(comparison, chunk)
                self._router.pin(shadow, call.session, call.peer, call.request.sender, is_for_default=False)
                started.append((shadow, shadow.admit(copy, None, now_s)))
            else:
                self._record(comparison, call, chunk, {"outcome": "skipped"}, now_s)
        return started

    def hear(self, copy: OpenCall, outcome: Chunk | Result | BusError, now_s: float) -> Chunk | Failure:
        """Returns what to count."""
        comparison, live = self._copies.pop(copy)
        comparison.cost.note_shadow(copy.arrived_s, now_s)
        fields: dict[str, Any] = {"latency_ms": (now_s - copy.arrived_s) * 1e3}
        try:
            if isinstance(outcome, BusError):
                raise outcome
            assert isinstance(outcome, Chunk)
            self._record(
                comparison, copy, live, {"outcome": "compared", **fields, **comparison.add(live, outcome)}, now_s
            )
        except BusError as error:
            self._record(comparison, copy, live, {"outcome": "error", **fields, "error": str(error)}, now_s)
            return Failure.of(error)
        return outcome

    def report(self, shadow: Version) -> ShadowStatistics:
        live = self._router.policies.get(shadow.settings.shadow_of or "")
        comparison = self._router.policies[shadow.name].comparison
        if comparison and live and (comparison.live, comparison.shadow) == (live.current, shadow):
            return comparison.report()
        return ShadowStatistics(compared=0, skipped=0, mean_difference={}, max_difference={})

    def _record(
        self, comparison: Comparison, call: OpenCall, live: Chunk, fields: dict[str, Any], now_s: float
    ) -> None:
        shadow = comparison.shadow
        about = {"policy": shadow.name, "version": shadow.number, "checkpoint": shadow.checkpoint}
        of_live = {"shadow_of": live.policy, "live_version": live.version, "seed": live.seed}
        counts = {"compared": comparison.compared, "skipped": comparison.skipped}
        self._publish(call.session.robot, {**about, **of_live, **fields, **counts}, now_s)
