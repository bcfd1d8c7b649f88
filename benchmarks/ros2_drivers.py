"""The two drivers and the policy of `benchmarks.ros2`. The drivers run on ROS's Python."""

import json
import time
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from benchmarks.support import photos
from nori_bridges.ros2.live.driver import Ros2Driver
from nori_bus import Adapter, Driver, Meta, Observation, Reading
from nori_bus.robot.control.clock import Clock

JOINTS = tuple(f"joint{at}" for at in range(6))
CAMERAS = ("wrist", "top")
RATE_HZ = 30


class _Timed(Driver):
    """It prints the milliseconds from each tick's due time to the end of its command."""

    def connect(self) -> None:
        super().connect()
        self._times_ms: list[float] = []
        self._due_s = 0.0

        def sleep(_: Clock, duration_s: float) -> None:  # only the loop knows when a tick is due
            self._due_s = time.monotonic() + duration_s
            time.sleep(duration_s)

        Clock.sleep = sleep  # type: ignore[assignment]

    def apply(self, targets: Mapping[str, float]) -> None:
        super().apply(targets)
        self._times_ms.append((time.monotonic() - self._due_s) * 1e3)

    def close(self, *, release_torque: bool) -> None:
        super().close(release_torque=release_torque)
        print(json.dumps(self._times_ms))


class _Frames(Driver):
    joints, cameras = JOINTS, CAMERAS

    def connect(self) -> None:
        self._pose, self._photos = dict.fromkeys(JOINTS, 0.0), dict(zip(CAMERAS, photos(2), strict=True))

    def observe(self) -> Reading:
        return Reading(state=self._pose, images=self._photos)

    def apply(self, targets: Mapping[str, float]) -> None:
        self._pose = dict(targets)


class InMemory(_Timed, _Frames):
    pass


class Ros2(_Timed, Ros2Driver):
    pass


class Creep(Adapter):
    meta = Meta(chunk_hz=RATE_HZ, horizon=30, joints=JOINTS, cameras=CAMERAS)

    def act(self, observation: Observation) -> NDArray[np.float32]:
        return (observation.state + 0.001 * np.arange(1, 31)[:, np.newaxis]).astype(np.float32)
