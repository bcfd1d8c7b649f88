"""Calls that were waiting together, in as few passes of the model as their shapes allow."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from nori_bus import BusError, Observation

_MAX_MAX_BATCH = 1024

Item = TypeVar("Item")
Output = TypeVar("Output")


def checked_max_batch(asked: int | None) -> int | None:
    if asked is not None and not 1 <= asked <= _MAX_MAX_BATCH:
        raise BusError("bad_setting", f"max_batch is {asked}; give 1 to {_MAX_MAX_BATCH}")
    return asked


def answer_each(
    observations: Sequence[Observation],
    prepare: Callable[[Observation], Item],
    shape: Callable[[Item], Hashable],
    run: Callable[[list[Item]], Sequence[Output]],
) -> list[Output | Exception]:
    """What `act_batch` returns. Items of one shape are run together."""
    outcomes: dict[int, Output | Exception] = {}
    groups: dict[Hashable, dict[int, Item]] = {}
    for at, observation in enumerate(observations):
        try:
            item = prepare(observation)
        except Exception as error:
            outcomes[at] = error
        else:
            groups.setdefault(shape(item), {})[at] = item
    for group in groups.values():
        outcomes.update(zip(group, _run_or_blame(run, list(group.values())), strict=True))
    return [outcomes[at] for at in range(len(observations))]


def filled_up(items: Sequence[Item]) -> list[Item]:
    """To a power of two, with repeats of the last, since each size of batch needs a graph of its own."""
    return [*items, *[items[-1]] * ((1 << (len(items) - 1).bit_length()) - len(items))]


def _run_or_blame(run: Callable[[list[Item]], Sequence[Output]], items: list[Item]) -> Sequence[Output | Exception]:
    """If a batch fails, for lack of memory or through one caller's fault, each item gets a pass of its own."""
    try:
        return run(items)
    except Exception as error:
        if len(items) == 1:
            return [error]
    # Outside the handler, whose traceback holds on to the batch's memory.
    return [_run_or_blame(run, [item])[0] for item in items]
