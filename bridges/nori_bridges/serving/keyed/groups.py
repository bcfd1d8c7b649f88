"""Named parts of the state and of an action row, such as `single_arm` and `gripper`."""

from collections.abc import Mapping, Sequence
from typing import Literal

from nori_bus import BusError, Meta, printable
from nori_bus.sdk import listing, short_joint_name, suggestion
from nori_foreign.robots import SO100_JOINTS

Groups = dict[str, list[int]]  # name -> the places of its values in the policy's vector
Vector = Literal["state", "action"]

WHOLE = "joints"
_SO100_BY_NAME = {"single_arm": ",".join(SO100_JOINTS[:-1]), "gripper": SO100_JOINTS[-1]}
_SO100_BY_WIDTH = {"single_arm": "5", "gripper": "1"}


def declared(meta: Meta, vector: Vector, flags: Mapping[str, str]) -> Groups:
    """The groups that flags give. Widths take, in order, the places that joint names have left."""
    names, fewest, most = _describe(meta, vector)
    by_name = {key: _places(text, names, vector) for key, text in flags.items() if not text.strip().isdecimal()}
    named = {place for places in by_name.values() for place in places}
    widths = {key: len(by_name[key]) if key in by_name else int(text) for key, text in flags.items()}
    total = sum(widths.values())
    if not fewest <= total <= most:
        wanted = most if fewest == most else f"{fewest} to {most}"
        raise BusError("bad_setting", f"--{vector} gives {total} values, and the policy has {wanted}")
    if 0 in widths.values():
        raise BusError("bad_setting", f"--{vector} has a group of no values")
    if len(named) != sum(map(len, by_name.values())) or max(named, default=0) >= total:
        raise BusError("bad_setting", f"--{vector} must name each joint once: {listing(names)}")
    free = (place for place in range(total) if place not in named)
    return {key: by_name.get(key) or [next(free) for _ in range(width)] for key, width in widths.items()}


def of_checkpoint(meta: Meta, vector: Vector) -> Groups:
    """The groups that the model was trained with, if it says."""
    parts = meta.extra.get(f"{vector}_parts")
    return in_order(parts) if parts else {}


def usual(meta: Meta, vector: Vector) -> Groups:
    """With no flags: the checkpoint's groups, or those of GR00T's SO-100 example, or one for the whole vector."""
    names, _, most = _describe(meta, vector)
    if own := of_checkpoint(meta, vector):
        return own
    if sorted(names) == sorted(SO100_JOINTS):
        return declared(meta, vector, _SO100_BY_NAME)
    if not names and most == len(SO100_JOINTS):
        return declared(meta, vector, _SO100_BY_WIDTH)
    return in_order({WHOLE: len(names) or most}) if most else {}


def in_order(widths: Mapping[str, int]) -> Groups:
    groups, start = {}, 0
    for key, width in widths.items():
        groups[key] = list(range(start, start + width))
        start += width
    return groups


def joined(groups: Groups) -> list[int]:
    return [place for places in groups.values() for place in places]


def _describe(meta: Meta, vector: Vector) -> tuple[list[str], int, int]:
    """The vector's names, and its least and greatest width."""
    if vector == "action":
        return [short_joint_name(name) for name in meta.joints], meta.dof, meta.dof
    return [short_joint_name(name) for name in meta.state_names], meta.min_state_dim or 0, meta.state_dim or 0


def _places(text: str, names: Sequence[str], vector: Vector) -> list[int]:
    wanted = [short_joint_name(name.strip()) for name in text.split(",")]
    for name in wanted:
        if name not in names:
            advice = suggestion(name, names) if names else "the policy names no joints, so give widths"
            raise BusError("bad_setting", f"--{vector} names the joint {printable(repr(name))}; {advice}")
    return [names.index(name) for name in wanted]
