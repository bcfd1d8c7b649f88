"""Turn on what the operator asked for, as far as it gives the plain path's actions. What does not is turned off."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from nori_adapters._common.probes import Judge, Probes, Rows, beyond_rounding, first_fault, rms_difference
from nori_adapters._speed.proving import each_alone, prove_batches, prove_graphs, wanted_max_batch, wants_graphs
from nori_adapters._speed.recorded import Recorded
from nori_adapters.lerobot.engine import Engine
from nori_adapters.lerobot.families import form_class
from nori_adapters.lerobot.lean import has_lean_form, make_lean
from nori_adapters.lerobot.speed.rewriting import Rewrite
from nori_bus import Meta, Observation

log = logging.getLogger(__name__)

# The largest difference in any action, in the actions' own units.
_UNASKED_TOLERANCE = 5e-6  # half of the 1e-5 that a node promises by default, as real frames are not the probes
_TOLERANCE = 1e-4
# The root mean square difference in the model's own space, where the training data's spread is about 1.
_ROUNDING_TOLERANCE = 0.1


class Tuner:
    def __init__(self, engine: Engine, meta: Meta, framed: Callable[[Observation], Observation]) -> None:
        """`framed` is what the adapter does to an observation before the engine sees it."""
        self._engine, self._framed = engine, framed
        self._type = engine.policy.config.type
        self._on_cpu = engine.device.type == "cpu"
        self._run = run = partial(_run, engine, framed)
        self._probes = Probes(meta, lambda probe: run([probe])[0], engine.supports_rtc)

    def tune(self, dtype: str, fast: bool | None, graphs: bool | None, max_batch: int | None) -> int:
        """Returns the largest batch that may be served."""
        engine, config = self._engine, self._engine.policy.config
        recording = wants_graphs(engine.device, fast, graphs)
        if recording and hasattr(config, "enable_inference_cuda_graph"):  # MolmoAct2's own, of unguided calls only
            config.enable_inference_cuda_graph = False
            engine.policy.eval()
        self._speed_up(dtype, fast, recording)
        if recording:
            self._record_graphs(asked=bool(graphs))
        most = self._max_batch(max_batch)
        if engine.form:
            engine.form.freeze()
        return most

    def _speed_up(self, dtype: str, fast: bool | None, recording: bool) -> None:
        family = self._engine.family
        if fast and dtype != "int8" and has_lean_form(family, self._engine.device, recording):
            probes = [*self._probes.first, *self._probes.others]
            if not (fault := make_lean(self._engine, partial(each_alone, self._run, probes), dtype)):
                return
            log.warning("falling back from fast=true to LeRobot's own layers: %s", fault)
            fast = None
        if dtype == "int8" or (dtype == "bfloat16" and not family.casts_itself):
            self._reduce_precision(dtype)
        elif family.has_fast_path and (fast or (fast is None and self._on_cpu)):
            self._take_fast_path(asked=bool(fast))
        elif fast and not recording:
            log.warning("fast=true changes nothing for a %s policy", self._type)

    def _record_graphs(self, asked: bool) -> None:
        engine, before = self._engine, self._engine.form
        if not (name := engine.family.graph_form):
            log.log(logging.WARNING if asked else logging.INFO, "a %s policy has no recorded graphs", self._type)
            return

        def switch_on() -> Recorded:
            engine.use(before or form_class(name)(engine.policy), graphs=True)
            assert engine.sampler
            return engine.sampler.recorded

        if prove_graphs(self._run, self._probes, switch_on, partial(beyond_rounding, engine.runtime["dtype"])):
            engine.runtime["graphs"] = engine.device.type
        else:
            engine.form = before

    def _max_batch(self, asked: int | None) -> int:
        engine, dtype = self._engine, self._engine.runtime["dtype"]
        if (wanted := wanted_max_batch(engine.device, asked)) == 1:
            return 1
        judge = partial(_beyond, _TOLERANCE) if dtype == "float32" else partial(beyond_rounding, dtype)
        fault: str | None
        if not engine.can_batch:
            fault = "this policy's noise cannot be set for each request"
        elif dtype == "int8":
            fault = "in int8, a batch rounds differently from a lone call"
        elif engine.sampler:
            groups = self._batches([*self._probes.others, *self._probes.first])
            return prove_batches(self._run, groups, wanted, engine.sampler.recorded, judge)
        else:
            (group,) = self._batches(self._probes.unguided)
            fault = first_fault(each_alone(self._run, group), lambda: self._run(group), judge)
        if fault:
            log.log(logging.WARNING if asked else logging.INFO, "calls will run one at a time: %s", fault)
        return 1 if fault else wanted

    def _batches(self, probes: Sequence[Observation]) -> list[list[Observation]]:
        groups: dict[object, list[Observation]] = {}
        for probe in probes:
            probe = probe if self._engine.masks_padding else replace(probe, instruction=probes[0].instruction)
            groups.setdefault(self._engine.shape(self._engine.prepare(self._framed(probe))), []).append(probe)
        return list(groups.values())

    def _take_fast_path(self, asked: bool) -> None:
        judge = partial(_beyond, _TOLERANCE if asked else _UNASKED_TOLERANCE)
        fault = self._try(lambda rewrite: rewrite.make_fast(winograd=self._on_cpu), judge, self._probes.unguided)
        if not fault:
            self._engine.runtime["fast"] = "true"
        elif asked:
            log.warning("falling back from fast=true to the plain path: %s", fault)
        else:
            log.info("optimised layers are off: %s; --set fast=true raises the limit to %g", fault, _TOLERANCE)

    def _reduce_precision(self, dtype: str) -> None:
        engine, autocast = self._engine, self._engine.autocast

        def change(rewrite: Rewrite) -> None:
            if engine.family.has_fast_path:
                rewrite.make_fast(winograd=False)
            if dtype == "int8":
                rewrite.quantise()
            else:
                engine.autocast = torch.bfloat16

        if fault := self._try(change, _too_coarse, self._probes.unguided[:1]):
            engine.autocast = autocast
            log.warning("falling back from dtype=%s to %s: %s", dtype, engine.runtime["dtype"], fault)
        else:
            engine.runtime["dtype"] = "int8" if dtype == "int8" else "bfloat16 (autocast)"

    def _try(self, change: Callable[[Rewrite], None], judge: Judge, probes: Sequence[Observation]) -> str | None:
        plain, rewrite = each_alone(self._run, probes), Rewrite(self._engine.policy)

        def changed() -> list[Rows]:
            change(rewrite)
            return each_alone(self._run, probes)

        if fault := first_fault(plain, changed, judge):
            rewrite.undo()
        return fault


def _run(
    engine: Engine, framed: Callable[[Observation], Observation], observations: Sequence[Observation]
) -> list[Rows]:
    return engine.run([engine.prepare(framed(observation)) for observation in observations])


def _beyond(tolerance: float, plain: Rows, other: Rows) -> str | None:
    error = np.abs(other.actions - plain.actions).max()
    return None if error <= tolerance else f"its actions differ by {error:.1e}, which is over {tolerance:g}"


def _too_coarse(plain: Rows, other: Rows) -> str | None:
    error = rms_difference(plain, other)
    if not error <= _ROUNDING_TOLERANCE:
        return f"its normalised actions differ by {error:.2g} (RMS), which is over {_ROUNDING_TOLERANCE:g}"
    log.info("reduced precision changes a test frame's normalised actions by %.2g (RMS)", error)
    return None
