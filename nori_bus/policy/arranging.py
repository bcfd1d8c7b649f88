"""An inline call as the model will see it: the policy's names and order, and a seed. It needs only meta."""

import random
from collections.abc import Mapping

from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.wire import matching
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Call, Inputs, State
from nori_bus.wire.meta import Meta

_seeds = random.Random()  # our own, since an adapter may seed the shared one


def arrange(meta: Meta, call: Call, camera_map: Mapping[str, str], depth_map: Mapping[str, str] | None = None) -> Call:
    """`depth_map` is for when the images or the depths have the policy's names already, and the others do not."""
    depth_map = camera_map if depth_map is None else depth_map
    matching.check_ability(meta, call.ability)
    seed = _seeds.getrandbits(31) if call.seed is None else call.seed
    if call.ability != "act":
        return replace(call, seed=seed, state=_state(meta, call.state))
    if call.state is None and meta.min_state_dim:
        raise BusError("bad_input", f"the policy takes a state of {meta.state_dim} values, and none was sent")
    images = _images(meta, call, camera_map)
    steps = [
        Inputs(
            images=_images(meta, step, camera_map),
            state=_state(meta, step.state),
            depths=_depths(meta, step, depth_map),
        )
        for step in call.past[max(0, len(call.past) - meta.history + 1) :]
    ]
    if any(len(step.images or ()) != len(images) or bool(step.state) != bool(call.state) for step in steps):
        raise BusError("bad_input", "each past step needs the same cameras and state as the current one")
    depths = _depths(meta, call, depth_map)
    return replace(call, seed=seed, images=images, state=_state(meta, call.state), depths=depths, past=steps)


def _images(meta: Meta, step: Call | Inputs, camera_map: Mapping[str, str]) -> dict[str, Image] | list[Image]:
    images = step.images or []
    named = matching.name_images(meta, images, camera_map)
    return named if isinstance(images, dict) else images  # a list may hold more images than there are names


def _depths(meta: Meta, step: Call | Inputs, camera_map: Mapping[str, str]) -> dict[str, Depth] | None:
    return matching.name_depths(meta, step.depths or {}, camera_map) if meta.depths else None


def _state(meta: Meta, state: State | None) -> State | None:
    return State(values=matching.order_state(meta, state)) if state and meta.state_dim else None
