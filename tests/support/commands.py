"""Running commands as a user does: to their end, or beside the test."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tests.support.bus import ROOT, eventually

REACH_POLICY = ROOT / "nori_bus/sim/reach.onnx"
PATIENCE_S = 200


def nori_bus(*arguments, **options):
    done = subprocess.run(
        [sys.executable, "-m", "nori_bus", *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Child(AbstractContextManager):
    """A command that runs beside the test, until it is told to end. `log` is its stdout and stderr together."""

    def __init__(self, program, *arguments, cwd=ROOT, env=None, stdin=subprocess.DEVNULL):
        """`program` is one of this environment's scripts, or a whole path."""
        self._file, self._last_log = tempfile.TemporaryFile(), None  # noqa: SIM115
        variables = {**os.environ, "PYTHONPATH": ROOT, "HF_HUB_OFFLINE": 1, "SDL_VIDEODRIVER": "dummy", **(env or {})}
        self.process = subprocess.Popen(
            [Path(sys.executable).parent / program, *map(str, arguments)],
            stdin=stdin,
            stdout=self._file,
            stderr=self._file,
            cwd=cwd,
            env={name: str(value) for name, value in variables.items()},
        )

    @property
    def log(self):
        if self._file.closed:
            return self._last_log
        descriptor = self._file.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def url(self):
        """Where a bridge listens, once it does."""
        return self.wait_for(r"^\S+ INFO +listening on (\S+)")[0]

    def until(self, condition):
        """The condition's first true value. It fails at once, with the log, if the command ends first."""

        def check():
            has_ended = self.process.poll() is not None
            value = condition()
            assert value or not has_ended, self.log[-4000:]
            return value

        return eventually(check, PATIENCE_S)

    def wait_for(self, pattern, count=1):
        """The pattern's matches in the log, once there are this many."""
        return self.until(lambda: len(found := re.findall(pattern, self.log, re.MULTILINE)) >= count and found)

    def finish(self, status=0):
        assert self.process.wait(PATIENCE_S) == status, self.log[-4000:]
        return self.log

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.process.wait(60)

    def __exit__(self, *exception):
        try:
            self.stop(signal.SIGTERM)
        finally:
            self.process.kill()
            self._last_log = self.log
            self._file.close()
            print(self._last_log)  # pytest shows it if the test fails


@contextmanager
def as_background_jobs():
    """What starts in the block inherits an ignored SIGINT, as after `&` in a script."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def bus_variables(rig, node):
    return {"NORI_BUS_NODE": node.address, "NORI_BUS_KEYS": str(rig.bundle("arm1"))}
