"""An explicit, invertible map between a robot's joint values and a model's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nori_bus import BusError
from nori_bus.sdk import Floats

Range = tuple[tuple[float, ...], tuple[float, ...]]


class JointMap:
    """model = scale * robot + offset. With neither, values pass through unchanged."""

    def __init__(self, width: int, scales: Sequence[float] = (), offsets: Sequence[float] = ()) -> None:
        self._scales = np.array(scales or [1] * width, np.float32)
        self._offsets = np.array(offsets or [0] * width, np.float32)
        if not len(self._scales) == len(self._offsets) == width:
            raise BusError("bad_setting", f"joint_scales and joint_offsets each need {width} values")
        if not (np.isfinite([self._scales, self._offsets]).all() and self._scales.all()):
            raise BusError("bad_setting", "joint_scales and joint_offsets must be finite, and no scale 0")

    def to_model(self, values: Floats) -> Floats:
        return values * self._scales + self._offsets

    def to_robot(self, values: ArrayLike) -> Floats:
        return (np.asarray(values, np.float32) - self._offsets) / self._scales

    def range_for_robot(self, model_range: Range) -> Range:
        if not model_range[0]:
            return model_range
        low, high = np.sort(self.to_robot(model_range), axis=0).tolist()
        return tuple(low), tuple(high)
