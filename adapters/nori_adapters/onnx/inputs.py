"""A graph's inputs, and an observation's values made to fit them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from nori_adapters.onnx.manifest import Camera, DepthCamera, Manifest, misfit
from nori_bus import BusError, printable
from nori_bus.sdk import Pixels, listing

FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_PIXELS = {**FLOATS, "tensor(uint8)": "uint8"}
_DEPTHS = {**FLOATS, "tensor(uint16)": "uint16"}

Tensors = dict[str, NDArray[Any]]  # one item's inputs or outputs, by name


@dataclass(frozen=True)
class Input:
    """One input of the graph. `shape` leaves out the outer axes, for batch and time, and has 0 for a free size."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    outer_axes: int = 0
    batch_axis: int = 0

    @classmethod
    def of(cls, node: Any, rank: int, dtypes: dict[str, str], has_memory: bool = False) -> "Input":
        """A graph with memory may have a time axis too, and gets one step a call."""
        dtype = cls.dtype_of(node, dtypes)
        shape = tuple(size if isinstance(size, int) else 0 for size in node.shape)
        outer = shape[:-rank]
        if len(shape) < rank or len(outer) > 1 + has_memory or max(outer, default=0) > 1:
            raise misfit(f"input {node.name} has shape {node.shape}, not {rank} axes after an optional batch of 1")
        return cls(node.name, dtype, shape[-rank:], len(outer), outer.index(0) if 0 in outer else 0)

    @staticmethod
    def dtype_of(node: Any, dtypes: dict[str, str]) -> str:
        if node.type not in dtypes:
            raise misfit(f"input {node.name} is a {node.type}, not one of {listing(dtypes.values())}")
        return dtypes[node.type]

    def fit(self, value: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(value[(None,) * self.outer_axes], self.dtype)


class StateInputs:
    """The inputs that share out the state vector."""

    def __init__(self, manifest: Manifest, nodes: Mapping[str, Any], has_memory: bool) -> None:
        self.names = manifest.all_state_names
        self.columns: dict[Input, list[int]] = {}
        self.width = 0
        for name in manifest.state_inputs:
            one = Input.of(nodes[name], 1, FLOATS, has_memory)
            self.columns[one] = self._columns(one, manifest)
            self.width = max(self.width, max(self.columns[one]) + 1)

    def _columns(self, one: Input, manifest: Manifest) -> list[int]:
        (width,) = one.shape
        if isinstance(manifest.state, dict):
            names = manifest.state[one.name]
            if width not in (0, len(names)):
                raise misfit(f"input {one.name} takes {width} values, and {len(names)} are named: {listing(names)}")
            return [self.names.index(name) for name in names]
        if not width and len(manifest.state_inputs) > 1:
            raise misfit(f'input {one.name} has no fixed width: name its values, as "state": {{"{one.name}": [...]}}')
        if not (width := width or len(self.names or manifest.joints)):
            raise misfit(f"input {one.name} has no fixed width: list state_names in the manifest")
        return list(range(self.width, self.width + width))


class CameraInput:
    def __init__(self, name: str, camera: Camera, node: Any, has_memory: bool) -> None:
        self._name, self._camera = name, camera
        self.input = Input.of(node, 3, _PIXELS, has_memory)
        shape = self.input.shape
        height, width, channels = shape if camera.layout == "hwc" else (*shape[1:], shape[0])
        about = f"camera {name}: input {node.name}"
        self.size = _size(f"{about} has shape {node.shape}", height, width, camera.resize)
        if channels not in (0, 3):
            raise misfit(f"{about} has shape {node.shape}, which is not RGB in layout {camera.layout}")
        if self.input.dtype == "uint8" and (camera.range or camera.mean or camera.std):
            raise misfit(f"{about} is uint8, so range, mean and std do not apply")
        if self.input.dtype != "uint8" and not camera.range:
            raise misfit(f'{about} is {self.input.dtype}: give its pixels\' range, such as "range": [0, 1]')

    def convert(self, pixels: Pixels) -> NDArray[Any]:
        camera = self._camera
        values = _sized(f"camera {self._name}", pixels, self.size, camera.resize and PIL.Image.Resampling.BILINEAR)
        if camera.range:
            black, white = camera.range
            values = values.astype(np.float32) / 255 * (white - black) + black
        if camera.mean:
            values -= np.array(camera.mean, np.float32)
        if camera.std:
            values /= np.array(camera.std, np.float32)
        return values if camera.layout == "hwc" else values.transpose(2, 0, 1)


class DepthInput:
    def __init__(self, name: str, camera: DepthCamera, node: Any, has_memory: bool) -> None:
        self._about, self._camera = f"the depth of camera {name}", camera
        self.input = Input.of(node, len(camera.layout), _DEPTHS, has_memory)
        sizes = dict(zip(camera.layout, self.input.shape, strict=True))
        about = f"{self._about}: input {node.name}"
        self.size = _size(f"{about} has shape {node.shape}", sizes["h"], sizes["w"], camera.resize)
        if sizes.get("c", 1) > 1:
            raise misfit(f"{about} has shape {node.shape}, which is not one channel in layout {camera.layout}")
        if self.input.dtype == "uint16" and camera.unit != "mm":
            raise misfit(f"{about} is uint16, so its unit must be mm")

    def convert(self, millimetres: NDArray[np.uint16]) -> NDArray[Any]:
        """A resize picks pixels: a mean of two distances, or of one and no reading, is a surface that is not there."""
        camera = self._camera
        values = _sized(self._about, millimetres, self.size, camera.resize and PIL.Image.Resampling.NEAREST)
        values = values / 1000 if camera.unit == "m" else values
        return np.expand_dims(values, camera.layout.index("c")) if "c" in camera.layout else values


def _size(about: str, height: int, width: int, resize: tuple[int, int] | None) -> tuple[int, int] | None:
    """None if the graph takes any."""
    if resize and resize != (height or resize[0], width or resize[1]):
        raise misfit(f"{about}, and resize is {list(resize)}")
    return resize or ((height, width) if height and width else None)


def _sized(
    about: str, frame: NDArray[Any], size: tuple[int, int] | None, resampling: PIL.Image.Resampling | None
) -> NDArray[Any]:
    if size is None or size == frame.shape[:2]:
        return frame
    height, width = size
    if resampling is not None:
        return np.asarray(PIL.Image.fromarray(frame).resize((width, height), resampling))
    raise BusError(
        "bad_input",
        f"{printable(about)} is {frame.shape[1]}x{frame.shape[0]}, and the model takes "
        f'{width}x{height}: send that size, or add "resize": [{height}, {width}] to the manifest',
    )


def noise_input(node: Any) -> Input:
    free_batch = len(node.shape) > 1 and not isinstance(node.shape[0], int)
    noise = Input.of(node, max(1, len(node.shape) - free_batch), FLOATS)
    if not all(noise.shape):
        raise misfit(f"input {node.name} has shape {node.shape}; only the batch axis of noise may be free")
    return noise
