"""One version of a policy: its contract, its worker, and the calls that wait on it.

It is loading, ready, in error (its first loading failed) or unloaded. A worker process that dies or hangs is started
again, with the files that the version first loaded. A model inside the node's own process can only take the node down.
"""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.node.policies.calls import Answered, Calls, Effects
from nori_bus.node.policies.inputs import InputPicker
from nori_bus.node.policies.open_call import OpenCall, Quota
from nori_bus.node.policies.sessions import Sessions
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.topics.store import Store
from nori_bus.node.workers.model_files import KeptModel, ModelFiles
from nori_bus.node.workers.process import ProcessWorker
from nori_bus.node.workers.threads import Broke, Built, Failed, Finished, Loaded, Report, Streamed, ThreadWorker
from nori_bus.wire.limits import MAX_TIMEOUT_S
from nori_bus.wire.messages import Part, Status
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.25, 30.0
_STEADY_AFTER_S = 60.0  # a worker that has lived so long starts the back-off again


class Recipe(NamedTuple):
    """All that a version is made from. If it is the same, there is nothing to reload."""

    settings: PolicySettings
    files: ModelFiles | None

    @classmethod
    def of(cls, settings: PolicySettings) -> "Recipe":
        """It waits on the disk."""
        return cls(settings, ModelFiles.of(settings))


class Host(NamedTuple):
    """What the node's versions share. `post` takes a report to the node's loop, which gives it to `hear`."""

    store: Store
    quota: Quota
    post: Callable[["Version", int, Report], None]


