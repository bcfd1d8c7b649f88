"""An observation as the batch that LeRobot's processors and policies expect."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from lerobot.policies.utils import populate_queues

from nori_adapters._common.options import check_plain_text
from nori_adapters.lerobot.contract import Contract
from nori_bus import BusError, Observation
from nori_bus.sdk import Pixels, listing
from nori_foreign.lerobot import ACTION, STATE

Batch = dict[str, Any]

_IMAGES = "observation.images"


def to_batch(steps: Sequence[Observation], instructions: list[str], contract: Contract, device: torch.device) -> Batch:
    """One step of each request."""
    batch: Batch = {"task": instructions, "robot_type": ""}
    for name in steps[0].images:
        batch[name] = _upload([step.images[name] for step in steps], device)
    for camera, name in contract.depths.items():
        millimetres = np.stack([step.depths[camera][np.newaxis] for step in steps], dtype=np.float32)
        batch[name] = torch.from_numpy(millimetres / contract.depth_unit_mm).to(device)
    widths = list(contract.vectors.values())
    state = torch.zeros(len(steps), sum(widths))
    for row, step in zip(state.numpy(), steps, strict=True):
        row[: len(step.state)] = step.state  # a short state gets here only if the kind pads it
    return batch | dict(zip(contract.vectors, torch.split(state, widths, dim=1) if widths else (), strict=True))


def _upload(frames: list[Pixels], device: torch.device) -> torch.Tensor:
    """Moved and reordered while still bytes, a quarter of the traffic. From pinned memory, CUDA need not wait."""
    pinned = device.type == "cuda"
    staged = torch.empty(len(frames), *frames[0].shape, dtype=torch.uint8, pin_memory=pinned)
    np.stack(frames, out=staged.numpy())
    return staged.to(device, non_blocking=pinned).permute(0, 3, 1, 2).contiguous().float().div_(255)


def check_inputs(observation: Observation, contract: Contract, config: Any) -> list[str]:
    """Refuse what the policy would crash on, and return warnings about what it would misread."""
    if contract.family.reads_control_tokens:
        check_plain_text(observation.instruction)
    warnings = [*contract.warnings, *_check_sizes(observation, contract, config)]
    if (given := len(observation.state)) != contract.meta.state_dim:
        warnings.append(f"the state has {given} values, and was padded with zeros to {contract.meta.state_dim}")
    return warnings


def frame_shapes(observation: Observation) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Of each camera's images and depths, past and present."""
    groups = (group for step in (*observation.past, observation) for group in (step.images, step.depths))
    return tuple((name, frame.shape) for group in groups for name, frame in group.items())


def _check_sizes(observation: Observation, contract: Contract, config: Any) -> list[str]:
    sizes = {shape[:2] for _, shape in frame_shapes(observation)}
    if len(sizes) > 1 and contract.family.stacks_cameras:
        shown = listing(f"{width}x{height}" for height, width in sorted(sizes))
        raise BusError("bad_input", f"{config.type} needs all its frames in one size, not {shown}")
    if contract.family.resizes or _has_any(config, "resize_shape", "image_resize_shape"):
        return []
    meta = contract.meta
    sized = [(name, image.shape[:2], meta.image_sizes[name]) for name, image in observation.images.items()]
    sized += [
        (f"the depth of {name}", depth.shape, meta.depth_sizes[name]) for name, depth in observation.depths.items()
    ]
    odd = [
        f"{name} is {size[1]}x{size[0]}, and was {trained[1]}x{trained[0]} in training"
        for name, size, trained in sized
        if size != trained
    ]
    if odd and contract.family.needs_trained_size and not _has_any(config, "crop_shape", "image_crop_shape"):
        raise BusError("bad_input", f"this policy does not resize: {listing(odd)}")
    return [f"this policy does not resize: {listing(odd)}"] if odd else []


def _has_any(config: Any, *fields: str) -> bool:
    return any(getattr(config, name, None) for name in fields)


def keeps_history(policy: Any) -> bool:
    return _has_queues(policy) or hasattr(policy, "_memory_queues")


def with_history(policy: Any, histories: list[list[Observation]], batches: list[Batch]) -> Batch:
    """The newest processed batch, with the earlier ones put where this policy looks for them."""
    if _has_queues(policy):  # Diffusion and its kin: fill the queues as `select_action` would have
        for batch in batches:
            batch.pop(ACTION, None)
            if cameras := policy.config.image_features:
                batch[_IMAGES] = torch.stack([batch[name] for name in cameras], dim=-4)
            populate_queues(policy._queues, batch)
        return batches[-1]
    if hasattr(policy, "_observe"):  # Long-WAM keeps the frames of every tick, and reads one in each stride
        for batch in batches[:-1]:
            for _ in range(policy.config.video_stride):
                policy._observe(batch)
    newest = batches[-1]
    for name in newest.keys() & getattr(policy, "_memory_queues", {}).keys():  # pi0.5 with memory
        newest[name] = torch.stack([batch[name] for batch in batches], dim=1)
        newest[f"{name}_is_pad"] = torch.tensor(list(map(_padding, histories)), device=newest[name].device)
    return newest


def _padding(steps: list[Observation]) -> list[bool]:
    """The node pads a short history with repeats of its oldest step."""
    return [*(step.images is following.images for step, following in pairwise(steps)), False]


def _has_queues(policy: Any) -> bool:
    past_steps = list(range(1 - policy.config.n_obs_steps, 1))
    return STATE in getattr(policy, "_queues", ()) and policy.config.observation_delta_indices == past_steps
