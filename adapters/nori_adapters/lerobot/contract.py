"""What a LeRobot checkpoint takes and gives, read from its JSON files and stats alone."""

from dataclasses import dataclass, field

import msgspec

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared, kinds_of_control_mode
from nori_adapters._common.joint_map import JointMap, Range
from nori_adapters._common.stats import training_range, width_of
from nori_adapters.lerobot.config import Config
from nori_adapters.lerobot.dataset import depth_unit_mm
from nori_adapters.lerobot.families import Family, family_of
from nori_adapters.lerobot.faults import check_paths, check_type
from nori_adapters.lerobot.pipelines import Pipelines
from nori_adapters.lerobot.trained import TrainedInputs
from nori_bus import BusError, Meta, printable
from nori_foreign.lerobot import ACTION, STATE, depth_camera, flat_names

# Steps that take one row at a time, and not a chunk, with the width that they give.
_ROW_STEPS = {"xvla_rotation_6d_to_axis_angle": 7}


@dataclass(frozen=True, kw_only=True)
class Contract:
    policy_type: str
    meta: Meta  # all but what is declared
    vectors: dict[str, int]  # the inputs that the state is split into, with their widths
    depths: dict[str, str] = field(default_factory=dict)  # camera -> the input that takes its depth
    depth_unit_mm: int = 1
    declared: Declared = field(default_factory=Declared)  # by the checkpoint itself
    history_stride: int = 1  # training steps from one past observation to the next
    pipelines: Pipelines | None = None  # None if the processors are built, not saved
    stepwise: bool = False  # whether its rows come one by one, from `select_action`
    every_tick: bool = False  # whether the caller has promised a call for each row
    warnings: tuple[str, ...] = ()  # for every reply

    @property
    def family(self) -> Family:
        return family_of(self.policy_type)


def read_contract(
    checkpoint: Checkpoint, stats_set: str | None, horizon: int | None, min_images: int | None, every_tick: bool = False
) -> Contract:
    config = _read_config(checkpoint)
    family, pipelines = family_of(config.type), Pipelines(checkpoint, config, stats_set)
    check_paths(checkpoint, pipelines)
    inputs = TrainedInputs(checkpoint, config, pipelines)
    warnings = pipelines.check(inputs.cameras | inputs.depths, inputs.vectors)
    # The saved processors rename the training data's keys, so the robot uses those, as it does in process.
    robots_name = pipelines.robots_name
    sizes = {robots_name.get(name, name): size for name, size in inputs.cameras.items()}
    depths = {depth_camera(robots_name.get(name, name)): name for name in inputs.depths}
    row_width = next(filter(None, (_ROW_STEPS.get(step.registry_name) for step in pipelines.after)), None)
    stepwise = family.stepwise or every_tick or bool(row_width)
    state_min, state_max = _state_range(config, inputs)
    history = family.history(config)
    meta = Meta(
        horizon=_horizon(checkpoint, config, pipelines, horizon, stepwise, every_tick),
        dof=row_width or _dof(checkpoint, config, pipelines, inputs),
        cameras=tuple(sizes),
        min_images=_min_images(config, len(sizes), min_images),
        image_sizes=sizes,
        depths=tuple(depths),
        depth_sizes={camera: inputs.depths[name] for camera, name in depths.items()},
        state_dim=sum(inputs.vectors.values()),
        state_min=state_min,
        state_max=state_max,
        history=1 if every_tick else history.steps,  # called at every tick, the policy keeps its own
        # Rows that are converted for an Aloha after sampling cannot guide the sampler.
        supports_rtc=family.guided and config.inference_action_mode == "continuous" and not config.adapt_to_pi_aloha,
        source=checkpoint.source,
        checkpoint=_identity(checkpoint, pipelines, stats_set),
        extra={"policy_type": config.type, **({"state_parts": inputs.vectors} if len(inputs.vectors) > 1 else {})},
    )
    names = config.dataset_feature_names or {}
    joints = flat_names(config.action_feature_names or names.get(ACTION))
    return Contract(
        policy_type=config.type,
        meta=meta,
        vectors={robots_name.get(name, name): width for name, width in inputs.vectors.items()},
        depths={camera: robots_name.get(name, name) for camera, name in depths.items()},
        depth_unit_mm=depth_unit_mm(checkpoint) if depths else 1,
        declared=Declared(
            chunk_hz=config.fps,
            joints=joints,
            action_kinds=kinds_of_control_mode(config.control_mode, joints, None, meta.dof),
            state_names=flat_names(names.get(STATE)),
        ),
        history_stride=history.stride,
        pipelines=pipelines,
        stepwise=stepwise,
        every_tick=every_tick,
        warnings=tuple(warnings),
    )


