"""Making a graph of one call, proving it on other inputs, and keeping all of a model's graphs within their memory."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nori_adapters._common.runtime import seeded
from nori_adapters._speed.capture import Capturer
from nori_adapters._speed.recorder import Interruptible
from nori_adapters._speed.steps import CannotRecord, GiveWay
from nori_adapters._speed.tape import FromWeights, Tape, Tensors

_TOLERANCE = 1e-5  # of the result's largest value. The kernels are the same, so the difference should be 0.
_MAX_SHARE = 1 / 3  # of a GPU's memory
_MIN_FREE_SHARE = 1 / 10  # for calls that have no graph
MAX_HOST_BYTES = 4 << 30


@dataclass(frozen=True)
class Example:
    """A plain call, and what came of it."""

    function: Callable[[Tensors], Tensor]
    inputs: Tensors
    seed: int
    result: Tensor


class Graph:
    def __init__(self, tape: Tape, example: Tensors, capturer: Capturer | None) -> None:
        self.tape = tape
        self.inputs = {name: tensor.clone() for name, tensor in example.items()}
        self._replay = capturer and capturer.capture(tape, self.inputs)

    def run(self, inputs: Tensors, give_way: GiveWay = lambda: None) -> Tensor:
        for name, tensor in self.inputs.items():
            tensor.copy_(inputs[name])
        return (self._replay() if self._replay else self.tape.run(self.inputs, give_way)).clone()


class GraphMaker:
    def __init__(self, device: torch.device) -> None:
        self.can_go_on = True
        self._device = device
        self._capturer: Capturer | None = None
        self._from_weights: FromWeights = {}
        self._bytes_by_address: dict[int, int] = {}

    def make(self, example: Example, give_way: GiveWay) -> Graph:
        from_weights = dict(self._from_weights)  # a graph that fails leaves nothing behind
        tape = Tape(example.function, example.inputs, from_weights, give_way)
        other, other_seed = _varied(example.inputs), example.seed ^ 1
        with seeded(other_seed), Interruptible(give_way):
            other_result = example.function({name: tensor.clone() for name, tensor in other.items()})

        give_way()
        self.can_go_on = False  # after a failed capture, CUDA is best left alone
        if self._device.type == "cuda":
            self._capturer = self._capturer or Capturer()
        graph = Graph(tape, example.inputs, self._capturer)
        held = {tensor.data_ptr(): tensor.nbytes for tensor in graph.inputs.values()}
        held |= self._bytes_by_address | tape.bytes_by_address
        self._check_room(sum(held.values()))
        self.can_go_on = True

        for inputs, seed, plain in ((other, other_seed, other_result), (example.inputs, example.seed, example.result)):
            with seeded(seed):
                _check_equal(graph.run(inputs, give_way), plain)
        self._from_weights, self._bytes_by_address = from_weights, held
        return graph

    def _check_room(self, held_bytes: int) -> None:
        most_bytes: float = MAX_HOST_BYTES
        if self._capturer:
            free_bytes, total_bytes = torch.cuda.mem_get_info()
            held_bytes += self._capturer.pool_bytes
            most_bytes = min(total_bytes * _MAX_SHARE, held_bytes + free_bytes - total_bytes * _MIN_FREE_SHARE)
        if held_bytes > most_bytes:
            self._capturer = None  # with its pool, unless a graph that serves uses it
            raise CannotRecord(f"graphs would hold {held_bytes / 1e6:.0f} MB, and may have {most_bytes / 1e6:.0f}")


def _varied(inputs: Tensors) -> Tensors:
    """Other values of the same range. Whole numbers stay, since they may be indices."""
    generator = torch.Generator().manual_seed(0)

    def vary(tensor: Tensor) -> Tensor:
        noise = torch.rand(tensor.shape, generator=generator).to(tensor.device)
        if tensor.dtype == torch.uint8:
            return (noise * 255).byte()
        return (0.75 * tensor + 0.25 * noise).to(tensor.dtype) if tensor.is_floating_point() else tensor

    return {name: vary(tensor) for name, tensor in inputs.items()}


def _check_equal(replayed: Tensor, plain: Tensor) -> None:
    if replayed.shape != plain.shape:
        raise CannotRecord(f"a replay has shape {list(replayed.shape)}, and a plain call {list(plain.shape)}")
    error = (replayed.float() - plain.float()).abs().max().item()
    if not error <= _TOLERANCE * plain.float().abs().max().item():
        raise CannotRecord(f"a replay differs from a plain call by {error:.1e}")
