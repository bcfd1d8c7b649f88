"""Watch one real call, below autocast, and write down each operator.

Where Python reads a tensor, what follows holds only for the value that it saw. That read becomes a check, and what
came of it a literal. No other step waits for the device or copies from the host, so CUDA can capture the rest.
"""

import inspect
import os
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from nori_adapters._common.runtime import generator_lock
from nori_adapters._speed.steps import CannotRecord, GiveWay, Slot, Step, Values, leaves, swapped

aten = torch.ops.aten
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
_FILLS = {aten.masked_fill.Tensor, aten.masked_fill_.Tensor, aten.index_fill.int_Tensor, aten.index_fill_.int_Tensor}
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# These read a tensor's memory without an operator.
_EXPORTS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "__repr__", "__format__", "__reduce_ex__"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "tensor_split"}
_MAX_SHARED_LITERAL = 4096  # values
_NOT_THE_MODEL = (f"{Path(torch.__file__).parent}{os.sep}", __file__)


class Steered(Exception):
    """These inputs would have sent the model's Python another way."""


@dataclass(repr=False)
class Check:
    seen: Tensor
    where: str

    def __call__(self, tensor: Tensor) -> None:
        if not torch.equal(tensor, self.seen):
            raise Steered

    def __repr__(self) -> str:
        return "check"  # so that two of one tensor are repeats


class Recorder(TorchDispatchMode):
    def __init__(self, give_way: GiveWay) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        self.given: Values = {}  # what no step makes: inputs, weights and literals
        self._give_way = give_way
        self._slots: Any = WeakIdKeyDictionary()
        self._storages: dict[StorageWeakRef, int] = {}
        self._given_storages: set[int] = set()
        self._literals: dict[Hashable, Tensor] = {}

    def watch(self, call: Callable[[], Any]) -> Slot:
        with _Exports(self), self:
            result = call()
        if not isinstance(result, Tensor):
            raise CannotRecord(f"it returns a {type(result).__name__}, not one tensor")
        return self.slot(result)

    def slot(self, tensor: Tensor) -> Slot:
        slot: Slot | None = self._slots.get(tensor)
        if slot is None:
            known = len(self._storages)
            slot = self._new_slot(tensor)
            if slot.storage < known and slot.storage not in self._given_storages:
                raise CannotRecord(f"it views a tensor in a way that torch does not report, at {_where()}")
            self.given[slot] = tensor
            self._given_storages.add(slot.storage)
        return slot

    def check(self, tree: Any) -> None:
        for tensor in leaves(tree):
            if isinstance(tensor, Tensor):
                slot = self.slot(tensor)
                self.steps.append(Step(Check(tensor.clone(), _where()), [slot], {}, [slot]))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._give_way()
        kwargs = kwargs or {}
        if op is aten.lift_fresh.default:  # `torch.tensor(...)`
            return self._literal(args[0])
        if op is aten._to_copy.default and (to := kwargs.get("device")) and to.type != args[0].device.type:
            return self._moved(args[0], kwargs)
        if op in _INDEXING:
            args = (args[0], [positions for index in args[1] for positions in self._positions(index)], *args[2:])
        if op in _INDEXING or op is aten.copy_.default:
            args = self._all_on(args[0].device, args)
        elif op is aten.where.self:  # it would upload a number by itself
            args = self._all_on(min(args, key=lambda tensor: tensor.is_cpu).device, args)
        elif op in _FILLS:  # and these would fetch theirs
            args = (*args[:-1], self._all_on(torch.device("cpu"), args[-1]))
        elif _WAITS.intersection(op.tags):
            return self._read_by(op, args, kwargs)
        return self._record(op, args, kwargs)

    def _record(self, op: Any, args: Any, kwargs: Any) -> Any:
        reads: list[Slot] = []

        def read(tensor: Tensor) -> Slot:
            reads.append(self.slot(tensor))
            return reads[-1]

        slot_args, slot_kwargs = swapped((args, kwargs), Tensor, read)
        names, written, may_draw = _signature(op)
        named = dict(zip(names, slot_args, strict=False)) | slot_kwargs
        is_random = may_draw and ("dropout_p" not in names or bool(named.get("dropout_p")))  # attention is tagged so
        if named.get("generator") is not None:
            raise CannotRecord(f"it draws from a generator of its own, at {_where()}; pass that noise in as a tensor")
        with generator_lock if is_random else nullcontext():  # not in the middle of another model's seeded call
            output = op(*args, **kwargs)
        results = [self._new_slot(leaf) if isinstance(leaf, Tensor) else None for leaf in leaves(output)]
        changes = frozenset(slot.storage for name in written for slot in leaves(named.get(name)) if slot)
        self.steps.append(Step(op, slot_args, slot_kwargs, reads, results, changes, is_random))
        return output

    def _new_slot(self, tensor: Tensor) -> Slot:
        memory = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
        storage = self._storages.setdefault(memory, len(self._storages))
        slot = self._slots[tensor] = Slot(storage, tensor.is_cpu)
        return slot

    def _read_by(self, op: Any, args: Any, kwargs: Any) -> Any:
        self.check((args, kwargs))
        output = op(*args, **kwargs)
        literals = swapped(output, Tensor, self._literal)
        return tuple(literals) if isinstance(output, tuple) else literals

    def _literal(self, tensor: Tensor) -> Any:
        """The model gets a copy, which it may change. Equal literals are one, so that repeated work shows."""
        if tensor.numel() <= _MAX_SHARED_LITERAL:
            key = (tensor.dtype, tensor.device, tensor.shape, tensor.stride(), repr(tensor.tolist()))
            tensor = self._literals.setdefault(key, tensor)
        return self._record(aten.clone.default, (tensor,), {})

    def _all_on(self, device: torch.device, tree: Any) -> Any:
        to = {"device": device}
        return swapped(tree, Tensor, lambda each: each if each.device.type == device.type else self._moved(each, to))

    def _moved(self, tensor: Tensor, to: dict[str, Any]) -> Any:
        if not tensor.is_cpu:
            return self._read_by(aten._to_copy.default, (tensor,), to)
        # Through a copy, so that the upload is done ahead even if the model changes what it uploaded.
        return self._record(aten.clone.default, (self._record(aten._to_copy.default, (tensor,), to),), {})

    def _positions(self, index: Tensor | None) -> list[Tensor | None]:
        """A mask as an index makes CUDA wait, and its positions do not."""
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            return [index]
        return list(self._record(aten.unbind.int, (self._read_by(aten.nonzero.default, (index,), {}), 1), {}))


class _Exports(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in _EXPORTS:
            self._recorder.check(args[0])
        elif name in _FROM_LISTS:
            read = args[1:] if name == "tensor_split" else [each for each in args if isinstance(each, list | tuple)]
            self._recorder.check(read)
        return function(*args, **kwargs)


class Interruptible(TorchDispatchMode):
    """Runs the model as it is, and gives way between two operators."""

    def __init__(self, give_way: GiveWay) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._give_way = give_way

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._give_way()
        return op(*args, **kwargs or {})


@cache
def _signature(op: Any) -> tuple[list[str], list[str], bool]:
    """Its parameters, those that it changes in place, and whether it may draw random numbers."""
    parameters = op._schema.arguments
    written = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
    return [each.name for each in parameters], written, torch.Tag.nondeterministic_seeded in op.tags


def _where() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_MODEL):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "an unknown line"
