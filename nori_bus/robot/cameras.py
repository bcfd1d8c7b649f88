"""A robot's frames on their way to the bus: scaled, encoded, and watched for a camera that is broken or frozen.

`check` is the tick's. The rest is for the thread that publishes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from nori_bus.client.inputs import to_depth, to_inputs
from nori_bus.errors import BusError, printable
from nori_bus.robot.control.source import Fault, Glitch
from nori_bus.wire.depth import Depth, DepthLike
from nori_bus.wire.images import JPEG_QUALITY, Encoding, Image, ImageLike, shrunk

_BAD_FRAME_HOLDS_S = 0.25  # unless a good one comes sooner


class _Last(NamedTuple):
    frame: Image | Depth
    changed_s: float


@dataclass(kw_only=True)
class Cameras:
    encoding: Encoding = "jpeg"
    quality: int = JPEG_QUALITY
    max_side_px: int | None = None
    frozen_after_s: float | None = None  # None for a simulator, whose still scene has no noise
    is_frozen_a_fault: bool = False
    frozen: dict[str, str] = field(default_factory=dict, init=False)  # a sentence for each such camera
    _bad: dict[str, tuple[str, float]] = field(default_factory=dict, init=False)  # why, and when
    _last: dict[str, _Last] = field(default_factory=dict, init=False)

    def __str__(self) -> str:
        how = "raw" if self.encoding == "raw" else f"as JPEG at quality {self.quality}"
        scale = f", scaled to fit {self.max_side_px} pixels" if self.max_side_px else ""
        return f"frames are sent {how}{scale} (see --encoding); a camera's own JPEG that fits is passed on as it is"

    @property
    def names(self) -> frozenset[str]:
        """Those that have given a frame."""
        return frozenset(name for name, last in self._last.items() if isinstance(last.frame, Image))

    def check(self, now_s: float) -> None:
        """Raises if a policy should not be followed now."""
        for problem in list(self.frozen.values()) if self.is_frozen_a_fault else ():
            raise Fault(problem)
        for problem, sensed_s in list(self._bad.values()):
            if now_s - sensed_s < _BAD_FRAME_HOLDS_S:
                raise Glitch(problem)

    def encode(self, camera: str, frame: ImageLike, sensed_s: float) -> Image:
        if self.max_side_px is not None:
            # Borrowed, since a copy of a 4K frame would hold the GIL for 10 ms.
            (view,) = cast(list[Image], to_inputs([frame], None, "raw").images)
            frame = frame if (smaller := shrunk(view, self.max_side_px)) is view else smaller
        self._watch(camera, image := Image.of(frame, self.encoding, self.quality), sensed_s)
        return image

    def encode_depth(self, name: str, millimetres: DepthLike, sensed_s: float) -> Depth:
        """It is never scaled: a mean of two distances is a surface that is not there."""
        self._watch(name, depth := to_depth(millimetres, self.encoding), sensed_s)
        return depth

    def _watch(self, camera: str, frame: Image | Depth, sensed_s: float) -> None:
        last = self._last.get(camera)
        if self.frozen_after_s is None or last is None or last.frame.data != frame.data or _reads_nothing(frame):
            self._last[camera] = _Last(frame, sensed_s)
            self.frozen.pop(camera, None)
        elif sensed_s - last.changed_s > self.frozen_after_s:
            self.frozen[camera] = (
                f"camera {printable(camera)} has given the very same frame for over {self.frozen_after_s:g} s, "
                "so it may be frozen"
            )

    @contextmanager
    def blamed(self, camera: str, now_s: float) -> Iterator[None]:
        """What goes wrong in the block is a bad frame from this camera."""
        try:
            yield
        except Exception as error:
            cause = error.message if isinstance(error, BusError) else f"{type(error).__name__}: {error}"
            self._bad[camera] = printable(f"camera {camera} gave a bad frame: {cause}"), now_s
        else:
            self._bad.pop(camera, None)


def _reads_nothing(frame: Image | Depth) -> bool:
    """A depth sensor that is too near its object has no noise either."""
    return isinstance(frame, Depth) and not frame.to_millimetres().any()