def shortened(longest: int, horizon: int) -> int:
    if not 1 <= horizon <= longest:
        raise BusError("bad_setting", f"horizon={horizon} is not within the 1 to {longest} rows of a chunk")
    return horizon


def _read_config(checkpoint: Checkpoint) -> Config:
    check_type(checkpoint)
    config = checkpoint.read("config.json", Config)
    family = family_of(config.type)
    if fault := family.refusal(config):
        raise checkpoint.refusal(fault)
    if config.n_obs_steps > 1 and family.history(config).steps == 1:
        raise checkpoint.refusal(
            f"cannot be served in chunks: it has n_obs_steps={config.n_obs_steps}, "
            f"and LeRobot gives a {printable(config.type)} policy only the present observation"
        )
    action = config.output_features.get(ACTION)
    if action is None or len(action.shape) != 1:
        raise checkpoint.refusal("has no flat `action` among its output_features")
    return config


def _identity(checkpoint: Checkpoint, pipelines: Pipelines, stats_set: str | None) -> str:
    if pipelines.in_weights:
        return checkpoint.identity(stats_set)
    stats = {key: {name: row.tolist() for name, row in of.items()} for key, of in pipelines.stats.items()}
    return checkpoint.identity(msgspec.json.encode(stats, order="sorted"))


def _horizon(
    checkpoint: Checkpoint, config: Config, pipelines: Pipelines, horizon: int | None, stepwise: bool, every_tick: bool
) -> int:
    family = family_of(config.type)
    played = family.played(config)
    if not played:
        raise checkpoint.refusal(f"is a {printable(config.type)} policy, which predicts no action chunks")
    played = min(played, pipelines.setting("groot_n1_7_pack_inputs_v1", "valid_action_horizon") or played)
    longest = played if stepwise else family.longest(config) or played
    reason = family.needs_every_tick(config)
    if every_tick and not reason:
        raise BusError("bad_setting", "every_tick is for a policy that needs a call for every row; this one does not")
    # A temporal ensemble only smooths chunks that are whole without it.
    has_plain_chunks = config.temporal_ensemble_coeff is not None
    if reason and not every_tick and not (has_plain_chunks and horizon is not None):
        raise checkpoint.refusal(
            f"{reason}, which needs a model call for every row; if the robot calls at every control tick and waits "
            "for the reply, use --set every_tick=true"
            + (f"; to serve plain chunks instead, use --set horizon={longest}" if has_plain_chunks else "")
        )
    if every_tick:
        longest = played = 1
    return played if horizon is None else shortened(longest, horizon)


def _dof(checkpoint: Checkpoint, config: Config, pipelines: Pipelines, inputs: TrainedInputs) -> int:
    declared = config.output_features[ACTION].shape[0]
    width = width_of(inputs.stats(ACTION)) if ACTION in pipelines.stats else 0
    if width not in (0, declared):
        raise checkpoint.refusal(f"has actions of {declared} values, and normalisation stats for {width}")
    return family_of(config.type).dof(config) or declared


def _min_images(config: Config, cameras: int, wanted: int | None) -> int:
    if not family_of(config.type).masks_absent_cameras:
        if wanted not in (None, cameras):
            raise BusError("bad_setting", f"{printable(config.type)} needs all its {cameras} cameras")
        return cameras
    if wanted is not None and not 1 <= wanted <= cameras:
        raise BusError("bad_setting", f"min_images={wanted} is not within 1 to {cameras}")
    return wanted or cameras


def _state_range(config: Config, inputs: TrainedInputs) -> Range:
    low, high = training_range(inputs.stats(STATE) if STATE in inputs.vectors else {})
    if not (config.joint_signs and config.joint_offsets and low):
        return low, high
    rest = len(low) - len(config.joint_signs)
    frame = JointMap(len(low), config.joint_signs + [1] * rest, config.joint_offsets + [0] * rest)
    return frame.range_for_robot((low, high))
