"""A model's lean layers. Each is a single torch operator, so a recording takes it whole and does not look inside."""

from collections.abc import Sequence
from itertools import count
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from nori_adapters._speed.lean.arithmetic import Context, Design, Products, project
from nori_adapters._speed.lean.compiling import Compiler
from nori_adapters._speed.lean.weights import Projection

_numbers = count()
_layers: "WeakValueDictionary[int, Layer]" = WeakValueDictionary()  # an operator takes only numbers and tensors


class Layer:
    def __init__(self, design: Design, projections: list[Projection], compiler: Compiler, tokens_vary: bool) -> None:
        self.design = design
        self._projections, self._compiler, self._tokens_vary = projections, compiler, tokens_vary
        self._number = next(_numbers)
        _layers[self._number] = self

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        results: list[Tensor] = _operator(self._number, x, context, False)
        return results[0]

    def with_memory(self, x: Tensor, context: Context) -> list[Tensor]:
        """The new tokens, then the keys and values."""
        return list(_operator(self._number, x, context, True))

    def only_memory(self, x: Tensor, context: Context) -> list[Tensor]:
        """For a last layer, whose tokens nothing reads."""
        inward = self._projections[0].linear()
        _, own = project(self.design, inward, self.design.attention_norm.apply(x), context)
        return [part.contiguous() for part in own]

    def run(self, x: Tensor, context: Context, with_memory: bool) -> list[Tensor]:
        # Compiled code holds only in the state of torch that it was made in, and a recording has a state of its own.
        as_when_recorded = torch._C._AutoDispatchBelowADInplaceOrView()
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False), as_when_recorded:
            products = Products(*(projection.linear() for projection in self._projections))
            return self._compiler.run(self.design, products, x, context, with_memory, self._tokens_vary)


@torch.library.custom_op("nori_bus::lean_layer", mutates_args=())
def _operator(number: int, x: Tensor, context: Sequence[Tensor | None], with_memory: bool) -> list[Tensor]:
    return _layers[number].run(x, Context(*context), with_memory)


class Layers:
    """Makes one model's layers, all in one type."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.compiler = Compiler()
        self._projections: list[Projection] = []

    def projection(self, *parts: nn.Module) -> Projection:
        self._projections.append(Projection(parts, self.dtype))
        return self._projections[-1]

    def layer(self, design: Design, products: Sequence[Sequence[nn.Module]], *, tokens_vary: bool) -> Layer:
        """`products` holds the parts of each of `Products`, in its order."""
        return Layer(design, [self.projection(*parts) for parts in products], self.compiler, tokens_vary)

    def settle(self) -> None:
        """End the trial. The model's own code may not run after this, as its weights may have changed type."""
        for projection in self._projections:
            projection.settle()
        torch.cuda.empty_cache()
