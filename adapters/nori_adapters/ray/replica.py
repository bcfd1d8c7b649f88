"""What runs inside Ray: the replicas, and the registry that they report to."""

import asyncio
import faulthandler
import logging
import os
import pickle
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

import ray
from msgspec.structs import replace
from ray import serve
from ray.exceptions import ActorDiedError, ActorUnavailableError, GetTimeoutError

from nori_adapters.ray.messages import ReplicaAnswer, ReplicaCall, aged
from nori_adapters.ray.settings import FleetSettings
from nori_bus import BusError, Call, Chunk, Meta, Result, printable
from nori_bus.sdk import Runner, build_adapter, is_loopback, listing, named_error

log = logging.getLogger(__name__)

MAX_PICKLED_BYTES = 2**26

OnPart = Callable[[Any], None]

_REGISTRY_TIMEOUT_S = 5.0


def calls_at_once(fleet_settings: FleetSettings) -> int | BusError:
    """Asked where a replica would run, since the node's machine may have neither the model nor its libraries."""
    try:
        return max(1, build_adapter(fleet_settings.kind, fleet_settings.settings, load=False).concurrency)
    except Exception as error:
        return named_error(error, "load_failed")


def difference(ours: Meta, theirs: Meta) -> BusError | None:
    """Where a model lies and what it runs on may differ. What it is may not."""
    names = [name for name in Meta.__struct_fields__ if name not in ("source", "runtime", "extra")]
    differences = [
        f"{name} is {getattr(theirs, name)}, not {getattr(ours, name)}"
        for name in names
        if getattr(ours, name) != getattr(theirs, name)
    ]
    return BusError("load_failed", f"a replica differs from the first: {listing(differences)}") if differences else None


class Registry:
    """An actor that dies with the node. The first replica to load says what all must be."""

    def __init__(self) -> None:
        self._meta: Meta | None = None
        self._max_batch = 1
        self._error: BusError | None = None

    def admit(self, meta: Meta, max_batch: int) -> BusError | None:
        if self._meta is None:
            self._meta, self._max_batch = meta, max_batch
        return difference(self._meta, meta)

    def fail(self, error: BusError) -> None:
        self._error = error

    def report(self) -> tuple[Meta | None, int, BusError | None]:
        return self._meta, self._max_batch, self._error


