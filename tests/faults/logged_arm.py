"""An arm that logs each command that it gets and misbehaves on request, and a policy that keeps it moving.

They use only the first release's public names, so that any release can run them.
"""

import json
import time
from pathlib import Path

import numpy as np

from nori_bus import Adapter, Driver, Meta, Reading

RATE_HZ = 30
MAX_SPEED = 240.0
PROFILE = {
    "version": 1,
    "joints": {
        "wrist": {"min": -180, "max": 180, "max_speed": MAX_SPEED, "tolerance": 10, "max_error": 30},
        "base": {"min": -1, "max": 1, "max_speed": 5},
    },
}
_CENTRE = 160.0  # so that a reading that wraps by 330 is still within the limits


class LoggedArm(Driver):
    """The file NAME.trouble says what is wrong with it. `side`, 1 or -1, is the way that its own chunks drive."""

    joints, velocity_joints, cameras, rate_hz = ("wrist", "base"), ("base",), ("eye",), RATE_HZ

    def __init__(self, name: str, side: int = 1):
        self._trouble, self._commands = Path(f"{name}.trouble"), Path(f"{name}.commands")
        self._wrist, self._side, self._frames = _CENTRE, side, 0

    def observe(self):
        trouble = self._suffer("observe")
        self._frames += 1
        wrist = {"wrapped reading": self._wrist - 330, "no number": np.nan, "wild reading": 1e6}.get(trouble)
        frame = b"\xff\xd8\xff\xe0torn" if trouble == "torn frame" else np.full((48, 64, 3), self._frames % 250, "u1")
        state = {"wrist": self._wrist if wrist is None else wrist, "base": 0.0, "side": self._side}
        return Reading(state=state, images={"eye": frame})

    def apply(self, targets):
        self._suffer("apply")
        self._wrist = targets["wrist"]
        with self._commands.open("a") as file:
            file.write(json.dumps([time.monotonic(), targets["wrist"], targets["base"]]) + "\n")

    def _suffer(self, call):
        while (trouble := self._trouble.read_text()) == f"{call} hangs":
            time.sleep(0.02)
        if trouble == f"{call} raises":
            raise ConnectionError("no status packet")
        return trouble


class Sweep(Adapter):
    meta = Meta(chunk_hz=RATE_HZ, horizon=75, joints=("wrist", "base"), state_names=("wrist", "side"), cameras=("eye",))

    def act(self, observation):
        wrist, side = observation.state
        ahead_s = np.arange(1, self.meta.horizon + 1) / RATE_HZ
        wanted = _CENTRE + 8 * np.sin(time.monotonic() + ahead_s)
        return np.column_stack(
            [np.clip(wanted, wrist - 30 * ahead_s, wrist + 30 * ahead_s), np.full(len(wanted), side / 2)]
        )
