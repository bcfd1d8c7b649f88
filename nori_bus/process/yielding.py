"""Long work in Python that leaves the interpreter to a control loop on another thread.

A tick lets go of the GIL many times. Beside a busy thread, it waits a whole switch interval each time.
"""

import time

_WORK_S = 0.0003
_REST_S = 0.001


class Yielder:
    """For one thread, which calls `give_way` between small pieces of its work."""

    def __init__(self) -> None:
        self._rested_s = time.monotonic()

    def give_way(self) -> None:
        if time.monotonic() - self._rested_s > _WORK_S:
            time.sleep(_REST_S)
            self._rested_s = time.monotonic()
