"""Tells a model that has failed for good, as after a CUDA assert, from a caller that sends what it cannot take.

Failures alone prove nothing, since one client can cause any number. The proof is that the warm-up, which passed at the
start and owes nothing to any client, fails too.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence

from nori_bus.errors import BusError
from nori_bus.policy.outputs import named_error

FAILURES_IN_A_ROW = 3
_MODELS_FAULTS = ("model_error", "out_of_memory", "bad_output")
_REST_PER_PROBE = 4  # in the probe's own durations, so that probes take at most a fifth of the model's time


class Health:
    def __init__(self, probe: Callable[[], None], *, runs_alone: bool) -> None:
        self._probe, self._runs_alone = probe, runs_alone
        self._failures = 0
        self._rest_until_s = -math.inf
        self._lock = threading.Lock()

    def judge(self, outcomes: Sequence[object]) -> BusError | None:
        """Call it on the model's thread, after each batch. Returns what the model has failed for good with."""
        with self._lock:
            for outcome in outcomes:
                if not isinstance(outcome, BusError):
                    self._failures = 0
                elif outcome.code in _MODELS_FAULTS:
                    self._failures += 1
            if self._failures < FAILURES_IN_A_ROW or (started_s := time.monotonic()) < self._rest_until_s:
                return None
            self._failures = 0
        try:
            self._probe()
        except BaseException as error:
            why = named_error(error, "model_error")
            may_be_anothers = why.code == "out_of_memory" and not self._runs_alone
            if not why.retryable and not may_be_anothers:
                return why
        self._rest_until_s = (now_s := time.monotonic()) + (now_s - started_s) * _REST_PER_PROBE
        return None
