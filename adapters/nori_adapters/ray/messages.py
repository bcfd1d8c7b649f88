"""What travels between the node and a replica. Frames stay as they arrived, and nothing names a model's library."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from nori_bus import Call, Chunk, Depth, Image, Inputs, Observation, Result, State


class ReplicaCall(NamedTuple):
    call: Call
    memory: bytes | None  # pickled by a replica; the node does not open it


class ReplicaAnswer(NamedTuple):
    outcome: Chunk | Result
    memory: bytes | None


def aged(batch: Sequence[ReplicaCall], since_s: float) -> list[ReplicaCall]:
    """With what is now left of each call's time, which may be less than none."""
    spent_s = time.monotonic() - since_s
    return [ReplicaCall(replace(call, timeout_s=call.timeout_s - spent_s), memory) for call, memory in batch]


def to_call(ability: str, observation: Observation) -> Call:
    now = _inputs(observation)
    # The replica pads a short history itself. A policy that masks the padding would take ours for real steps.
    steps = pairwise([*observation.past, observation])
    past = [_inputs(step) for step, following in steps if step.frames is not following.frames]
    return Call(
        ability=ability,
        timeout_s=observation.timeout_s,
        instruction=observation.instruction,
        seed=observation.seed,
        options=dict(observation.options),
        continuation=observation.continuation,
        images=now.images,
        state=now.state,
        depths=now.depths,
        past=past,
    )


def _inputs(observation: Observation) -> Inputs:
    images = {  # a view of a socket's buffer cannot be pickled
        name: Image(frame.encoding, frame.height, frame.width, bytes(frame.data))
        for name, frame in observation.frames.items()
    }
    depths = {name: Depth.of(millimetres, "raw") for name, millimetres in observation.depths.items()}
    return Inputs(images=images, state=State(values=observation.state), depths=depths or None)
