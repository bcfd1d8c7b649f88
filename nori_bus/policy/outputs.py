"""What comes out of a model, checked before any robot sees it."""

from typing import Any

import numpy as np

from nori_bus.errors import BusError, Code, printable
from nori_bus.wire.arrays import Floats, as_floats
from nori_bus.wire.meta import Meta

_OUT_OF_MEMORY_SIGNS = ("outofmemory", "out of memory", "can't allocate memory", "failed to allocate memory")


def checked_actions(meta: Meta, output: object) -> Floats:
    actions = _floats(output, "the chunk")
    if actions.ndim != 2 or actions.shape[1] != meta.dof or not 1 <= len(actions) <= meta.horizon:
        raise BusError(
            "bad_output", f"the model gave shape {actions.shape}, not 1 to {meta.horizon} rows of {meta.dof}"
        )
    if not np.isfinite(actions).all():
        row, column = np.argwhere(~np.isfinite(actions))[0]
        joint = meta.joints[column] if meta.joints else f"column {column}"
        raise BusError("bad_output", f"the model gave {actions[row, column]} in row {row}, {joint}")
    return actions


def checked_model_rows(output: object, actions: Floats) -> Floats:
    rows = _floats(output, "model_rows")
    if rows.ndim != 2 or len(rows) != len(actions):
        raise BusError("bad_output", f"model_rows has shape {rows.shape} beside {len(actions)} action rows")
    return rows


def named_error(error: BaseException, code: Code) -> BusError:
    """An adapter's exception as a BusError. Libraries' own memory errors are known by name, not imported.

    It is always a new one: the traceback would keep the model's tensors alive, just when memory may be short.
    """
    if isinstance(error, BusError):
        return BusError(error.code, error.message)  # type: ignore[arg-type]
    text = f"{type(error).__name__}: {printable(str(error), 1000)}".removesuffix(": ")
    out_of_memory = isinstance(error, MemoryError) or any(sign in text.lower() for sign in _OUT_OF_MEMORY_SIGNS)
    return BusError("out_of_memory" if out_of_memory else code, text)


def _floats(output: Any, what: str) -> Floats:
    if hasattr(output, "detach"):  # a torch tensor, perhaps bf16 or on a GPU, which numpy cannot read
        output = output.detach().float().cpu().numpy()
    elif isinstance(output, np.ndarray) and output.dtype == np.float32:
        return output.copy()
    elif getattr(getattr(output, "dtype", None), "name", "") == "bfloat16":  # JAX's
        output = output.astype(np.float32)
    return as_floats(output, what, "bad_output")
