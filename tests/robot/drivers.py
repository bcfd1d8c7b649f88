"""A robot for `nori-bus robot --driver tests.robot.drivers:Logged`, which writes down what it is told."""

import ctypes
import json
import signal
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from tests.robot.bench import Toy
from tests.support.bus import JOINTS, rough_depth


class Logged(Toy):
    units = "degrees"

    def __init__(self, log: str, joints: tuple[str, ...] = JOINTS):
        # numpy's numbers, as real drivers give
        pose = {joint: np.float32(at) for at, joint in enumerate(joints)}
        super().__init__(time.monotonic, joints, cameras=("wrist",), pose=pose)
        self._log = Path(log)

    def apply(self, targets):
        super().apply(targets)
        self._write("apply", targets)

    def hold(self, targets):
        super().hold(targets)
        self._write("hold", targets)

    def close(self, *, release_torque):
        self._write("close", release_torque)

    def _write(self, *entry):
        with self._log.open("a") as file:
            file.write(json.dumps(entry) + "\n")


class Sensing(Logged):
    """Its wrist camera has depth too. In `metres`, that is a mistake."""

    def __init__(self, log: str, metres: bool = False):
        super().__init__(log)
        self._metres, self._frames = metres, count()

    def observe(self):
        depth = rough_depth(seed := next(self._frames) % 2**16)
        depth[1, 0] = seed
        return replace(super().observe(), depths={"wrist": depth / 1000 if self._metres else depth})


class Hanging(Logged):
    """Its gripper stands for a wheel. While the file LOG.METHOD exists, that method waits; with `in_c`, for good."""

    def __init__(self, log: str, in_c: bool = False):
        super().__init__(log)
        self.velocity_joints, self._in_c = ("gripper",), in_c

    def observe(self):
        self._hang("observe")
        return super().observe()

    def apply(self, targets):
        self._hang("apply")
        super().apply(targets)

    def close(self, *, release_torque):
        self._hang("close")
        super().close(release_torque=release_torque)

    def _hang(self, method):
        while self._log.with_suffix(f".{method}").exists():
            if self._in_c:  # as in a vendor's library: Python's signal handlers cannot run
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
                ctypes.CDLL(None).sleep(1000)
            time.sleep(0.02)
