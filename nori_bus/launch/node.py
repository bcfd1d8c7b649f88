"""A node as a child process, for the demo, benchmarks and tests."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from nori_bus.errors import BusError
from nori_bus.launch.spawning import follow_lines, module_argv
from nori_bus.process.readiness import Announcements, Stage

_POLL_S = 0.01
_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 5.0


class NodeProcess:
    """Runs `nori-bus node` with these arguments, on a free loopback port unless they say otherwise.

    `address` is bound when the constructor returns; the model may still be loading.
    """

    def __init__(
        self,
        arguments: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self._announcements = Announcements()
        self.log: deque[str] = deque(maxlen=1000)
        self.process = subprocess.Popen(
            [
                *module_argv("nori_bus"),
                "node",
                "--bind=tcp://127.0.0.1:0",
                "--exit-with-stdin",
                *arguments,
            ],
            stdin=subprocess.PIPE,  # closes when we die, however that happens
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**(os.environ if env is None else env), **self._announcements.variables},
            cwd=cwd,
        )
        assert self.process.stdout
        self._reader = follow_lines(self.process.stdout, self.log.append)
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not (address := self._announcements.heard().get("listening")):
            if self.process.poll() is not None or time.monotonic() > deadline_s:
                self.close()
                raise BusError("load_failed", f"the node did not start: {self.log[-1] if self.log else 'no output'}")
            time.sleep(_POLL_S)
        self.address = address

    @property
    def stage(self) -> Stage:
        heard = self._announcements.heard()
        return "failed" if "failed" in heard else "ready" if "ready" in heard else "listening"

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._reader.join(1.0)
        self._announcements.close()
        if self.process.stdin:
            self.process.stdin.close()

    def __enter__(self) -> "NodeProcess":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
