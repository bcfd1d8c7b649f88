"""What a recording is made of: torch operators on numbered tensors, and how a list of them is run."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

GiveWay = Callable[[], None]  # called often by slow work, which it may end by raising

_SEQUENCES = (list, tuple)
_PLAIN = {int, float, bool, type(None)}


class CannotRecord(Exception):
    """Its message is the reason that the log gives."""


@dataclass(eq=False, repr=False, slots=True)
class Slot:
    """One tensor of the recorded call. Views of one another have the same `storage`."""

    storage: int
    on_host: bool


Values = dict[Slot, Tensor]


@dataclass(eq=False, slots=True)
class Step:
    op: Callable[..., Any]
    args: Any  # with slots in place of tensors
    kwargs: Any
    reads: list[Slot]
    results: list[Slot | None] = field(default_factory=list)
    changes: frozenset[int] = frozenset()  # the storages that it changes in place
    is_random: bool = False

    @property
    def writes(self) -> frozenset[int]:
        """The storages that it makes or changes."""
        made = {slot.storage for slot in self.results if slot} - {slot.storage for slot in self.reads}
        return self.changes | made

    def run(self, values: Values) -> None:
        args, kwargs = swapped((self.args, self.kwargs), Slot, values.__getitem__)
        outputs = leaves(self.op(*args, **kwargs))
        values.update((slot, output) for slot, output in zip(self.results, outputs, strict=False) if slot)


class Program:
    """Steps that free each tensor after its last use, as the model's own Python did."""

    def __init__(self, steps: Sequence[Step], kept: Collection[Slot] = ()) -> None:
        self.steps = steps
        last_uses = {slot: step for step in steps for slot in (*step.reads, *step.results) if slot}
        self._frees: dict[Step, list[Slot]] = {step: [] for step in steps}
        for slot in last_uses.keys() - kept:
            self._frees[last_uses[slot]].append(slot)

    def run(self, values: Values, give_way: GiveWay = lambda: None) -> Values:
        for step, frees in self._frees.items():
            give_way()
            step.run(values)
            for slot in frees:
                del values[slot]
        return values


def reads_of(steps: Iterable[Step]) -> set[Slot]:
    return {slot for step in steps for slot in step.reads}


# torch's own pytrees would do, but would take most of a recording's time.
def swapped(tree: Any, kind: type, swap: Callable[[Any], Any]) -> Any:
    if isinstance(tree, _SEQUENCES):
        return [branch if type(branch) in _PLAIN else swapped(branch, kind, swap) for branch in tree]
    if isinstance(tree, dict):
        return {name: swapped(branch, kind, swap) for name, branch in tree.items()}
    return swap(tree) if isinstance(tree, kind) else tree


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, _SEQUENCES):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return leaves([*tree.values()]) if isinstance(tree, dict) else [tree]
