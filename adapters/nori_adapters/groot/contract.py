"""What one of NVIDIA's own checkpoints takes and gives. It has no LeRobot config, and may hold many robots."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared
from nori_adapters._common.stats import training_range
from nori_adapters.groot.frames import Framing
from nori_adapters.groot.groups import Group, GroupReader
from nori_adapters.groot.options import Modality, Options, processor_file, read_modalities, read_options
from nori_adapters.lerobot.contract import Contract, shortened
from nori_bus import BusError, Meta, printable
from nori_bus.sdk import listing, suggestion
from nori_bus.sdk.limits import MAX_IMAGES
from nori_foreign.lerobot import IMAGES, STATE
from nori_foreign.observation_keys import plain_name

_FINE_TUNED_TAG = "new_embodiment"  # NVIDIA's tag for the robot that a checkpoint was fine-tuned on
# Which of the model's sets of weights serves a robot that embodiment_id.json leaves out.
_SLOTS = {
    "simpler_env_google": 0,
    "simpler_env_widowx": 1,
    "libero_sim": 2,
    **dict.fromkeys([_FINE_TUNED_TAG, "robocasa_panda_omron", "robocasa_gr1_tabletop"], 10),
    "unitree_g1_sonic": 11,
    "oxe_droid_relative_eef_relative_joint": 24,
    **dict.fromkeys(["real_g1_relative_eef_relative_joints", "unitree_g1_full_body_with_waist_height_nav_cmd"], 25),
    **{f"real_r1_pro_sharpa_relative_eef{data}": 26 for data in ("", "_human", "_maxinsights", "_mecka")},
    **{f"xdof_relative_eef_relative_joint{data}": 27 for data in ("", "_subtask")},
}
_POSE_FORMS = {("XYZ_ROT6D", 9): "6d_rows", ("XYZ_ROTVEC", 6): "vector"}  # of what follows the position


class Sizes(msgspec.Struct):
    """Of the model, from config.json."""

    action_horizon: int = 40
    max_state_dim: int = 132
    max_action_dim: int = 132
    max_num_embodiments: int = 32
    state_history_length: int = 1


@dataclass(frozen=True, kw_only=True)
class NvidiaContract(Contract):
    options: Options
    sizes: Sizes
    slot: int
    framing: Framing
    state: list[Group]
    action: list[Group]
    excludes_state: bool
    libero_gripper: bool
    # The steps that the model reads, as indices from the end of the history.
    frame_steps: list[int]
    state_steps: list[int]


def read_nvidia_contract(
    checkpoint: Checkpoint, tag: str | None, horizon: int | None, letterbox: bool | None, libero_gripper: bool
) -> NvidiaContract:
    options, sizes = read_options(checkpoint), checkpoint.read("config.json", Sizes)
    all_stats = checkpoint.read(processor_file(checkpoint, "statistics.json"), dict[str, dict[str, dict[str, Any]]])
    tag = _choose_tag(checkpoint, sorted(options.modality_configs.keys() & all_stats.keys()), tag)
    modalities = read_modalities(checkpoint, options, tag)
    longest = min(sizes.action_horizon, len(modalities["action"].delta_indices))
    reader = GroupReader(checkpoint, options, all_stats[tag])
    state = reader.state(modalities["state"])
    action = reader.action(modalities["action"], state, longest)
    _check_fit(checkpoint, sizes, modalities["state"], state, action)
    if libero_gripper and not any(group.name == "gripper" for group in action):
        raise BusError("bad_setting", "libero_gripper needs a group of actions named gripper")

    stride, rows_per_step = _strides(checkpoint, modalities)
    frame_steps, state_steps = (
        [at // stride - 1 for at in modalities[name].delta_indices] for name in ("video", "state")
    )
    history = -min(*frame_steps, *state_steps)
    cameras = tuple(IMAGES + plain_name(name) for name in modalities["video"].modality_keys)
    if history * len(cameras) > MAX_IMAGES:
        raise checkpoint.refusal(
            f"has delta_indices that span {history} even steps of {len(cameras)} cameras, and a call may have "
            f"{MAX_IMAGES} images"
        )
    framing, slot = Framing.read(checkpoint, options, letterbox), _slot(checkpoint, tag, sizes)
    ranges = [training_range(all_stats[tag]["state"][group.name]) for group in state]
    has_ranges = all(low for low, _ in ranges)
    shared = msgspec.structs.replace(options, modality_configs={}, model_name=None, letter_box_transform=None)
    meta = Meta(
        horizon=longest if horizon is None else shortened(longest, horizon),
        dof=action[-1].places.stop,
        cameras=cameras,
        image_sizes=dict.fromkeys(cameras, framing.size),
        state_dim=state[-1].places.stop,
        state_min=tuple(value for low, _ in ranges for value in low if has_ranges),
        state_max=tuple(value for _, high in ranges for value in high if has_ranges),
        history=history,
        supports_rtc=True,
        source=checkpoint.source,
        checkpoint=checkpoint.identity(tag, slot, all_stats[tag], modalities, shared, framing, libero_gripper),
        extra={
            "policy_type": "groot",
            "embodiment_tag": tag,
            "letterbox": framing.letterbox,
            "state_parts": {group.name: group.width for group in state},
            "action_parts": {group.name: group.width for group in action},
            "modalities": {
                name: {"delta_indices": modality.delta_indices, "modality_keys": modality.modality_keys}
                for name, modality in modalities.items()
                if name != "action"
            },
        },
    )
    return NvidiaContract(
        policy_type="groot",
        meta=meta,
        declared=_meaning(modalities["action"], action),
        vectors={STATE: state[-1].places.stop},
        history_stride=rows_per_step,
        options=options,
        sizes=sizes,
        slot=slot,
        framing=framing,
        state=state,
        action=action,
        excludes_state=options.exclude_state or modalities["state"].exclude_state,
        libero_gripper=libero_gripper,
        frame_steps=frame_steps,
        state_steps=state_steps,
    )


def _meaning(modality: Modality, groups: list[Group]) -> Declared:
    """By column. Relative actions leave the processor as absolute ones."""
    kinds, rotations = dict[str, str](), dict[str, str]()
    for config, group in zip(modality.action_configs or (), groups, strict=False):
        columns = [str(column) for column in range(group.places.start, group.places.stop)]
        kinds |= dict.fromkeys(columns, "delta") if config.rep == "DELTA" else {}
        if config.type == "EEF" and (form := _POSE_FORMS.get((config.format, group.width))):
            rotations["+".join(columns[3:])] = form
    return Declared(action_kinds=kinds, rotations=rotations)


def _choose_tag(checkpoint: Checkpoint, tags: list[str], wanted: str | None) -> str:
    if not tags:
        raise checkpoint.refusal("is missing the normalisation stats of every embodiment that it describes")
    if wanted is not None:
        if wanted.lower() not in tags:  # NVIDIA's own tools spell tags in capitals
            known = suggestion(wanted, tags)
            raise BusError("bad_setting", f"there are no stats for the embodiment {printable(wanted)}; {known}")
        return wanted.lower()
    if len(tags) > 1 and _FINE_TUNED_TAG not in tags:
        raise checkpoint.refusal(
            f"has normalisation stats for several robots: {listing(tags)}; choose with --set embodiment_tag=NAME"
        )
    return tags[0] if len(tags) == 1 else _FINE_TUNED_TAG


def _slot(checkpoint: Checkpoint, tag: str, sizes: Sizes) -> int:
    name = processor_file(checkpoint, "embodiment_id.json")
    slots = _SLOTS | (checkpoint.read(name, dict[str, int]) if checkpoint.has(name) else {})
    if not 0 <= slots.get(tag, -1) < sizes.max_num_embodiments:
        raise checkpoint.refusal(
            f"has no entry for {printable(tag)} in embodiment_id.json, from 0 to {sizes.max_num_embodiments - 1}"
        )
    return slots[tag]


def _strides(checkpoint: Checkpoint, modalities: dict[str, Modality]) -> tuple[int, int]:
    """From one step of the history to the next: in frames of the training data, and in action rows."""
    for name in ("video", "state"):
        indices = modalities[name].delta_indices
        if indices[-1] != 0 or indices != sorted(set(indices)):
            raise checkpoint.refusal(f"has {name} delta_indices of {printable(str(indices), 80)}; they must rise to 0")
    rows = modalities["action"].delta_indices
    gaps = {later - earlier for earlier, later in pairwise(rows)} or {1}
    row_gap = min(gaps)
    stride = math.gcd(*modalities["video"].delta_indices, *modalities["state"].delta_indices) or row_gap
    if len(gaps) > 1 or row_gap < 1 or rows[0] < 0 or stride % row_gap:
        raise checkpoint.refusal(
            f"has action delta_indices of {printable(str(rows), 80)}; a chunk's rows must follow the present at "
            "one rate, with whole rows between its past frames"
        )
    return stride, stride // row_gap


def _check_fit(checkpoint: Checkpoint, sizes: Sizes, sensed: Modality, state: list[Group], action: list[Group]) -> None:
    state_width = sum(group.width * (2 if group.coding == "sin_cos" else 1) for group in state)
    for name, needed, fits in (
        ("max_state_dim", state_width, state_width <= sizes.max_state_dim),
        ("max_action_dim", action[-1].places.stop, action[-1].places.stop <= sizes.max_action_dim),
        ("state_history_length", len(sensed.delta_indices), len(sensed.delta_indices) == sizes.state_history_length),
    ):
        if not fits:
            raise checkpoint.refusal(
                f"has a {name} of {getattr(sizes, name)} in config.json, and its processor_config.json needs "
                f"{needed}: the two are not from one training run"
            )
