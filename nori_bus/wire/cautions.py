"""Keeping deltas from being played as positions: by a client that cannot tell, or because nobody declared them."""

import numpy as np
from numpy.typing import ArrayLike

from nori_bus.errors import BusError, listing
from nori_bus.wire.actions import PLURALS, ActionSpace
from nori_bus.wire.meta import Meta

UNDERSTANDS_ACTION_KINDS = "action_kinds"
DECLARE_KINDS = "give the node --set action_kinds=delta if they are deltas, or --set action_kinds=absolute if not"

_NEAR_ZERO = 0.25  # of the position
_SMALLEST_POSITION = 0.01  # in any unit, and as a share of the largest: nearer zero, a position is like a delta


def check_positions(meta: Meta, remedy: str, *, is_strict: bool = False) -> str | None:
    """For a client that cannot be told what actions mean: it raises unless they are all positions.

    Kinds that only the checkpoint states give a warning instead, unless `is_strict`. Such checkpoints have always
    been served, to clients that were written for them.
    """
    others: dict[str, list[str]] = {}
    if meta.action_kinds:
        space = ActionSpace.of(meta)
        for name, kind in zip(space.names, space.kinds, strict=True):
            others.setdefault(kind, []).append(name)
    others.pop("absolute", None)
    if not others:
        return None
    gives = " and ".join(f"{PLURALS[kind]} for {listing(names)}" for kind, names in others.items())
    problem = f"the policy gives {gives}, which this client may take for positions; {remedy}"
    if is_strict or "action_kinds" not in meta.implied:
        raise BusError("unsupported", problem)
    return problem


def why_like_deltas(meta: Meta, actions: ArrayLike, positions: ArrayLike) -> str | None:
    """A warning if undeclared values are near zero while their joints are not. `positions` is NaN where unknown."""
    space, sizes = ActionSpace.of(meta), np.abs(np.asarray(actions, np.float64)).max(axis=0)
    is_judged = [
        not kind and "gripper" not in name.lower() for name, kind in zip(space.names, space.declared, strict=True)
    ]
    away = np.where(is_judged, np.nan_to_num(np.abs(np.asarray(positions, np.float64))), 0.0)
    is_away = away > _SMALLEST_POSITION * max(1.0, away.max())
    is_like = is_away & (sizes < _NEAR_ZERO * away)
    if not is_like[away.argmax()] and 2 * is_like.sum() <= is_away.sum():
        return None
    at = int(np.where(is_like, away, 0.0).argmax())
    return (
        f"the actions look like deltas, and would be played as positions: {listing([space.names[at]])} is "
        f"{away[at]:.3g} from zero, and its actions are within {sizes[at]:.3g} of zero"
    )
