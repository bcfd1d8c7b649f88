"""torch.compile on one layer at a time, so that all layers of one design share their code, and compiling is short."""

import logging
import os
import shutil
from pathlib import Path

import torch
from torch import Tensor

from nori_adapters._speed.lean.arithmetic import Context, Design, Products, run_layer

log = logging.getLogger(__name__)

_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_MAX_VERSIONS = 128  # of `run_layer` in one process; a policy needs up to 12
# By device: the variable that names a compiler, and the ones that torch or Triton looks for without it.
_COMPILERS = {"cuda": ("CC", ("gcc", "clang")), "cpu": ("CXX", ("g++", "clang++"))}


class Compiler:
    def __init__(self) -> None:
        self.enabled = "1" not in map(os.environ.get, ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"))
        self._frozen = False
        if self.enabled:
            _keep_cache_across_reboots()
            self._compiling = torch.compile(run_layer, dynamic=False, fullgraph=True)
            self._not_compiling = torch._dynamo.run(run_layer)

    def missing_tool(self, device: torch.device) -> str | None:
        if not self.enabled or device.type not in _COMPILERS:
            return None
        variable, usual = _COMPILERS[device.type]
        wanted = (os.environ[variable],) if os.environ.get(variable) else usual
        if any(map(shutil.which, wanted)):
            return None
        return f"there is no C compiler ({' or '.join(wanted)}); install {usual[0]}, or name one in {variable}"

    def freeze(self) -> None:
        """From here on, a shape that no compiled code fits runs uncompiled, so that no call waits for the compiler."""
        self._frozen = True

    def run(
        self, design: Design, products: Products, x: Tensor, context: Context, with_memory: bool, tokens_vary: bool
    ) -> list[Tensor]:
        if not self.enabled:
            return run_layer(design, products, x, context, with_memory)
        # The batch's size and the prompt's length are left open, so that another instruction needs no other code.
        own = (0, 1) if tokens_vary else (0,)
        open_axes = {"cos": own, "sin": own, "bias": (*own, 2), "keys": (0, 1), "values": (0, 1), "modulation": (0,)}
        given = {name: part for name, part in context._asdict().items() if part is not None}
        context = Context(**{name: _with_open_axes(part, open_axes[name]) for name, part in given.items()})
        arguments = (design, products, _with_open_axes(x, own), context, with_memory)
        if self._frozen:
            return list(self._not_compiling(*arguments))
        with torch._dynamo.config.patch(recompile_limit=_MAX_VERSIONS):
            return self._compiling(*arguments)


def _with_open_axes(tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Also with the usual strides, even on axes of size 1: other strides would be compiled for again."""
    tensor = tensor.contiguous().view(-1).view(tensor.shape).detach()
    for axis in axes:
        if tensor.shape[axis] > 1:
            torch._dynamo.maybe_mark_dynamic(tensor, axis)
    return tensor


def _keep_cache_across_reboots() -> None:
    """torch's own choice is under /tmp. It writes that to the variable as it is imported, as though it were asked."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    if os.environ.get(_CACHE_VARIABLE, default_cache_dir()) != default_cache_dir():
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nori-bus" / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:
        log.warning("compiled layers are kept in %s (%s); set %s", default_cache_dir(), error, _CACHE_VARIABLE)
    else:
        os.environ[_CACHE_VARIABLE] = str(folder)
