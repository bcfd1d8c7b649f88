"""One Serve application of replicas. Ray places, scales and restarts them; a call whose replica dies is sent again."""

import logging
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from ray.exceptions import ActorDiedError, ActorUnschedulableError, RayActorError, RayError, TaskCancelledError
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import RayServeException
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nori_adapters.ray.messages import ReplicaAnswer, ReplicaCall, aged
from nori_adapters.ray.replica import Registry, Replica, calls_at_once
from nori_adapters.ray.settings import FleetSettings
from nori_bus import BusError, Meta, printable

log = logging.getLogger(__name__)

_ATTEMPTS = 3  # a call may be what kills its replicas
_WATCH_EVERY_S = 1.0
_SILENT_LOOKS = 20  # in a row, after which Ray counts as gone; a pause of this process is only one
_STATUS_POLL_S = 0.2
_QUIET = {"log_level": "WARNING", "enable_access_log": False}
_DEPLOYMENT = {
    "health_check_period_s": 2.0,
    "graceful_shutdown_wait_loop_s": 0.1,
    "max_constructor_retry_count": 3,
    "logging_config": _QUIET,
    # Serve tries two replicas at random, and by default sleeps up to 0.5 s when both are busy.
    "request_router_config": RequestRouterConfig(initial_backoff_s=0.001, max_backoff_s=0.005),
}