class Version:
    def __init__(self, name: str, number: int, recipe: Recipe, sessions: Sessions, host: Host) -> None:
        self.name, self.number, self.recipe, self.sessions = name, number, recipe, sessions
        self.settings = settings = recipe.settings
        self.status: Status = "unloaded"
        self.meta: Meta | None = None  # kept from its first loading on
        self.early_meta: Meta | None = None
        self.error: str | None = None
        self.refusal: BusError | None = None  # unless it is ready
        self.broke_s = math.inf  # when its model failed for good, inside the node's process
        self.restarts = 0
        self.revives = False  # whether a failed loading is tried again
        self.worker: ThreadWorker | ProcessWorker | None = None
        self._model = KeptModel(recipe.files) if recipe.files else None
        self._picker = InputPicker(
            host.store, settings.cameras, settings.max_age_s, settings.max_skew_s, settings.link_allowance_s
        )
        self.calls = Calls(self._picker, sessions, Quota() if settings.shadow_of else host.quota)
        self._post, self._starts, self._takes_pixels = host.post, 0, False
        self._started_s, self._restart_s, self._backoff_s = 0.0, math.inf, _FIRST_BACKOFF_S

    def __str__(self) -> str:
        return self.settings.kind if self.is_in_node else f"version {self.number} of {self.name}"

    @property
    def is_in_node(self) -> bool:
        return isinstance(self.worker, ThreadWorker)

    @property
    def public_status(self) -> Status:
        """A current version is unloaded only to make room for one that is loading."""
        return "loading" if self.status == "unloaded" else self.status

    @property
    def restarting_because(self) -> str | None:
        return self.error if self.revives and self.status == "loading" else None

    @property
    def kind(self) -> str:
        return self.meta.kind if self.meta else self.settings.kind

    @property
    def checkpoint(self) -> str:
        return self.meta.checkpoint if self.meta else ""

    @property
    def could_use_pixels(self) -> bool:
        """Whether a frame is worth decoding before a call asks for it. A busy model is left the cores."""
        return self._takes_pixels and self.calls.free_slots > 0

    def load(self, now_s: float, after: Sequence[threading.Event] = (), *, in_node: bool = False) -> None:
        starts = self._starts = self._starts + 1

        def report(report: Report) -> None:
            self._post(self, starts, report)

        self._started_s, self._restart_s = now_s, math.inf
        if in_node:
            self.worker = ThreadWorker(self.settings, report)
        else:
            after = [*after, *([self.worker.has_ended] if self.worker else [])]
            self.worker = ProcessWorker(self.name, self.settings, self._model, self.meta, report, after)
        self.status, self.refusal = "loading", BusError("loading", f"the node is still loading {self}")

    def unload(self) -> None:
        if self.status != "unloaded":
            self._end_worker("unloaded", BusError("loading", f"{self} has been unloaded to make room for another"))
        for _, session in self.sessions if self.revives else ():  # one that never served shares its number
            if session.version == self.number:
                session.version, session.memory = 0, {}

    def admit(self, call: OpenCall, refusal: BusError | None, now_s: float) -> Effects:
        return self.calls.admit(call, refusal or self.refusal, now_s)

    def hear(self, starts: int, report: Report, now_s: float) -> Effects:
        match report if starts == self._starts else None:  # else it is from a worker that has been ended
            case Finished(batch, outcomes, started_s):
                for outcome in outcomes:
                    if not isinstance(outcome, BusError):
                        outcome.policy, outcome.version = self.name, self.number
                return self.calls.finish(batch, outcomes, started_s, now_s)
            case Streamed(call, data) if not call.is_answered:
                return [Answered(call, Part(id=call.request.id, data=data))]
            case Built(meta):
                self.early_meta = meta
            case Loaded(meta) if self.meta and not is_same_model(self.meta, meta):
                self._fail(f"what is there now, {meta.checkpoint}, is not what this version first loaded", now_s)
            case Loaded() as loaded:
                self._become_ready(loaded)
            case Failed(error):
                self._fail(error.message, now_s)
            case Broke(error) if self.is_in_node and self.status == "ready":
                self.status, self.broke_s = "error", now_s
                self.error = f"the model has failed for good: {error.message}"
                log.error("%s; exiting", self.error)
                # As in an outage, so that a robot tries its next node, and this one again after its restart.
                self.refusal = BusError("unreachable", f"the node is shutting down: {self.error}")
            case Broke(error) if not self.is_in_node:
                self._restart(error.message, now_s)
        return []

    def tidy(self, awake_since_s: float, now_s: float) -> None:
        """For a version in a worker process."""
        assert self.worker
        self.worker.check()
        limit_s = self.settings.hang_after_s
        if now_s >= self._restart_s:
            self.load(now_s)
        elif self.status == "ready" and min(self.worker.silent_for_s(now_s), now_s - awake_since_s) > limit_s:
            self._restart(f"the model hangs: a call has given nothing for {limit_s:g} s", now_s)
        elif self.status == "loading" and now_s - self._started_s > MAX_TIMEOUT_S:
            self._fail(f"it has not loaded in {MAX_TIMEOUT_S:g} s", now_s)

    def _become_ready(self, loaded: Loaded) -> None:
        self.status, self.meta, self.revives = "ready", loaded.meta, True
        self.early_meta = self.refusal = self.error = None
        self._takes_pixels = loaded.takes_pixels
        self._picker.adopt(loaded.meta)
        self.calls.set_capacity(loaded.concurrency, loaded.max_batch)
        _log_ready(self.kind if self.is_in_node else str(self), loaded.meta, loaded.warm_s)

    def _fail(self, why: str, now_s: float) -> None:
        if self.revives:
            return self._restart(why, now_s)
        self.error = why
        self._end_worker("error", BusError("load_failed", f"the node could not load {self}: {why}"))

    def _restart(self, why: str, now_s: float) -> None:
        if self.status == "ready" and now_s - self._started_s > _STEADY_AFTER_S:
            self._backoff_s = _FIRST_BACKOFF_S
        log.error("%s: %s; it is started again in %g s", self, why, self._backoff_s)
        self._end_worker("loading", BusError("loading", f"{self} is being started again: {why}"))
        self.error, self.restarts, self._started_s = why, self.restarts + 1, now_s
        self._restart_s, self._backoff_s = now_s + self._backoff_s, min(2 * self._backoff_s, _MAX_BACKOFF_S)

    def _end_worker(self, status: Status, refusal: BusError) -> None:
        if self.worker and self.status != "error":
            self.worker.unload()
        self.status, self.refusal, self.early_meta = status, refusal, None
        self._starts, self._restart_s = self._starts + 1, math.inf
        self.calls.set_capacity(0, 1)


def is_same_model(one: Meta, other: Meta) -> bool:
    return one == replace(other, source=one.source, runtime=one.runtime, extra=one.extra)


def _log_ready(who: str, meta: Meta, warm_s: float) -> None:
    if "act" not in meta.abilities:
        log.info("%s is ready", who)
    elif meta.chunk_hz is None:
        log.info("%s is ready: a warm call takes %.0f ms", who, warm_s * 1e3)
        log.warning("the policy's rate is unknown, so no robot can play its chunks: give --set chunk_hz=")
    else:
        warm_ms, chunk_ms = warm_s * 1e3, meta.horizon / meta.chunk_hz * 1e3
        log.info("%s is ready: a warm call takes %.0f ms, and a chunk lasts %.0f ms", who, warm_ms, chunk_ms)
        if warm_ms > chunk_ms:
            log.warning("a call takes longer than its chunk lasts, so a robot will pause between chunks")
