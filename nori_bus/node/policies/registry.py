"""The node's policies. Each event goes to those that it concerns, and what they decide is carried out here."""

import logging
import time
from collections.abc import Callable, Container
from functools import partial

from nori_bus.errors import BusError
from nori_bus.node.policies.calls import Batch, Effects, Objection
from nori_bus.node.policies.open_call import OpenCall, Quota
from nori_bus.node.policies.policy import ServedPolicy
from nori_bus.node.policies.sessions import SessionId
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.policies.worker import Report
from nori_bus.node.topics.store import Store
from nori_bus.node.transport.admission import OnLoop
from nori_bus.node.transport.sockets import REVOKED, Transport
from nori_bus.wire.messages import Chunk, Failure, Part, Result

log = logging.getLogger(__name__)

AfterAnswer = Callable[[ServedPolicy, OpenCall, Chunk | Result | Failure, float], None]

_PAUSE_S = 5.0  # a longer gap between two tidyings means that the whole process stood still
_LAST_WORDS_S = 1.0  # for which a node whose model has failed stays, so that its clients hear why


class Registry:
    def __init__(self, transport: Transport, store: Store, on_loop: OnLoop, after_answer: AfterAnswer) -> None:
        self.has_hung = self.has_failed = False
        self._transport, self._store, self._on_loop, self._after_answer = transport, store, on_loop, after_answer
        self._policies: list[ServedPolicy] = []
        self._quota = Quota()
        self._tidied_s = self._awake_since_s = time.monotonic()

    @property
    def next_due_s(self) -> float:
        return min([policy.calls.next_due_s for policy in self._policies])

    @property
    def open_calls(self) -> list[OpenCall]:
        return [call for policy in self._policies for call in policy.calls.open]

    @property
    def could_use_pixels(self) -> bool:
        return any(policy.could_use_pixels for policy in self._policies)

    def load(self, settings: PolicySettings) -> ServedPolicy:
        self._policies.append(policy := ServedPolicy(settings, self._store, self._quota, self._post))
        return policy

    def admit(self, policy: ServedPolicy, call: OpenCall, refusal: BusError | None, now_s: float) -> None:
        self._carry_out(policy, policy.admit(call, refusal, now_s))

    def on_published(self, robot: str, now_s: float) -> None:
        for policy in self._policies:
            self._carry_out(policy, policy.calls.on_published(robot, now_s))

    def refuse(self, objection: Objection) -> None:
        for policy in self._policies:
            self._carry_out(policy, policy.calls.refuse(objection))

    def reset(self, session: SessionId, now_s: float) -> None:
        self.refuse(lambda call: BusError("cancelled", "the session was reset") if call.session == session else None)
        for policy in self._policies:
            policy.sessions.reset(session, now_s)

    def expire(self, now_s: float) -> None:
        for policy in self._policies:
            if now_s >= policy.calls.next_due_s:
                self._carry_out(policy, policy.calls.expire(now_s))

    def tidy(self, robots: Container[str], now_s: float) -> None:
        """`robots` are those that have not departed."""
        self.refuse(lambda call: None if self._transport.identity(call.peer) else REVOKED)
        is_listed = self._transport.admission.identity
        if now_s - self._tidied_s > _PAUSE_S:
            self._awake_since_s = now_s
        self._tidied_s = now_s
        for policy in self._policies:
            policy.sessions.forget(lambda session: session.robot not in robots or not is_listed(session.public_key))
            policy.worker.check()
            self.has_failed |= now_s > policy.broke_s + _LAST_WORDS_S
            limit_s = policy.settings.hang_after_s
            if min(policy.worker.silent_for_s(now_s), now_s - self._awake_since_s) > limit_s:
                log.error("the model hangs: a call has given nothing for %g s (--hang-after-s); exiting", limit_s)
                self.has_hung = True

    def refuse_all(self) -> None:
        why = "its model hangs" if self.has_hung else "it was told to"
        self.refuse(lambda call: BusError("unreachable", f"the node is shutting down: {why}"))

    def close(self) -> None:
        for policy in self._policies:
            policy.worker.close()

    def _post(self, policy: ServedPolicy, report: Report) -> None:
        self._on_loop(partial(self._hear, policy, report))

    def _hear(self, policy: ServedPolicy, report: Report) -> None:
        self._carry_out(policy, policy.hear(report, time.monotonic()))

    def _carry_out(self, policy: ServedPolicy, effects: Effects) -> None:
        """Counting and recording come last, so that neither a reply nor the model waits for them."""
        sent = []
        for effect in effects:
            if isinstance(effect, Batch):
                policy.worker.run(effect)
            elif isinstance(effect.outcome, Part):
                self._send_part(policy, effect.call, effect.outcome)
            else:
                sent.append((effect.call, self._send_answer(effect.call, effect.outcome)))
        for call, answer in sent:
            self._after_answer(policy, call, answer, time.monotonic())

    def _send_part(self, policy: ServedPolicy, call: OpenCall, part: Part) -> None:
        try:
            if self._transport.send(call.peer, part):
                return
            why = BusError("cancelled", "the caller has gone, or does not read the parts")
        except BusError as error:
            why = BusError("bad_output", error.message)
        self._carry_out(policy, policy.calls.answer(call, why))

    def _send_answer(self, call: OpenCall, outcome: Chunk | Result | BusError) -> Chunk | Result | Failure:
        outcome = outcome if self._transport.identity(call.peer) else REVOKED
        answer = Failure.of(outcome, call.request.id) if isinstance(outcome, BusError) else outcome
        try:
            self._transport.send(call.peer, answer)
        except BusError as error:  # the adapter's data cannot be encoded
            answer = Failure.of(BusError("bad_output", error.message), call.request.id)
            self._transport.send(call.peer, answer)
        return answer
