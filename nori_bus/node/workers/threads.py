"""The adapter, on threads of its own. Batches go in and reports come out, and the node's loop never waits for it."""

import gc
import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.node.policies.calls import Batch
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.transport.allocator import release_freed_memory
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.outputs import named_error
from nori_bus.policy.runner import Runner
from nori_bus.wire import matching
from nori_bus.wire.messages import Chunk, Result
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

# At Python's 5 ms, a pure-Python model would delay the I/O loop that long at each socket call.
SWITCH_INTERVAL_S = 0.0005
_CALLS_END_WITHIN_S = 10.0


class Built(NamedTuple):
    meta: Meta  # before the weights are read


class Loaded(NamedTuple):
    meta: Meta
    concurrency: int
    max_batch: int
    takes_pixels: bool
    warm_s: float


class Failed(NamedTuple):
    error: BusError


class Broke(NamedTuple):
    """The model has failed for good."""

    error: BusError


class Streamed(NamedTuple):
    call: OpenCall
    data: Any


class Finished(NamedTuple):
    batch: Batch
    outcomes: Sequence[Chunk | Result | BusError]
    started_s: float


Report = Built | Loaded | Failed | Broke | Streamed | Finished


class ThreadWorker:
    """Starts loading at once. `report` is called on the worker's threads.

    `source` is that of the model's first loading, if its files are now read under another path.
    """

    pid = None

    def __init__(self, settings: PolicySettings, report: Callable[[Report], None], source: str | None = None) -> None:
        self.has_ended = threading.Event()
        self._settings, self._report, self._source = settings, report, source
        self._runner: Runner | None = None
        self._batches: SimpleQueue[Batch | None] = SimpleQueue()
        self._progress_s: dict[OpenCall, float] = {}  # each batch's first call -> its start, or its last part
        self._thread = start_thread(self._load)

    def silent_for_s(self, now_s: float) -> float:
        """The longest that a running call has given nothing."""
        return max(0.0, now_s - min(self._progress_s.copy().values(), default=math.inf))

    def check(self) -> None:
        if self._runner and (reason := self._runner.adapter.lost_for_good):
            self._report(Broke(BusError("model_error", reason)))

    def run(self, batch: Batch) -> None:
        self._batches.put(batch)

    def close(self) -> None:
        """It does not wait: see `has_ended`."""
        self._batches.put(None)
        start_thread(lambda: self._end(frees_memory=False))

    def unload(self) -> None:
        """As `close`, for a process that goes on."""
        self._batches.put(None)
        start_thread(lambda: self._end(frees_memory=True))

    def _end(self, *, frees_memory: bool) -> None:
        if frees_memory:
            self._thread.join(_CALLS_END_WITHIN_S)
        try:
            if self._runner:
                self._runner.adapter.close()
        except Exception:
            log.exception("%s did not close", self._settings.kind)
        if frees_memory:
            self._runner = None
            gc.collect()
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()
            release_freed_memory()
        self.has_ended.set()

    def _load(self) -> None:
        settings = self._settings
        try:
            adapter = build_adapter(
                settings.wrapper or settings.kind, settings.adapter_settings, before_load=self._built
            )
            if self._source and (meta := adapter.meta).source:
                checkpoint = meta.checkpoint.replace(meta.source, self._source)
                adapter.meta = replace(meta, source=self._source, checkpoint=checkpoint)
            runner = Runner(adapter)
            matching.check_camera_map(runner.meta, settings.cameras, "bad_setting")
            warm_s = runner.warm_up()
            release_freed_memory()  # a guided warm-up leaves half a gigabyte that plain calls never use
        except BaseException as error:
            why = named_error(error, "load_failed")
            log.error("cannot load %s: %s", settings.kind, why.message, exc_info=not isinstance(error, BusError))
            return self._report(Failed(why))
        self._runner, concurrency = runner, max(1, adapter.concurrency)
        for _ in range(concurrency - 1):
            start_thread(lambda: self._serve(runner))
        self._report(Loaded(runner.meta, concurrency, runner.max_batch, not adapter.keep_encoded, warm_s))
        self._serve(runner)

    def _built(self, meta: Meta) -> None:
        if not self._settings.wrapper:  # which knows nothing of the policy yet
            self._report(Built(meta))

    def _serve(self, runner: Runner) -> None:
        while batch := self._batches.get():
            self._report(self._run(runner, batch))
            del batch  # lets go of the calls' frames
        self._batches.put(None)  # for the next thread

    def _run(self, runner: Runner, batch: Batch) -> Finished | Broke:
        first = batch.calls[0]

        def on_part(data: Any) -> None:
            """Raising ends a generator that nobody is waiting for."""
            self._progress_s[first] = time.monotonic()
            if first.is_answered:
                raise BusError("cancelled", "the call has been answered")
            if first.request.stream:
                self._report(Streamed(first, data))

        self._progress_s[first] = started_s = time.monotonic()
        calls = [(replace(call.request, timeout_s=call.deadline_s - started_s), call.memory) for call in batch.calls]
        try:
            outcomes = runner.run_batch(calls, on_part)
        except BaseException as error:  # whatever an adapter raises, its callers are answered
            outcomes = [named_error(error, "model_error")] * len(calls)
        self._progress_s[first] = time.monotonic()
        fatal = runner.judge(outcomes)
        del self._progress_s[first]
        return Broke(fatal) if fatal else Finished(batch, outcomes, started_s)


def start_thread(target: Callable[[], None]) -> threading.Thread:
    # A daemon, since a model in mid-call must not hold up the exit.
    thread = threading.Thread(target=target, name="nori-bus-model", daemon=True)
    thread.start()
    return thread
