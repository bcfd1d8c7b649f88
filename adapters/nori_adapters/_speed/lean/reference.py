"""What a model gives in float32, whatever types it holds and asks for, with no float32 copy of the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_NARROW = (torch.bfloat16, torch.float16)
_LOOKUPS = (torch.ops.aten.embedding.default, torch.ops.aten.index.Tensor)  # a few rows of a table that may be 1 GB


class _Widening(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Widens each weight for the one operator that reads it. No narrow tensor is made, so none is changed in place."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in _LOOKUPS:
            return _widen(op(*args, **kwargs or {}))
        return op(*tree_map(_widen, args), **tree_map(_widen, kwargs or {}))


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in _NARROW else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _NARROW else value


@contextmanager
def in_float32() -> Iterator[None]:
    with without_cast_weights(), _Widening():  # type: ignore[no-untyped-call]
        yield


@contextmanager
def without_cast_weights() -> Iterator[None]:
    """Autocast would keep a copy of every weight until it ends."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)
