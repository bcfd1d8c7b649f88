"""What a LeRobot checkpoint takes and gives, read from its JSON files and stats alone."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared
from nori_adapters._common.joint_map import JointMap, Range
from nori_adapters._common.stats import training_range, width_of
from nori_adapters.lerobot.families import Family, family_of
from nori_adapters.lerobot.pipelines import Pipelines
from nori_bus import Meta
from nori_bus.errors import BusError, printable
from nori_bus.foreign.lerobot import ACTION, STATE, flat_names


@dataclass(frozen=True, kw_only=True)
class Contract:
    policy_type: str
    meta: Meta  # all but what is declared
    vectors: dict[str, int]  # the inputs that the state is split into, with their widths
    declared: Declared = field(default_factory=Declared)  # by the checkpoint itself
    history_stride: int = 1  # training steps from one past observation to the next
    pipelines: Pipelines | None = None  # None if the processors are built, not saved

    @property
    def family(self) -> Family:
        return family_of(self.policy_type)


class _Feature(msgspec.Struct):
    type: str
    shape: tuple[int, ...]


class _Config(msgspec.Struct):
    type: str
    input_features: dict[str, _Feature]
    output_features: dict[str, _Feature]
    n_obs_steps: int = 1
    n_action_steps: int | None = None
    chunk_size: int | None = None
    action_chunk_size: int | None = None  # VQ-BeT's name for it
    temporal_ensemble_coeff: float | None = None
    action_feature_names: Any = None
    dataset_feature_names: dict[str, Any] | None = None
    adapt_to_pi_aloha: bool = False
    inference_action_mode: str | None = "continuous"
    use_visual_memory: bool = False
    use_proprioceptive_memory: bool = False
    memory_frames: int = 1
    memory_stride: int = 1
    joint_signs: list[float] | None = None
    joint_offsets: list[float] | None = None


def read_contract(
    checkpoint: Checkpoint, stats_set: str | None, horizon: int | None, min_images: int | None
) -> Contract:
    config = checkpoint.read("config.json", _Config)
    pipelines = Pipelines(checkpoint, stats_set)
    # The saved processors rename the training data's keys, so the robot uses those, as it does in process.
    rename_map = pipelines.setting("rename_observations_processor", "rename_map") or {}
    robots_name = {policys: robots for robots, policys in rename_map.items()}
    sizes = _image_sizes(checkpoint, config, robots_name, _unused_cameras(config, pipelines, robots_name))
    widths = _vector_widths(checkpoint, config, pipelines)
    state_min, state_max = _state_range(config, pipelines, widths)
    remembers = config.use_visual_memory or config.use_proprioceptive_memory
    stats = {key: {name: row.tolist() for name, row in of.items()} for key, of in pipelines.stats.items()}
    meta = Meta(
        horizon=_horizon(checkpoint, config, pipelines, horizon),
        dof=_dof(checkpoint, config, pipelines),
        cameras=tuple(sizes),
        min_images=_min_images(config, len(sizes), min_images),
        image_sizes=sizes,
        state_dim=sum(widths.values()),
        state_min=state_min,
        state_max=state_max,
        history=config.memory_frames if remembers else config.n_obs_steps,
        supports_rtc=family_of(config.type).guided and config.inference_action_mode == "continuous",
        source=checkpoint.source,
        checkpoint=checkpoint.identity(msgspec.json.encode(stats, order="sorted")),
        extra={"policy_type": config.type, **({"state_parts": widths} if len(widths) > 1 else {})},
    )
    if config.adapt_to_pi_aloha:  # its rows are converted after sampling, so they cannot guide the sampler
        meta = msgspec.structs.replace(meta, supports_rtc=False)
    names = config.dataset_feature_names or {}
    return Contract(
        policy_type=config.type,
        meta=meta,
        vectors={robots_name.get(name, name): width for name, width in widths.items()},
        declared=Declared(
            joints=flat_names(config.action_feature_names or names.get(ACTION)),
            state_names=flat_names(names.get(STATE)),
        ),
        history_stride=config.memory_stride if remembers else 1,
        pipelines=pipelines,
    )


def shortened(longest: int, horizon: int) -> int:
    if not 1 <= horizon <= longest:
        raise BusError("bad_setting", f"horizon={horizon} is not within the 1 to {longest} rows of a chunk")
    return horizon


def _horizon(checkpoint: Checkpoint, config: _Config, pipelines: Pipelines, horizon: int | None) -> int:
    played = config.n_action_steps or config.action_chunk_size or config.chunk_size
    if not played:
        raise checkpoint.refusal(f"is a {printable(config.type)} policy, which predicts no action chunks")
    longest = config.chunk_size or played
    if config.type == "groot":  # it returns no more than it plays, nor than its stats cover
        covered = pipelines.setting("groot_n1_7_pack_inputs_v1", "valid_action_horizon")
        longest = played = min(played, covered or played)
    if horizon is None and config.temporal_ensemble_coeff is not None:
        raise checkpoint.refusal(
            "uses temporal ensembling, which needs a model call for every row; "
            f"to serve plain chunks instead, use --set horizon={longest}"
        )
    return played if horizon is None else shortened(longest, horizon)


def _dof(checkpoint: Checkpoint, config: _Config, pipelines: Pipelines) -> int:
    action = config.output_features.get(ACTION)
    if action is None or len(action.shape) != 1:
        raise checkpoint.refusal("has no flat `action` among its output_features")
    width = width_of(pipelines.stats.get(ACTION, {}))
    if width not in (0, action.shape[0]):
        raise checkpoint.refusal(f"has actions of {action.shape[0]} values, and normalisation stats for {width}")
    return action.shape[0]


def _image_sizes(
    checkpoint: Checkpoint, config: _Config, robots_name: dict[str, str], unused: set[str]
) -> dict[str, tuple[int, int]]:
    sizes = {}
    for name, feature in config.input_features.items():
        if feature.type != "VISUAL" or name in unused:
            continue
        if len(feature.shape) != 3 or feature.shape[0] != 3:
            raise checkpoint.refusal(f"takes {printable(name)} of shape {feature.shape}, and the bus carries RGB")
        sizes[robots_name.get(name, name)] = (feature.shape[1], feature.shape[2])
    return sizes


def _unused_cameras(config: _Config, pipelines: Pipelines, robots_name: dict[str, str]) -> set[str]:
    """A fine-tune lists all its base model's cameras. One with no rename and no stats was never trained on."""
    cameras = {name for name, feature in config.input_features.items() if feature.type == "VISUAL"}
    renamed = cameras & robots_name.keys()
    has_stats = all({name, robots_name[name]} & pipelines.seen_in_training for name in renamed)
    if family_of(config.type).masks_absent_cameras and renamed and has_stats:
        return cameras - renamed - pipelines.seen_in_training
    return {name for name in cameras if ".empty_camera_" in name}  # the policy makes those itself


