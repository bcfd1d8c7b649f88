"""A graph's inputs, and an observation's values made to fit them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from nori_adapters.onnx.manifest import Camera, Manifest, misfit
from nori_bus import BusError, printable
from nori_bus.sdk import Pixels, listing

FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_PIXELS = {**FLOATS, "tensor(uint8)": "uint8"}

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
        self.size = camera.resize or ((height, width) if height and width else None)

        about = f"camera {name}: input {node.name}"
        if channels not in (0, 3):
            raise misfit(f"{about} has shape {node.shape}, which is not RGB in layout {camera.layout}")
        if camera.resize and camera.resize != (height or camera.resize[0], width or camera.resize[1]):
            raise misfit(f"{about} has shape {node.shape}, and resize is {list(camera.resize)}")
        if self.input.dtype == "uint8" and (camera.range or camera.mean or camera.std):
            raise misfit(f"{about} is uint8, so range, mean and std do not apply")
        if self.input.dtype != "uint8" and not camera.range:
            raise misfit(f'{about} is {self.input.dtype}: give its pixels\' range, such as "range": [0, 1]')

    def convert(self, pixels: Pixels) -> NDArray[Any]:
        camera = self._camera
        values: NDArray[Any] = self._sized(pixels)
        if camera.range:
            black, white = camera.range
            values = values.astype(np.float32) / 255 * (white - black) + black
        if camera.mean:
            values -= np.array(camera.mean, np.float32)
        if camera.std:
            values /= np.array(camera.std, np.float32)
        return values if camera.layout == "hwc" else values.transpose(2, 0, 1)

    def _sized(self, pixels: Pixels) -> Pixels:
        if self.size is None or self.size == pixels.shape[:2]:
            return pixels
        height, width = self.size
        if self._camera.resize:
            return np.asarray(PIL.Image.fromarray(pixels).resize((width, height), PIL.Image.Resampling.BILINEAR))
        raise BusError(
            "bad_input",
            f"camera {printable(self._name)} is {pixels.shape[1]}x{pixels.shape[0]}, and the model takes "
            f'{width}x{height}: send that size, or add "resize": [{height}, {width}] to the manifest',
        )


def noise_input(node: Any) -> Input:
    free_batch = len(node.shape) > 1 and not isinstance(node.shape[0], int)
    noise = Input.of(node, max(1, len(node.shape) - free_batch), FLOATS)
    if not all(noise.shape):
        raise misfit(f"input {node.name} has shape {node.shape}; only the batch axis of noise may be free")
    return noise
