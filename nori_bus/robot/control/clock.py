"""The loop's clock, which a test or a benchmark replaces."""

import sys
import time

# A clock that runs on while the computer sleeps, and that nobody can set. On Windows the monotonic one does.
_RUNS_IN_SLEEP = getattr(time, "CLOCK_MONOTONIC" if sys.platform == "darwin" else "CLOCK_BOOTTIME", None)


class Clock:
    _most_slept_s = float("inf")

    def __call__(self) -> float:
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)

    def suspended_s(self) -> float:
        """For how long, at least, the computer has slept since this was last asked. The monotonic clock skips it."""
        if _RUNS_IN_SLEEP is None:
            return 0.0
        # Read on both sides, so that losing the processor between two readings cannot look like sleep.
        before_s, since_boot_s, after_s = self(), time.clock_gettime(_RUNS_IN_SLEEP), self()
        suspended_s, self._most_slept_s = since_boot_s - after_s - self._most_slept_s, since_boot_s - before_s
        return max(0.0, suspended_s)
