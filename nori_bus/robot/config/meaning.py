"""Whether what a policy's values mean is what the robot takes. docs/actions.md has the table."""

import math
from collections.abc import Collection, Iterator

from nori_bus.errors import listing
from nori_bus.wire.actions import PLURALS, ActionSpace, Values
from nori_bus.wire.meta import Meta


def as_agreed(meta: Meta, takes: ActionSpace, velocity_joints: Collection[str]) -> ActionSpace:
    """What only a checkpoint states yields to a driver that declares nothing, as the two have always worked."""
    gives = ActionSpace.of(meta)
    kinds, rotations = gives.declarations.values()
    passed_on = [ours for ours, theirs in zip(gives.names, takes.names, strict=True) if theirs in velocity_joints]
    if "action_kinds" in meta.implied:
        kinds = {name: kind for name, kind in kinds.items() if name not in passed_on}
    if "rotations" in meta.implied and not takes.rotations:
        rotations = {group: form for group, form in rotations.items() if kinds.get(group.split("+")[0]) == "delta"}
    return ActionSpace(gives.names, kinds, rotations)


def mismatches(
    gives: ActionSpace, takes: ActionSpace, velocity_joints: Collection[str], gains: Values, offsets: Values
) -> Iterator[str]:
    """The two have the same columns. A policy need not declare the values that go to `velocity_joints`."""
    wrong: dict[tuple[str, str], list[str]] = {}
    for name, declared, given, taken in zip(takes.names, gives.declared, gives.kinds, takes.kinds, strict=True):
        is_passed_on = given == taken or (declared is None and name in velocity_joints)
        if not is_passed_on and (given, taken) != ("delta", "absolute"):
            wrong.setdefault((given, taken), []).append(name)
    for (given, taken), names in wrong.items():
        yield (
            f"it gives {PLURALS[given]} for {listing(names)}, where the robot takes {PLURALS[taken]}; if either "
            "is declared wrongly, give the node or the driver --set action_kinds=..."
        )

    for ours in gives.rotations:
        theirs = next((other for other in takes.rotations if set(other.columns) & set(ours.columns)), None)
        said = f"{takes.name(ours)}:{ours.form_name}"
        if theirs is None:
            if len(ours.columns) > 1:
                yield f"it gives the rotation {said}, and the driver does not declare that in its `rotations`"
        elif len(ours.columns) == len(theirs.columns) == 1:
            if not math.isclose(abs(gains[ours.columns[0]]) * theirs.form.turn, ours.form.turn, rel_tol=1e-3):
                yield f"it gives {said}, and the robot takes {theirs.form_name}; a --calibration must convert them"
        elif ours != theirs:
            yield f"it gives the rotation {said}, and the robot takes {takes.name(theirs)}:{theirs.form_name}"
    for group in takes.groups:
        if len({gives.kinds[column] for column in group.columns}) > 1:
            yield f"the robot's {takes.name(group)} is one rotation, and only a part of it is declared as deltas"
        if (gains[group.columns] != 1).any() or offsets[group.columns].any():
            yield f"the calibration changes {takes.name(group)}, which is one rotation and cannot be scaled by value"
