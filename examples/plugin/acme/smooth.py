"""An adapter that wraps another: `nori-bus node --kind smooth --set inner=onnx --model policy.onnx`."""

import numpy as np
from msgspec.structs import replace

from nori_bus import Adapter, Meta, Observation, Prediction
from nori_bus.sdk import Floats, as_floats, build_adapter


class Smooth(Adapter):
    """Each row of a chunk becomes the mean of itself and the row before. Other settings go to the inner adapter."""

    def __init__(self, inner: str, **settings: str) -> None:
        self._kind, self._settings = inner, settings
        self._inner = build_adapter(inner, settings, load=False)
        self.meta = _smoothed(self._inner.meta)

    def load(self) -> None:
        self._inner = build_adapter(self._kind, self._settings)
        self.meta = _smoothed(self._inner.meta)

    def act(self, observation: Observation) -> Floats:
        output = self._inner.act(observation)
        rows = as_floats(output.actions if isinstance(output, Prediction) else output, "the chunk", "bad_output")
        return (rows + np.vstack([rows[:1], rows[:-1]])) / 2

    def close(self) -> None:
        self._inner.close()


def _smoothed(meta: Meta) -> Meta:
    """Other actions need another checkpoint's name, or a robot would take this for the plain policy."""
    return replace(meta, kind="smooth", checkpoint=f"smooth:{meta.checkpoint}", supports_rtc=False, abilities=("act",))
