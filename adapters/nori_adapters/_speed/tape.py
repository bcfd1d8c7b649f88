"""One call of a function as a straight list of operators, for any inputs of the same shapes.

What does not depend on the inputs (masks, schedules, cast weights) is computed once. Repeated work is done once, and
unused work not at all. What is left is the same kernels in the same order, on a CPU too.

Python may read whole numbers, such as where a prompt's image tokens are. Each such read is checked before the rest
runs, since a wrong index is fatal on CUDA. A model whose Python reads what it has computed or drawn is refused.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from nori_adapters._speed.recorder import Check, Recorder, Steered
from nori_adapters._speed.steps import CannotRecord, GiveWay, Program, Slot, Step, Values, reads_of, swapped

Tensors = Mapping[str, Tensor]
# What was made from weights alone, such as their casts, by how it was made. Tapes share it, as it is large.
FromWeights = dict[str, tuple[list[Tensor], Any]]

_NOISE = "its own noise"


class Tape:
    def __init__(
        self,
        function: Callable[[Tensors], Tensor],
        example: Tensors,
        from_weights: FromWeights,
        give_way: GiveWay = lambda: None,
    ) -> None:
        """Make and run it under `no_grad`, with autocast off. One plain call must have filled any lazy caches."""
        recorder = Recorder(give_way)
        copies = {name: tensor.clone() for name, tensor in example.items()}
        self._inputs = {name: recorder.slot(tensor) for name, tensor in copies.items()}
        result = recorder.watch(lambda: function(copies))
        values = {slot: tensor for slot, tensor in recorder.given.items() if slot not in self._inputs.values()}
        foreign = {slot.storage for slot in values}
        if any(step.changes & foreign for step in recorder.steps):
            raise CannotRecord("it changes a tensor that outlives the call")

        steps, self._result = _without_repeats(recorder.steps, result)
        give_way()
        sources = _sources(steps, self._inputs)
        checks = _checks(steps, sources, [name for name, tensor in example.items() if _is_measured(tensor)])
        steps = _needed(steps, [self._result], [*checks, *(step for step in steps if step.is_random)])
        give_way()
        live = _live(steps, {storage for storage, names in sources.items() if names}, checks)
        ahead = [step for step in steps if step not in live]
        steps = [step for step in steps if step in live]
        main = _needed(steps, [self._result], [step for step in steps if step.is_random])
        if not all(tensor.is_cpu for tensor in example.values()) and any(map(_is_on_host, main)):
            raise CannotRecord("at each call it computes or draws a tensor on the CPU")

        used = reads_of(steps) | {self._result}
        Program(_sharing(ahead, values, from_weights), used).run(values, give_way)
        self._constants = {slot: values[slot] for slot in used & values.keys()}
        self._checks, self._main = Program(_needed(steps, [], checks)), Program(main, [self._result])
        self._checks_change_inputs = any(step.changes for step in self._checks.steps)
        self.recorded_steps, self.steps = len(recorder.steps), len(main)
        self.bytes_by_address = {
            tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes()
            for slot, tensor in self._constants.items()
            if slot.storage not in foreign
        }

    def holds_for(self, inputs: Tensors) -> bool:
        try:
            self._checks.run(self._values(inputs, Tensor.clone if self._checks_change_inputs else Tensor.detach))
        except Steered:
            return False
        return True

    def run(self, inputs: Tensors, give_way: GiveWay = lambda: None) -> Tensor:
        """Only for inputs that it `holds_for`. The result may be a view of an input or a constant."""
        return self._main.run(self._values(inputs, Tensor.detach), give_way)[self._result]

    def _values(self, inputs: Tensors, own: Callable[[Tensor], Tensor]) -> Values:
        return self._constants | {slot: own(inputs[name]) for name, slot in self._inputs.items()}


def _is_measured(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.dtype == torch.uint8


def _is_on_host(step: Step) -> bool:
    return any(slot and slot.on_host for slot in step.results[:1])  # attention also returns its seeds there


def _without_repeats(steps: Sequence[Step], result: Slot) -> tuple[list[Step], Slot]:
    """Such as the masks, keys and values that each denoising step makes again."""
    changed = {storage for step in steps for storage in step.changes}
    firsts: dict[str, Step] = {}
    same: dict[Slot | None, Any] = {}
    merged: dict[int, int] = {}
    kept = []
    for step in steps:
        step.args, step.kwargs, step.reads = swapped(
            (step.args, step.kwargs, step.reads), Slot, lambda slot: same.get(slot, slot)
        )
        for slot in filter(None, step.results):  # a view of a repeat is a view of the first
            slot.storage = merged.get(slot.storage, slot.storage)
        varies = step.is_random or any(slot and slot.storage in changed for slot in (*step.reads, *step.results))
        if varies or (first := firsts.setdefault(repr((step.op, step.args, step.kwargs)), step)) is step:
            kept.append(step)
        else:
            pairs = list(zip(step.results, first.results, strict=True))
            same.update(pairs)
            merged.update((repeat.storage, slot.storage) for repeat, slot in pairs if repeat and slot)
    return kept, same.get(result, result)


def _sources(steps: Sequence[Step], inputs: Mapping[str, Slot]) -> dict[int, set[str]]:
    """For each storage, the inputs that ever reach it."""
    sources = defaultdict(set, {slot.storage: {name} for name, slot in inputs.items()})
    flows = [(step, writes) for step in steps if (writes := step.writes)]
    before = -1
    while before != (before := sum(map(len, sources.values()))):
        for step, writes in flows:
            names = set([_NOISE] * step.is_random).union(*(sources[slot.storage] for slot in step.reads))
            for storage in writes:
                sources[storage] |= names
    return sources


def _checks(steps: Sequence[Step], sources: dict[int, set[str]], measured: Collection[str]) -> list[Step]:
    checks = []
    for step in steps:
        if isinstance(step.op, Check) and (names := sources[step.reads[0].storage]):
            if never_repeat := names.intersection([*measured, _NOISE]):
                raise CannotRecord(f"its Python depends on {', '.join(sorted(never_repeat))}, at {step.op.where}")
            checks.append(step)
    return checks


def _needed(steps: Sequence[Step], results: Collection[Slot], roots: Collection[Step]) -> list[Step]:
    wanted, storages, roots, kept = set(results), {slot.storage for slot in results}, set(roots), []
    for step in reversed(steps):
        if step in roots or not wanted.isdisjoint(step.results) or step.changes & storages:
            kept.append(step)
            wanted.update(step.reads)
            storages.update(slot.storage for slot in step.reads)
    return kept[::-1]


def _live(steps: Sequence[Step], storages: set[int], checks: Collection[Step]) -> set[Step]:
    """The steps of every call. So is a constant's that is changed after one of those read it, as by `time += dt`."""
    live, before = set(checks), -1
    while before != (before := len(storages) + len(live)):
        read_by_live: set[int] = set()
        for step in steps:
            touched = {slot.storage for slot in (*step.reads, *step.results) if slot}
            if step in live or touched & storages or step.changes & read_by_live:
                live.add(step)
                storages |= step.writes
                read_by_live |= touched
    return live


def _sharing(steps: Sequence[Step], given: Values, from_weights: FromWeights) -> Sequence[Step]:
    changed = {storage for step in steps for storage in step.changes}

    def once(step: Step) -> Callable[..., Any]:
        op, key = step.op, repr((step.op, swapped((step.args, step.kwargs), Slot, lambda slot: [id(given[slot])])))
        weights = [given[slot] for slot in step.reads]  # kept, so that their ids stay theirs

        def shared(*args: Any, **kwargs: Any) -> Any:
            if key not in from_weights:
                from_weights[key] = weights, op(*args, **kwargs)
            return from_weights[key][1]

        return shared

    for step in steps:
        of_weights = step.reads and all(isinstance(given.get(slot), torch.nn.Parameter) for slot in step.reads)
        if of_weights and not step.writes & changed:
            step.op = once(step)
    return steps