class Replica:
    """Errors are returned, not raised: Ray would wrap them, and log a traceback for each bad input."""

    def __init__(self, fleet_settings: FleetSettings, threads: int, registry: Any) -> None:
        _keep_to_loopback()
        self._registry, self._hang_after_s = registry, fleet_settings.hang_after_s
        self._progress_s: dict[int, float] = {}  # each busy thread -> its call's start, or its last part
        self._threads = ThreadPoolExecutor(threads, "nori-bus-model")
        self.check_health()
        try:
            self._runner = self._threads.submit(_load, fleet_settings).result()
            if refusal := ray.get(registry.admit.remote(self._runner.adapter.meta, self._runner.max_batch)):
                raise refusal
        except Exception as error:
            ray.get(registry.fail.remote(named_error(error, "load_failed")))
            raise

    def __del__(self) -> None:
        """Serve calls this when it stops a replica."""
        if runner := self.__dict__.pop("_runner", None):
            runner.adapter.close()

    def check_health(self) -> None:
        """A Serve application outlives its maker, so that of a killed node would hold the cluster's GPUs for good."""
        if any(time.monotonic() - at_s > self._hang_after_s for at_s in self._progress_s.copy().values()):
            faulthandler.dump_traceback()  # where it hangs
            _leave(f"a call has hung for {self._hang_after_s:g} s (--hang-after-s)")
        if "_runner" in self.__dict__ and (reason := self._runner.adapter.lost_for_good):
            _leave(reason)
        try:
            with suppress(ActorUnavailableError, GetTimeoutError):
                ray.get(self._registry.report.remote(), timeout=_REGISTRY_TIMEOUT_S)
        except ActorDiedError:
            application = serve.get_replica_context().app_name
            threading.Thread(target=serve.delete, args=[application], daemon=True).start()

    async def ping(self) -> None:
        pass

    async def answer(self, batch: Sequence[ReplicaCall]) -> list[ReplicaAnswer | BusError]:
        work = self._submit(batch, lambda part: None)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await work  # the model cannot be interrupted, and Serve must not take the replica for free
            raise

    async def stream(self, sent: ReplicaCall) -> AsyncIterator[bytes | ReplicaAnswer | BusError]:
        """Pickled parts, and then the answer."""
        loop, is_abandoned = asyncio.get_running_loop(), False
        parts: asyncio.Queue[bytes | None] = asyncio.Queue()

        def on_part(part: Any) -> None:
            if is_abandoned:
                raise BusError("cancelled", "the caller has gone")
            loop.call_soon_threadsafe(parts.put_nowait, _pickled(part, "a part"))

        work = self._submit([sent], on_part)
        work.add_done_callback(lambda _: parts.put_nowait(None))
        try:
            while part := await parts.get():
                yield part
            yield (await work)[0]
        finally:
            is_abandoned = True

    def _submit(
        self, batch: Sequence[ReplicaCall], on_part: OnPart
    ) -> "asyncio.Future[list[ReplicaAnswer | BusError]]":
        return asyncio.wrap_future(self._threads.submit(self._run, batch, on_part, time.monotonic()))

    def _run(self, batch: Sequence[ReplicaCall], on_part: OnPart, arrived_s: float) -> list[ReplicaAnswer | BusError]:
        live = {
            at: (sent.call, pickle.loads(sent.memory) if sent.memory else {})
            for at, sent in enumerate(aged(batch, arrived_s))
            if sent.call.timeout_s > 0
        }
        outcomes = self._run_watched(list(live.values()), on_part) if live else []
        replies = {at: _reply(outcome, live[at][1]) for at, outcome in zip(live, outcomes, strict=True)}
        expired = BusError("timeout", "the call's time ran out before its replica was free; it was not computed")
        return [replies.get(at, expired) for at in range(len(batch))]

    def _run_watched(
        self, calls: Sequence[tuple[Call, dict[str, Any]]], on_part: OnPart
    ) -> list[Chunk | Result | BusError]:
        thread = threading.get_ident()

        def note_part(part: Any) -> None:
            self._progress_s[thread] = time.monotonic()
            on_part(part)

        self._progress_s[thread] = time.monotonic()
        try:
            outcomes = self._runner.run_batch(calls, note_part)
            if fatal := self._runner.judge(outcomes):
                _leave(f"the model has failed for good: {fatal.message}")
            return outcomes
        finally:
            del self._progress_s[thread]


def _leave(reason: str) -> NoReturn:
    """Its calls go to another replica, and Ray starts a new one. Serve's own stop would wait for the model."""
    log.error("a replica exits to be replaced: %s", reason)
    os._exit(1)


def _reply(outcome: Chunk | Result | BusError, memory: dict[str, Any]) -> ReplicaAnswer | BusError:
    if isinstance(outcome, BusError):
        return outcome
    try:
        return ReplicaAnswer(outcome, _pickled(memory, "the session's memory") if memory else None)
    except BusError as error:
        return error


def _load(fleet_settings: FleetSettings) -> Runner:
    runner = Runner(build_adapter(fleet_settings.kind, fleet_settings.settings))
    runner.warm_up()
    runner.meta = replace(runner.meta, state_min=(), state_max=())  # the node warns of the range, and once is enough
    return runner


def _pickled(value: Any, what: str) -> bytes:
    try:
        pickled = pickle.dumps(value)
    except Exception as error:
        raise BusError("bad_output", f"{what} cannot leave its replica: {printable(str(error))}") from None
    if len(pickled) > MAX_PICKLED_BYTES:
        raise BusError("too_large", f"{what} is over the limit of {MAX_PICKLED_BYTES} bytes")
    return pickled


def _keep_to_loopback() -> None:
    """Serve opens a port for pickled calls on every interface, even when the rest of Ray is on loopback."""
    host = ray.util.get_node_ip_address()
    if is_loopback(host):
        from ray.serve._private import replica

        add_port, address = replica.add_port_to_grpc_server, f"[{host}]:0" if ":" in host else f"{host}:0"
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)
