"""What the driver needs of LeRobot's cameras, and their interface does not offer."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nori_foreign.lerobot import depth_camera, sensed_millimetres

log = logging.getLogger(__name__)

_READER_MARGIN_S = 2.0


class Stamped(NamedTuple):
    camera: Any
    frame: object
    captured_s: float


class Frames:
    """Picks the frames that are new out of each observation, as RGB or depth, with their capture times."""

    def __init__(self, parts: Sequence[Any], names: Iterable[str], *, stands_still: bool) -> None:
        """`stands_still`: a simulator's world waits for an action, so its last frame stays true."""
        self._robot, self._stands_still = parts[0], stands_still
        self.cameras = [camera for part in parts for camera in _cameras_of(part).values()]
        self._named = {name: _camera_named(name, parts) or _camera_named(depth_camera(name), parts) for name in names}
        self._given: dict[str, tuple[object, NDArray[Any]]] = {}  # the robot's last array, and what it held then

    def stamps(self) -> list[Stamped]:
        """Each camera's newest frame and its capture time, which `get_observation` does not pass on."""
        to_monotonic_s = time.monotonic() - time.perf_counter()
        stamps = []
        for camera in self.cameras:
            with getattr(camera, "frame_lock", nullcontext()):
                if (stamp_s := getattr(camera, "latest_timestamp", None)) is not None:
                    names = ("latest_frame", "latest_color_frame", "latest_depth_frame")
                    stamps += [Stamped(camera, getattr(camera, name, None), stamp_s + to_monotonic_s) for name in names]
        return stamps

    def new_in(
        self, observation: Mapping[str, Any], stamps: Sequence[Stamped], read_s: float
    ) -> dict[str, tuple[NDArray[Any], float]]:
        frames = {}
        for name, named in self._named.items():
            image = observation.get(name)
            is_made_up = getattr(self._robot, f"_last_{name}_frame", image) is None  # the EarthRover's black one
            if image is None or is_made_up or self._is_repeated(name, image):
                continue
            if own := next((stamp for stamp in stamps if stamp.frame is image), None):
                camera, pixels, captured_s = own.camera, image, own.captured_s
            else:  # the robot made it, perhaps from its camera's frame, and may use its memory again
                camera, pixels = named, np.array(image)
                captured_s = min([read_s, *(stamp.captured_s for stamp in stamps if stamp.camera is named)])
            self._given[name] = image, pixels
            frames[name] = _converted(pixels, camera), captured_s
        return frames

    def _is_repeated(self, name: str, image: NDArray[Any]) -> bool:
        last, pixels = self._given.get(name, (None, image))
        return image is last and not self._stands_still and (image is pixels or np.array_equal(image, pixels))


def _cameras_of(owner: Any) -> dict[str, Any]:
    cameras = getattr(owner, "cameras", None)
    return cameras if isinstance(cameras, dict) else {}


def _camera_named(name: str, parts: Sequence[Any]) -> Any:
    """A robot that is read from afar has only its cameras' configs."""
    owners = [*parts, *(getattr(part, "config", None) for part in parts)]
    return next((_cameras_of(owner)[name] for owner in owners if name in _cameras_of(owner)), None)


def _converted(pixels: NDArray[Any], camera: Any) -> NDArray[Any]:
    if pixels.shape[2:] in ((), (1,)):
        return sensed_millimetres(pixels)
    return pixels[..., ::-1] if _is_bgr(camera) else pixels


def warn_of_depth_unit(camera: Any) -> None:
    """LeRobot takes a RealSense's counts for millimetres, whatever they are. So do its datasets and policies."""
    if getattr(camera, "use_depth", False) and (profile := getattr(camera, "rs_profile", None)):
        count_mm = profile.get_device().first_depth_sensor().get_depth_scale() * 1000
        if not math.isclose(count_mm, 1, rel_tol=0.01):
            log.warning("%s counts depth in %.3g mm: as in LeRobot, its counts pass for millimetres", camera, count_mm)


def _is_bgr(camera: Any) -> bool:
    return any(getattr(owner, "color_mode", None) == "bgr" for owner in (camera, getattr(camera, "config", None)))


def make_safe_to_close(camera: Any) -> None:
    """On a silent feed, LeRobot's ZMQ camera closes a socket that its thread still reads, and libzmq may abort."""
    if type(camera).__name__ == "ZMQCamera":
        for name in ("_stop_read_thread", "_cleanup"):  # a disconnect begins with the one, a failed connect the other
            setattr(camera, name, partial(_after_its_reader, camera, getattr(camera, name)))


def _after_its_reader(camera: Any, close: Callable[[], None]) -> None:
    if camera.thread:
        camera.stop_event.set()
        camera.thread.join(camera.timeout_ms / 1e3 + _READER_MARGIN_S)
    close()