class Fleet:
    def __init__(self, fleet_settings: FleetSettings, *, has_own_ray: bool) -> None:
        self._fleet_settings, self._has_own_ray = fleet_settings, has_own_ray
        self._name = f"nori-bus-{secrets.token_hex(4)}"
        self._registry: Any = None
        self._handle: Any = None
        self._checkpoint = ""
        self._has_ended = threading.Event()

    def deploy(self) -> tuple[Meta, int, int]:
        """The replicas' meta, how many batches they take at once, and how large."""
        fleet_settings = self._fleet_settings
        resources = fleet_settings.resources(ray.cluster_resources(), has_own_ray=self._has_own_ray)
        log.info(
            "starting %d replicas as %s, each with %g CPUs and %g GPUs",
            fleet_settings.replicas,
            self._name,
            *resources.values(),
        )
        threads = ray.get(ray.remote(calls_at_once).options(**resources).remote(fleet_settings))
        if isinstance(threads, BusError):
            raise threads
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._registry = ray.remote(Registry).options(num_cpus=0, max_restarts=-1, scheduling_strategy=here).remote()
        deployment = serve.deployment(
            Replica,
            max_ongoing_requests=threads,
            ray_actor_options=resources,
            **_DEPLOYMENT,
            **_size(fleet_settings, threads),
        )
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        serve.start(proxy_location="Disabled", logging_config=_QUIET)
        target = serve.RunTarget(
            deployment.bind(fleet_settings, threads, self._registry), name=self._name, route_prefix=None
        )
        (self._handle,) = serve.run_many([target], wait_for_applications_running=False)
        meta, max_batch = self._await_replicas()
        self._checkpoint = meta.checkpoint
        return meta, fleet_settings.max_replicas * threads, max_batch

    def watch(self, on_loss: Callable[[str], None]) -> None:
        """Without this machine's raylet no call is routed, and Ray raises nothing. The registry dies with it."""
        threading.Thread(target=self._watch, args=[on_loss], name="nori-bus-ray-watch", daemon=True).start()

    def ping(self, timeout_s: float) -> None:
        with _surviving_its_replica():
            for response in [self._handle.ping.remote() for _ in range(2 * self._fleet_settings.replicas)]:
                response.result(timeout_s=timeout_s)

    def ask(self, batch: Sequence[ReplicaCall], started_s: float) -> list[ReplicaAnswer | BusError]:
        deadline_s = started_s + max(sent.call.timeout_s for sent in batch)
        for _ in range(_ATTEMPTS):
            with _surviving_its_replica():
                response = self._handle.answer.remote(aged(batch, started_s))
                try:
                    replies = response.result(timeout_s=max(0.0, deadline_s - time.monotonic()))
                except TimeoutError:
                    response.cancel()
                    raise
                return [self._checked(reply) for reply in replies]
        raise _lost()

    def stream(
        self, sent: ReplicaCall, started_s: float, parts: list[bytes]
    ) -> Generator[Any, None, ReplicaAnswer | BusError]:
        """After a death, the next replica has the same seed: the call goes on if it repeats the parts in `parts`."""
        for _ in range(_ATTEMPTS):
            with _surviving_its_replica():
                response = self._handle.options(stream=True).stream.remote(*aged([sent], started_s))
                with _cancelled_by(started_s + sent.call.timeout_s, response):
                    for at, item in enumerate(response):
                        if at < len(parts) and item != parts[at] and not isinstance(item, BusError):
                            raise BusError("unreachable", "a replica died in mid-answer, and the next began another")
                        if not isinstance(item, bytes):
                            return self._checked(item)
                        if at == len(parts):
                            parts.append(item)
                            yield pickle.loads(item)
        raise _lost()

    def close(self) -> None:
        if self._registry is not None and not self._has_ended.is_set():
            self._has_ended.set()
            try:
                serve.delete(self._name)
                ray.kill(self._registry)
            except (RayError, RayServeException, TimeoutError) as error:
                log.warning("Ray did not remove %s: %s", self._name, printable(str(error), 500))

    def _watch(self, on_loss: Callable[[str], None]) -> None:
        silent_looks = 0
        while not self._has_ended.wait(_WATCH_EVERY_S):
            try:
                ray.get(self._registry.report.remote(), timeout=_WATCH_EVERY_S)
                silent_looks = 0
            except RayError as error:
                silent_looks += 1
                if silent_looks >= _SILENT_LOOKS or isinstance(error, ActorUnschedulableError | ActorDiedError):
                    self._has_ended.set()
                    on_loss(f"Ray on this machine has stopped answering: {printable(str(error), 300)}")

    def _await_replicas(self) -> tuple[Meta, int]:
        """Serve's own wait would not do: once one replica runs, it starts a failing one again for ever."""
        while True:
            application = serve.status().applications[self._name]
            meta, max_batch, refusal = ray.get(self._registry.report.remote())
            if refusal:
                raise refusal
            if application.status == "RUNNING":
                return meta, max_batch
            if application.status not in ("NOT_STARTED", "DEPLOYING"):
                reasons = " ".join(part.message for part in (*application.deployments.values(), application))
                raise BusError("load_failed", f"the replicas did not start: {printable(reasons, 1000)}")
            time.sleep(_STATUS_POLL_S)

    def _checked(self, reply: ReplicaAnswer | BusError) -> ReplicaAnswer | BusError:
        """The registry keeps other checkpoints out, unless it was restarted and forgot."""
        if isinstance(reply, ReplicaAnswer) and (checkpoint := reply.outcome.meta.checkpoint) != self._checkpoint:
            return BusError("bad_output", printable(f"a replica has checkpoint {checkpoint}, not {self._checkpoint}"))
        return reply


def _size(fleet_settings: FleetSettings, threads: int) -> dict[str, Any]:
    if fleet_settings.max_replicas == fleet_settings.replicas:
        return {"num_replicas": fleet_settings.replicas}
    scaling = {"min_replicas": fleet_settings.replicas, "max_replicas": fleet_settings.max_replicas}
    return {"autoscaling_config": {**scaling, "target_ongoing_requests": 0.7 * threads}}


@contextmanager
def _surviving_its_replica() -> Iterator[None]:
    try:
        yield
    except RayActorError:
        log.warning("a replica died in mid-call; Ray is starting another")
    except (TimeoutError, TaskCancelledError):
        raise BusError("timeout", "no replica answered in time") from None
    except (RayError, RayServeException) as error:
        raise BusError("unreachable", f"Ray could not serve the call: {printable(str(error), 500)}") from None


@contextmanager
def _cancelled_by(deadline_s: float, response: Any) -> Iterator[None]:
    """A streamed response takes no time-out."""
    timer = threading.Timer(deadline_s - time.monotonic(), response.cancel)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        response.cancel()


def _lost() -> BusError:
    return BusError("model_error", f"{_ATTEMPTS} replicas died while they ran this call")
