"""The node's end: an adapter that hands each call to a replica of another."""

import threading
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from nori_adapters.ray.cluster import connected
from nori_adapters.ray.messages import ReplicaAnswer, ReplicaCall, to_call
from nori_adapters.ray.settings import FleetSettings
from nori_bus import Adapter, BusError, Chunk, Meta, Observation, Prediction

if TYPE_CHECKING:
    from nori_adapters.ray.fleet import Fleet

_MEMORY = "pickled"


class RayAdapter(Adapter):
    """`kind` and `settings` are those of the adapter in the replicas. With no `address`, Ray runs on this machine.

    A session's memory stays here, pickled, and travels with each call: any replica can answer, and none takes
    it along when it dies.
    """

    keep_encoded = True
    _fleet: "Fleet"

    def __init__(
        self,
        kind: str,
        settings: Mapping[str, Any],
        replicas: int,
        address: str | None = None,
        hang_after_s: float = 300.0,
    ) -> None:
        self._fleet_settings, self._address = FleetSettings.of(kind, settings, replicas, hang_after_s), address
        self.meta = Meta(kind=kind, horizon=1, dof=1)  # until a replica has loaded
        self._resources = ExitStack()
        self._memory_lock = threading.Lock()

    def load(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(connected(self._address))
            from nori_adapters.ray.fleet import Fleet  # imports Ray, which must not happen before `connected`

            self._fleet = Fleet(self._fleet_settings, has_own_ray=self._address is None)
            stack.callback(self._fleet.close)
            self.meta, self.concurrency, self.max_batch = self._fleet.deploy()
            self._fleet.watch(partial(setattr, self, "lost_for_good"))
            self._resources = stack.pop_all()
        for ability in set(self.meta.abilities) - {"act"}:
            setattr(self, ability, partial(self._stream, ability))

    def warm_up(self, observation: Observation) -> None:
        """Each replica warms itself before it gets a call. This opens the way to them."""
        self._fleet.ping(observation.timeout_s)

    def act(self, observation: Observation) -> Prediction:
        (outcome,) = self.act_batch([observation])
        if isinstance(outcome, BusError):
            raise outcome
        return outcome

    def act_batch(self, observations: Sequence[Observation]) -> list[Prediction | BusError]:
        started_s = time.monotonic()
        outcomes: dict[int, Prediction | BusError] = {}
        while open_calls := {at: one for at, one in enumerate(observations) if at not in outcomes}:
            batch = [_replica_call("act", observation) for observation in open_calls.values()]
            try:
                replies = self._fleet.ask(batch, started_s)
            except BusError as error:
                replies = [error] * len(batch)
            for at, sent, reply in zip(open_calls, batch, replies, strict=True):
                if isinstance(reply, BusError):
                    outcomes[at] = reply
                elif self._remember(observations[at].memory, sent, reply):
                    outcomes[at] = _prediction(reply)
        return [outcomes[at] for at in range(len(observations))]

    def close(self) -> None:
        self._resources.close()

    def _stream(self, ability: str, observation: Observation) -> Generator[Any, None, Any]:
        started_s = time.monotonic()
        parts: list[bytes] = []
        while True:
            sent = _replica_call(ability, observation)
            reply = yield from self._fleet.stream(sent, started_s, parts)
            if isinstance(reply, BusError):
                raise reply
            if self._remember(observation.memory, sent, reply):
                break
            if parts:
                raise BusError("busy", "another call changed the session's memory while this one streamed")
        assert not isinstance(reply.outcome, Chunk)
        return reply.outcome.data

    def _remember(self, memory: dict[str, Any], sent: ReplicaCall, reply: ReplicaAnswer) -> bool:
        """False if another call of the session wrote first. This one then runs again, so that no write is lost."""
        if reply.memory == sent.memory:
            return True
        with self._memory_lock:
            if memory.get(_MEMORY) != sent.memory:
                return False
            memory[_MEMORY] = reply.memory
            return True


def _replica_call(ability: str, observation: Observation) -> ReplicaCall:
    return ReplicaCall(to_call(ability, observation), observation.memory.get(_MEMORY))


def _prediction(reply: ReplicaAnswer) -> Prediction:
    chunk = reply.outcome
    assert isinstance(chunk, Chunk)
    return Prediction(chunk.actions, chunk.model_rows, chunk.guidance, chunk.warnings, chunk.info)