def _min_images(config: _Config, cameras: int, wanted: int | None) -> int:
    if not family_of(config.type).masks_absent_cameras:
        if wanted not in (None, cameras):
            raise BusError("bad_setting", f"{printable(config.type)} needs all its {cameras} cameras")
        return cameras
    if wanted is not None and not 1 <= wanted <= cameras:
        raise BusError("bad_setting", f"min_images={wanted} is not within 1 to {cameras}")
    return wanted or cameras


def _vector_widths(checkpoint: Checkpoint, config: _Config, pipelines: Pipelines) -> dict[str, int]:
    widths = {}
    for name, feature in sorted(config.input_features.items(), key=lambda item: item[0] != STATE):
        if feature.type in ("STATE", "ENV"):
            if len(feature.shape) != 1:
                raise checkpoint.refusal(f"takes {printable(name)} of shape {feature.shape}, not a flat vector")
            # A fine-tune keeps its base model's input shapes; the stats are of the data that it really saw.
            widths[name] = width_of(pipelines.stats.get(name, {})) or feature.shape[0]
    return widths


def _state_range(config: _Config, pipelines: Pipelines, widths: dict[str, int]) -> Range:
    low, high = training_range(pipelines.stats.get(STATE, {}) if STATE in widths else {})
    if not (config.joint_signs and config.joint_offsets and low):
        return low, high
    rest = len(low) - len(config.joint_signs)
    frame = JointMap(len(low), config.joint_signs + [1] * rest, config.joint_offsets + [0] * rest)
    return frame.range_for_robot((low, high))
