"""Lean layers serve only after a trial against LeRobot in float32. Until they pass it, the policy is not changed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from nori_adapters._common.probes import Rows
from nori_adapters._speed.lean.layers import Layers
from nori_adapters._speed.lean.reference import in_float32, without_cast_weights
from nori_adapters._speed.lean.weights import NotCovered
from nori_adapters.lerobot.engine import Engine
from nori_adapters.lerobot.families import Family, form_class
from nori_adapters.lerobot.lean.form import Change, LeanForm
from nori_bus import printable

log = logging.getLogger(__name__)

RunProbes = Callable[[], list[Rows]]

# Differences are root mean squares in the model's own space, where the training data's spread is about 1.
_FLOAT32_TOLERANCE = 1e-4
_BFLOAT16_RATIO = 1.5  # to the difference of LeRobot's own bfloat16


def has_lean_form(family: Family, device: torch.device, recording: bool) -> bool:
    return family.lean_form is not None and (family.lean_pays_on_cpu or device.type != "cpu" or recording)


def make_lean(engine: Engine, run_probes: RunProbes, dtype: str) -> str | None:
    """Give the engine a lean form, or leave it as it was and return the reason."""
    try:
        form = _build(engine, dtype)
        fault = form.layers.compiler.missing_tool(engine.device) or _judge(engine, form, run_probes)
    except NotCovered as what:
        return f"the lean layers do not cover {printable(str(what))}"
    except Exception as error:  # as when the compiler does not know this GPU
        return f"it failed with {type(error).__name__}: {printable(str(error), 300)}"
    if not fault:
        form.layers.settle()
        engine.form = form
        engine.runtime["dtype"] = str(form.layers.dtype).removeprefix("torch.")
        engine.runtime["fast"] = "true"
        engine.runtime["layers"] = "compiled" if form.layers.compiler.enabled else "lean"
    return fault


def _build(engine: Engine, dtype: str) -> LeanForm:
    policy = engine.policy
    if any(type(layer).__module__.startswith("peft.") for layer in policy.modules()):
        raise NotCovered("PEFT layers; merge the adapter into its base model")
    assert engine.family.lean_form
    lean: type[LeanForm] = form_class(engine.family.lean_form)
    narrow = dtype == "bfloat16"
    if dtype == "auto":
        quick = engine.device.type == "cuda" and torch.cuda.get_device_capability(engine.device) >= (8, 0)
        narrow = quick or lean.loaded_in_bfloat16(policy)
    return lean(policy, Layers(torch.bfloat16 if narrow else torch.float32))


def _judge(engine: Engine, form: LeanForm, run_probes: RunProbes) -> str | None:
    with _changed(*form.changes_for_float32()), in_float32():
        exact = run_probes()
    allowed, basis = _FLOAT32_TOLERANCE, ""
    if form.layers.dtype == torch.bfloat16:
        changes = [(engine, "autocast", torch.bfloat16), *form.changes_for_bfloat16()]
        with _changed(*[] if form.loaded_in_bfloat16(engine.policy) else changes), without_cast_weights():
            allowed = _BFLOAT16_RATIO * _difference(run_probes(), exact)
        basis = f", {_BFLOAT16_RATIO:g} times that of LeRobot's own bfloat16"
    if form.layers.compiler.enabled:
        log.info("compiling the policy's layers; a later start takes them from the cache")
    with _changed((engine, "form", form)):
        error = _difference(run_probes(), exact)
    if not error <= allowed:
        return f"its normalised actions differ from float32's by {error:.2g} (RMS), which is over {allowed:.2g}{basis}"
    log.info("the lean layers differ from float32 by %.2g (RMS); the limit is %.2g%s", error, allowed, basis)
    return None


def _difference(chunks: list[Rows], exact: list[Rows]) -> float:
    errors = [chunk.model_rows - wanted.model_rows for chunk, wanted in zip(chunks, exact, strict=True)]
    return float(np.sqrt(np.square(errors).mean()))


@contextmanager
def _changed(*changes: Change) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
