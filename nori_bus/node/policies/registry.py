"""The node's policies. Each event goes to the versions that it concerns, and what they decide is carried out here."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable
from functools import partial

from nori_bus.errors import BusError
from nori_bus.node.policies.calls import Batch, Effects, Objection
from nori_bus.node.policies.open_call import OpenCall, Quota
from nori_bus.node.policies.policy import Policy
from nori_bus.node.policies.routing import Router
from nori_bus.node.policies.sessions import SessionId
from nori_bus.node.policies.shadows import Shadows
from nori_bus.node.policies.version import Host, Recipe, Version
from nori_bus.node.topics.store import Store
from nori_bus.node.transport.admission import OnLoop
from nori_bus.node.transport.sockets import REVOKED, Transport
from nori_bus.node.workers.threads import Finished, Report, Streamed
from nori_bus.wire.messages import Chunk, Failure, Part, Result, Status

log = logging.getLogger(__name__)

AfterAnswer = Callable[[Version, OpenCall, Chunk | Result | Failure, float], None]

_PAUSE_S = 5.0  # a longer gap between two tidyings means that the whole process stood still
_LAST_WORDS_S = 1.0  # for which a node whose model has failed stays, so that its clients hear why
_CLOSE_WITHIN_S = 20.0  # a broken model must not keep its node from a restart


class Registry:
    def __init__(
        self,
        router: Router,
        shadows: Shadows,
        transport: Transport,
        store: Store,
        on_loop: OnLoop,
        after_answer: AfterAnswer,
    ) -> None:
        self.router, self._shadows = router, shadows
        self.has_hung = self.has_failed = False
        self.stage: Status = "loading"  # for a launcher, which ends a failed node: so no one policy can fail it
        self.meta_id = ""  # changes when a description does
        self._transport, self._on_loop, self._after_answer = transport, on_loop, after_answer
        self._host = Host(store, Quota(), self._post)
        self._versions: list[Version] = []
        self._live: list[Version] = []  # those that are no shadows
        self._tidied_s = self._awake_since_s = time.monotonic()

    @property
    def next_due_s(self) -> float:
        return min([version.calls.next_due_s for version in self._versions])

    @property
    def open_calls(self) -> list[OpenCall]:
        return [call for version in self._live for call in version.calls.open]

    @property
    def could_use_pixels(self) -> bool:
        return any(version.could_use_pixels for version in self._live)

    @property
    def max_age_s(self) -> float:
        """Of the most tolerant policy."""
        return max(policy.current.settings.max_age_s for policy in self.router.policies.values())

    def add(self, name: str, recipe: Recipe, *, in_node: bool = False) -> Policy:
        """Follow it with `settle`."""
        policy = self.router.policies[name] = Policy(name, recipe, self._host, time.monotonic(), in_node=in_node)
        return policy

    def settle(self) -> None:
        """After anything that may have changed a version's status."""
        policies = list(self.router.policies.values())
        for policy in policies:
            policy.settle(time.monotonic())
        self._versions = [version for policy in policies for version in policy.versions]
        self._live = [version for version in self._versions if not version.settings.shadow_of]
        for version in self._versions:
            self._carry_out(version, version.calls.refuse(partial(_refusal_of, version)))
        self.meta_id = secrets.token_hex(4)
        statuses = {policy.current.status for policy in policies if not policy.current.settings.shadow_of}
        if self.stage == "loading" and "loading" not in statuses:
            self.stage = "error" if statuses == {"error"} else "ready"
        elif statuses in ({"ready"}, {"error"}):
            (self.stage,) = statuses

    def admit(self, version: Version, call: OpenCall, refusal: BusError | None, now_s: float) -> None:
        self._carry_out(version, version.admit(call, refusal, now_s))

    def on_published(self, robot: str, now_s: float) -> None:
        for version in self._live:
            self._carry_out(version, version.calls.on_published(robot, now_s))

    def refuse(self, objection: Objection, policy: str = "") -> None:
        for version in self._live:
            if policy in ("", version.name):
                self._carry_out(version, version.calls.refuse(objection))

    def refuse_sender(self, robot: str, sender: str, refusal: BusError) -> None:
        self.refuse(lambda call: refusal if (call.session.robot, call.request.sender) == (robot, sender) else None)

    def cancel(self, session: SessionId, policy: str) -> None:
        cancelled = BusError("cancelled", "the session was reset")
        self.refuse(lambda call: cancelled if call.session == session else None, policy)

    def expire(self, now_s: float) -> None:
        for version in self._versions:
            if now_s >= version.calls.next_due_s:
                self._carry_out(version, version.calls.expire(now_s))

    def tidy(self, robots: Iterable[str], now_s: float) -> None:
        """`robots` are those that have not departed."""
        robots = {*robots, *(call.session.robot for call in self.open_calls)}
        self.refuse(lambda call: None if self._transport.identity(call.peer) else REVOKED)
        is_listed = self._transport.admission.identity
        if now_s - self._tidied_s > _PAUSE_S:
            self._awake_since_s = now_s
        self._tidied_s = now_s
        before = self._state()
        for version in self._versions:
            if not version.is_in_node:
                version.tidy(self._awake_since_s, now_s)
            elif version.status != "unloaded":
                self._check_own_process(version, now_s)
        for policy in list(self.router.policies.values()):
            policy.sessions.forget(lambda session: session.robot not in robots or not is_listed(session.public_key))
            policy.unload_unused(self.router.presence())
            if not policy.versions:
                del self.router.policies[policy.name]
        if self._state() != before:
            self.settle()

    def refuse_all(self) -> None:
        why = "its model hangs" if self.has_hung else "it was told to"
        self.refuse(lambda call: BusError("unreachable", f"the node is shutting down: {why}"))

    def close(self) -> None:
        deadline_s = time.monotonic() + _CLOSE_WITHIN_S
        for version in self._versions:
            if version.worker and version.status != "unloaded":
                version.worker.close()
        for worker in filter(None, (version.worker for version in self._versions)):
            worker.has_ended.wait(max(0.0, deadline_s - time.monotonic()))

    def _state(self) -> list[tuple[Version, Status]]:
        return [(version, version.status) for policy in self.router.policies.values() for version in policy.versions]

    def _check_own_process(self, version: Version, now_s: float) -> None:
        assert version.worker
        version.worker.check()
        self.has_failed |= now_s > version.broke_s + _LAST_WORDS_S
        limit_s = version.settings.hang_after_s
        if min(version.worker.silent_for_s(now_s), now_s - self._awake_since_s) > limit_s:
            log.error("the model hangs: a call has given nothing for %g s (--hang-after-s); exiting", limit_s)
            self.has_hung = True

    def _post(self, version: Version, starts: int, report: Report) -> None:
        self._on_loop(partial(self._hear, version, starts, report))

    def _hear(self, version: Version, starts: int, report: Report) -> None:
        self._carry_out(version, version.hear(starts, report, time.monotonic()))
        if not isinstance(report, Finished | Streamed):
            self.settle()

    def _carry_out(self, version: Version, effects: Effects) -> None:
        """Counting, recording and shadows come last, so that neither an answer nor the model waits for them."""
        sent: list[tuple[OpenCall, Chunk | Result | Failure]] = []
        for effect in effects:
            if isinstance(effect, Batch):
                assert version.worker
                version.worker.run(effect)
            elif isinstance(effect.outcome, Part):
                self._send_part(version, effect.call, effect.outcome)
            elif version.settings.shadow_of:
                sent.append((effect.call, self._shadows.hear(effect.call, effect.outcome, time.monotonic())))
            else:
                sent.append((effect.call, self._send_answer(effect.call, effect.outcome)))
        for call, answer in sent:
            self.router.policies[version.name].tally.add(answer, call.arrived_s, now_s := time.monotonic())
            if version.settings.shadow_of:
                continue
            self._after_answer(version, call, answer, now_s)
            for started in self._shadows.offer(version, call, answer, now_s) if isinstance(answer, Chunk) else ():
                self._carry_out(*started)

    def _send_part(self, version: Version, call: OpenCall, part: Part) -> None:
        try:
            if self._transport.send(call.peer, part):
                return
            why = BusError("cancelled", "the caller has gone, or does not read the parts")
        except BusError as error:
            why = BusError("bad_output", error.message)
        self._carry_out(version, version.calls.answer(call, why))

    def _send_answer(self, call: OpenCall, outcome: Chunk | Result | BusError) -> Chunk | Result | Failure:
        outcome = outcome if self._transport.identity(call.peer) else REVOKED
        answer = Failure.of(outcome, call.request.id) if isinstance(outcome, BusError) else outcome
        try:
            self._transport.send(call.peer, answer)
        except BusError as error:  # the adapter's data cannot be encoded
            answer = Failure.of(BusError("bad_output", error.message), call.request.id)
            self._transport.send(call.peer, answer)
        return answer


def _refusal_of(version: Version, call: OpenCall) -> BusError | None:
    return version.refusal
