"""A recurrent graph's memory: inputs that take what an output gave in the session's last call, and zeros at first."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nori_adapters.onnx.inputs import FLOATS, Input, Tensors
from nori_adapters.onnx.manifest import Manifest, misfit
from nori_bus import BusError, Observation, printable

_DTYPES = {**FLOATS, "tensor(int64)": "int64", "tensor(int32)": "int32", "tensor(bool)": "bool"}
# From an input's name to its output's: h_in to h_out, state_in_0 to state_out_0, and PyTorch's h0 to hn.
_USUAL_NAMES = ((r"(?<![a-z])in(?![a-z])", "out"), (r"^([hc]_?)0$", r"\1n"))
_TENSORS, _CALLS = "onnx_tensors", "onnx_calls"  # in `Observation.memory`


def find_pairs(manifest: Manifest, inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """Each memory input's output: as the manifest says, or else by the usual names."""
    if manifest.memory is not None:
        return manifest.memory
    spare = set(outputs) - set(manifest.outputs)
    named = ((name, re.sub(pattern, ending, name)) for name in inputs for pattern, ending in _USUAL_NAMES)
    pairs = {name: output for name, output in named if output in spare}
    if manifest.noise in pairs:
        raise misfit(
            f"{manifest.noise} and {pairs[manifest.noise]} are a recurrent policy's memory, and noise there gives "
            'random actions: remove "noise", or if it is noise, add "memory": {}'
        )
    return {name: output for name, output in pairs.items() if name not in manifest.inputs}


class Memory:
    def __init__(self, pairs: Mapping[str, str], nodes: Mapping[str, Any]) -> None:
        self.inputs = {output: _memory_input(nodes[name]) for name, output in pairs.items()}  # by their outputs

    def recall(self, observation: Observation) -> Tensors:
        kept: Tensors | None = observation.memory.get(_TENSORS)
        return kept or {one.name: np.zeros(one.shape, one.dtype) for one in self.inputs.values()}

    def keep(self, observation: Observation, outputs: Tensors) -> int:
        """Returns how many earlier calls this one remembered."""
        kept = {one.name: _checked(one, output, outputs[output]) for output, one in self.inputs.items()}
        calls: int = observation.memory.get(_CALLS, 0)
        observation.memory.update({_TENSORS: kept, _CALLS: calls + 1})
        return calls


def _memory_input(node: Any) -> Input:
    """Its batch axis may be anywhere: PyTorch's is the second, after the layers."""
    free = [axis for axis, size in enumerate(node.shape) if not isinstance(size, int)]
    if len(free) > 1:
        raise misfit(f"input {node.name} has shape {node.shape}; only the batch axis of a memory may be free")
    shape = tuple(1 if axis in free else size for axis, size in enumerate(node.shape))
    return Input(node.name, Input.dtype_of(node, _DTYPES), shape, batch_axis=free[0] if free else 0)


def _checked(one: Input, output: str, values: NDArray[Any]) -> NDArray[Any]:
    if values.squeeze().shape != tuple(size for size in one.shape if size != 1):
        problem = f"output {output} has shape {values.shape}, and cannot be the memory {one.name} of shape {one.shape}"
        raise BusError("bad_output", printable(problem))
    if not np.isfinite(values).all():
        raise BusError("bad_output", f"the model's memory {printable(output)} is not finite, and was not kept")
    return values.reshape(one.shape).astype(one.dtype)  # a copy, or it would keep its whole batch alive
