"""What a MolmoAct2 checkpoint takes and gives under one norm tag."""

import logging
from typing import Any

import msgspec

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared, kinds_of_control_mode
from nori_adapters._common.stats import training_range, width_of
from nori_bus import BusError, Meta, printable
from nori_bus.sdk import listing, suggestion
from nori_foreign.robots import SO100_JOINTS, SO100_NORM_TAG, SO100_UNITS

log = logging.getLogger(__name__)

# What is known of the released SO-100/101 model. No other tag inherits it.
_SO100 = Declared(chunk_hz=30.0, joints=SO100_JOINTS, units=SO100_UNITS)
# For Ai2's tags whose checkpoints may list no cameras: the order in which Ai2 feeds them.
_CAMERAS = {
    SO100_NORM_TAG: ("wrist", "third_person"),
    "franka_droid": ("third_person", "wrist"),
    "yam_dual_molmoact2": ("top", "left", "right"),
}
_MAX_IMAGES = 6


class _Robot(msgspec.Struct):
    action_stats: dict[str, Any] | None = None
    state_stats: dict[str, Any] | None = None
    camera_keys: list[str] | None = None
    action_horizon: int | None = None
    n_action_steps: int | None = None


class _NormStats(msgspec.Struct):
    metadata_by_tag: dict[str, _Robot]


def read_contract(
    checkpoint: Checkpoint, tag: str | None, cameras: tuple[str, ...], depth_reasoning: bool | None
) -> tuple[Meta, Declared]:
    if checkpoint.kind != "molmoact2":
        raise checkpoint.wrong_type("an original MolmoAct2 one")
    config = checkpoint.config
    if config.get("action_mode") == "discrete" or config.get("add_action_expert") is False:
        raise checkpoint.refusal(
            "gives its actions only as tokens (action_mode, add_action_expert), and this kind runs the action "
            "expert; use a checkpoint whose action_mode is continuous or both"
        )
    stats_name = config.get("norm_stats_filename", "norm_stats.json")
    if not checkpoint.has(stats_name):
        raise checkpoint.refusal(f"is missing its normalisation stats, {printable(stats_name)}")
    robots = checkpoint.read(stats_name, _NormStats).metadata_by_tag
    tag = _choose_tag(checkpoint, sorted(robots), tag)
    robot = robots[tag]
    action, state = robot.action_stats or {}, robot.state_stats or {}
    if not (training_range(action)[0] and training_range(state)[0]):
        raise checkpoint.refusal(f"is missing the normalisation stats of state or action for {printable(tag)}")
    state_min, state_max = training_range(state)
    usual_cameras = tuple(robot.camera_keys or _CAMERAS.get(tag, ()))
    if not (cameras or usual_cameras):
        log.warning(
            "the norm tag %s lists no cameras, so images are taken only by position; to name them, in the order of "
            "training, give --set camera_order=a,b,...",
            printable(tag),
        )
    # What the operator chooses beyond the tag also changes the actions, and so the identity.
    chosen = {"cameras": cameras} if cameras else {}
    depth = {"depth_reasoning": True} if _reasons_in_depth(checkpoint, depth_reasoning) else {}
    cameras = cameras or usual_cameras
    meta = Meta(
        horizon=robot.n_action_steps or robot.action_horizon or config.get("max_action_horizon", 30),
        dof=width_of(action),
        cameras=cameras,
        min_images=1,
        max_images=max(_MAX_IMAGES, len(cameras)),
        state_dim=width_of(state),
        state_min=state_min,
        state_max=state_max,
        supports_rtc=config.get("n_obs_steps") == 1,  # else the chunk does not start at the sampler's first row
        source=checkpoint.source,
        checkpoint=checkpoint.identity(tag, robot, *chosen.items(), *depth),
        extra={"norm_tag": tag, **depth},
    )
    joints, state_names = _names(action), _names(state)
    mode = checkpoint.read(stats_name, dict[str, Any])["metadata_by_tag"][tag].get("control_mode")
    kinds = kinds_of_control_mode(mode, joints, action.get("mask"), meta.dof)
    own = Declared(joints=joints, state_names=state_names if state_names != joints else (), action_kinds=kinds)
    return meta, own.over(_SO100) if tag == SO100_NORM_TAG and meta.dof == len(_SO100.joints) else own


def _reasons_in_depth(checkpoint: Checkpoint, wanted: bool | None) -> bool:
    is_trained = bool(checkpoint.config.get("enable_depth_reasoning"))
    if wanted and not is_trained:
        raise BusError("bad_setting", "depth_reasoning needs a checkpoint that was trained with it, as MolmoAct2-Think")
    return is_trained and wanted is not False


def _names(stats: dict[str, Any]) -> tuple[str, ...]:
    names = tuple(map(str, stats.get("names") or ()))
    return names if len(set(names)) == len(names) == width_of(stats) else ()


def _choose_tag(checkpoint: Checkpoint, tags: list[str], wanted: str | None) -> str:
    if wanted is not None and wanted not in tags:
        raise BusError("bad_setting", f"there is no norm tag {printable(wanted)}; {suggestion(wanted, tags)}")
    if wanted is None and len(tags) != 1 and SO100_NORM_TAG not in tags:
        raise checkpoint.refusal(
            f"has normalisation stats for {len(tags)} robots: {listing(tags)}; choose with --set norm_tag=NAME"
        )
    return wanted or (tags[0] if len(tags) == 1 else SO100_NORM_TAG)
