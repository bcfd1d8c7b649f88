"""An adapter's warm-up: graphs are recorded on some calls, and must give the plain path's actions on others."""

import logging
from collections.abc import Callable, Sequence

import torch

from nori_adapters._common.probes import Judge, Probes, Rows, first_fault
from nori_adapters._speed.recorded import Recorded
from nori_adapters._speed.steps import CannotRecord
from nori_bus import Observation

log = logging.getLogger(__name__)

Run = Callable[[Sequence[Observation]], list[Rows]]  # as one batch

_GPU_MAX_BATCH = 8  # a CPU gains little from a batch, while each caller waits for all of it


def wants_graphs(device: torch.device, fast: bool | None, graphs: bool | None) -> bool:
    return device.type == "cuda" and fast is not False if graphs is None else graphs


def wanted_max_batch(device: torch.device, asked: int | None) -> int:
    return asked or (1 if device.type == "cpu" else _GPU_MAX_BATCH)


def each_alone(run: Run, observations: Sequence[Observation]) -> list[Rows]:
    return [run([observation])[0] for observation in observations]


def prove_graphs(run: Run, probes: Probes, switch_on: Callable[[], Recorded], judge: Judge) -> bool:
    """`run` is the plain path until `switch_on`. After a False, the caller must switch back."""
    plain: list[Rows] = []

    def replayed() -> list[Rows]:
        plain.extend(each_alone(run, probes.others))
        recorded = switch_on()
        for probe in probes.first:
            run([probe])
            if not recorded.record():
                raise CannotRecord("a call of the warm-up got no graph")
        return each_alone(run, probes.others)

    fault = first_fault(plain, replayed, judge)
    if fault:
        log.warning("falling back from recorded graphs to the plain path: %s", fault)
    return not fault


def prove_batches(run: Run, groups: Sequence[list[Observation]], most: int, recorded: Recorded, judge: Judge) -> int:
    """Record and prove each group at 2, 4, 8 and so on calls. Returns the largest batch that may be served."""
    alone = [each_alone(run, group) for group in groups]
    size = 1
    while size < most:
        for group, plain in zip(groups, alone, strict=True):
            if fault := _batch_fault(run, group, plain, 2 * size, recorded, judge):
                log.warning("calls will run %s at a time: %s", "one" if size == 1 else f"at most {size}", fault)
                return size
        size *= 2
    return most


def _batch_fault(
    run: Run, group: list[Observation], alone: list[Rows], size: int, recorded: Recorded, judge: Judge
) -> str | None:
    def replayed() -> list[Rows]:
        run((group[::-1] * size)[:size])  # so each call has another place in the batch than it is proved in
        recorded.record()
        return run((group * size)[:size])

    return first_fault(alone * size, replayed, judge)
