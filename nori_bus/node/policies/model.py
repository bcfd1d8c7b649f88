"""The adapter, on threads of its own. The node's loop hands it work and is called back; it never waits."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from nori_bus.errors import BusError
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.outputs import named_error
from nori_bus.policy.runner import Runner, Work
from nori_bus.wire import matching
from nori_bus.wire.messages import Chunk, Result, Status
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)

OnLoop = Callable[[Callable[[], None]], None]  # runs a function on the loop's thread, soon
Finished = Callable[[Sequence[Chunk | Result | BusError]], None]

_DURATIONS_KEPT = 8


class Model:
    def __init__(self, kind: str, on_loop: OnLoop) -> None:
        self.kind = kind
        self.runner: Runner | None = None
        self.early_meta: Meta | None = None
        self.load_error: BusError | None = None
        self.idle_workers = 0
        self.max_batch = 1
        self._workers = 1
        self._on_loop = on_loop
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._progress_s: dict[object, float] = {}  # each run -> its start, or its last part
        self._durations_s: deque[float] = deque(maxlen=_DURATIONS_KEPT)

    @property
    def status(self) -> Status:
        return "ready" if self.runner else "error" if self.load_error else "loading"

    @property
    def least_s_per_call(self) -> float:
        """The quickest pace at which it could work off a queue, going by its last runs."""
        return min(self._durations_s, default=0.0) / (self._workers * self.max_batch)

    def silent_for_s(self, now_s: float) -> float:
        """The longest that a running call has given nothing."""
        return max(0.0, now_s - min(self._progress_s.values(), default=math.inf))

    def require_runner(self) -> Runner:
        if self.load_error:
            raise BusError("load_failed", f"the node could not load {self.kind}: {self.load_error.message}")
        if self.runner is None:
            raise BusError("loading", f"the node is still loading {self.kind}")
        return self.runner

    def load(
        self, adapter: str, settings: Mapping[str, object], camera_map: Mapping[str, str], ready: Callable[[Meta], None]
    ) -> None:
        self._work.put(partial(self._load, adapter, settings, camera_map, ready))
        self._add_worker()

    def run(self, batch: Sequence[Work], on_part: Callable[[Any], None], finished: Finished) -> None:
        """Needs an idle worker. `on_part` is called on the worker's thread, and `finished` on the loop's."""
        self.idle_workers -= 1
        self._progress_s[finished] = time.monotonic()
        self._work.put(partial(self._run, batch, on_part, finished))

    def close(self) -> None:
        self._work.put(None)
        try:
            if self.runner:
                self.runner.adapter.close()
        except Exception:
            log.exception("%s did not close", self.kind)

    def _add_worker(self) -> None:
        # A daemon, since a model in mid-call must not hold up the exit.
        threading.Thread(target=self._serve, name="nori-bus-model", daemon=True).start()

    def _serve(self) -> None:
        while work := self._work.get():
            work()
            del work  # lets go of the call's frames
        self._work.put(None)  # for the next worker

    def _load(
        self, adapter: str, settings: Mapping[str, object], camera_map: Mapping[str, str], ready: Callable[[Meta], None]
    ) -> None:
        try:
            runner = Runner(build_adapter(adapter, settings, before_load=partial(setattr, self, "early_meta")))
            matching.check_camera_map(runner.meta, camera_map, "bad_setting")
            warm_s = runner.warm_up()
        except BaseException as error:
            self.load_error = named_error(error, "load_failed")
            is_unforeseen = not isinstance(error, BusError)
            log.error("cannot load %s: %s", self.kind, self.load_error.message, exc_info=is_unforeseen)
            log.info("the node stays up only to tell its clients so: stop it, mend that, and start it again")
            return
        self._workers, self.max_batch = max(1, runner.adapter.concurrency), runner.max_batch
        for _ in range(self._workers - 1):
            self._add_worker()

        def announce() -> None:
            self.runner, self.idle_workers = runner, self._workers
            ready(runner.meta)
            _log_ready(runner.meta, warm_s)

        self._on_loop(announce)

    def _run(self, batch: Sequence[Work], on_part: Callable[[Any], None], finished: Finished) -> None:
        def note_part(part: Any) -> None:
            self._progress_s[finished] = time.monotonic()
            on_part(part)

        started_s = time.monotonic()
        try:
            outcomes = self.require_runner().run_batch(batch, note_part)
        except BaseException as error:  # whatever an adapter raises, its callers are answered
            outcomes = [named_error(error, "model_error")] * len(batch)
        duration_s = time.monotonic() - started_s

        def report() -> None:
            self.idle_workers += 1
            del self._progress_s[finished]
            self._durations_s.append(duration_s)
            finished(outcomes)

        self._on_loop(report)


def _log_ready(meta: Meta, warm_s: float) -> None:
    if "act" not in meta.abilities:
        log.info("%s is ready", meta.kind)
    elif meta.chunk_hz is None:
        log.info("%s is ready: a warm call takes %.0f ms", meta.kind, warm_s * 1e3)
        log.warning("the rate of its chunks is known nowhere, so no robot can play them: give --set chunk_hz=")
    else:
        warm_ms, chunk_ms = warm_s * 1e3, meta.horizon / meta.chunk_hz * 1e3
        log.info("%s is ready: a warm call takes %.0f ms, and a chunk lasts %.0f ms", meta.kind, warm_ms, chunk_ms)
        if warm_ms > chunk_ms:
            log.warning("a call takes longer than its chunk lasts, so a robot will pause between chunks")
