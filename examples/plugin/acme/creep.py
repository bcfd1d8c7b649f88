"""A policy for the slide: `nori-bus node --kind acme.creep:Creep`."""

import numpy as np

from nori_bus import Adapter, Meta, Observation
from nori_bus.sdk import Floats


class Creep(Adapter):
    meta = Meta(chunk_hz=30, horizon=30, joints=("x",))

    def __init__(self, step: float = 0.01) -> None:
        self._step = step

    def act(self, observation: Observation) -> Floats:
        return observation.state + self._step * np.arange(1, self.meta.horizon + 1, dtype=np.float32)[:, None]
