"""A ramp with no model behind it, for tests. Never let it drive a robot."""

import time

import numpy as np

from nori_bus import Adapter, Meta, Observation
from nori_bus.sdk import Floats

_HORIZON = 5


class FakeAdapter(Adapter):
    """Row i is the state plus 0.1 (i + 1)."""

    meta = Meta(
        kind="fake",
        chunk_hz=15.0,
        horizon=_HORIZON,
        dof=6,
        cameras=("wrist", "third_person"),
        min_images=1,
        source="fake://none",
        checkpoint="fake:fake://none",  # its settings change no action
    )

    def __init__(self, compute_ms: float = 0.0) -> None:
        self._compute_s = compute_ms / 1e3

    def warm_up(self, observation: Observation) -> None:
        """There is nothing to warm, and a long `compute_ms` should not delay readiness."""

    def act(self, observation: Observation) -> Floats:
        if self._compute_s > 0:
            time.sleep(self._compute_s)
        steps = np.array([[0.1 * (row + 1)] for row in range(_HORIZON)], np.float32)
        return observation.state + steps
