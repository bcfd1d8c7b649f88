"""What differs between LeRobot's policy types, one row a type. `inspect` reads it, so nothing here imports torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from nori_adapters.lerobot.config import Config

Shape = tuple[int, ...]


class History(NamedTuple):
    steps: int = 1  # observations in a call, the present one included
    stride: int = 1  # training steps from one to the next


def _recent_steps(config: Config) -> History:
    return History(config.n_obs_steps)


@dataclass(frozen=True, kw_only=True)
class Family:
    refusal: Callable[[Config], str | None] = lambda config: None  # why it is not served; follows the model's name
    # Inputs
    history: Callable[[Config], History] = lambda config: History()
    cameras_field: str | None = None  # of its config; if set, it reads only the cameras there
    state_switch: str | None = None  # a field of its config; if false, it reads no state
    masks_absent_cameras: bool = False
    stacks_cameras: bool = False  # so all frames need one size
    resizes: bool = True  # if not, only a resize shape in its config does
    needs_trained_size: bool = False  # unless its config resizes or crops
    reads_control_tokens: bool = False  # in the instruction, where they would crash it
    masks_padding: bool = True  # of a short instruction in a batch
    # Rows
    played: Callable[[Config], int | None] = lambda config: config.n_action_steps or config.chunk_size
    longest: Callable[[Config], int | None] = lambda config: config.chunk_size  # None if it gives only those played
    dof: Callable[[Config], int | None] = lambda config: None  # where that is not the width of its `action`
    # Its stats may be padded to the width of its widest robot, or spread over the slots that all its robots share.
    stats_layout: Literal["robot", "padded", "slots"] = "robot"
    stepwise: bool = False  # only `select_action` runs it
    needs_every_tick: Callable[[Config], str | None] = lambda config: None  # what in it needs a call for each row
    # Sampling
    guided: bool = False  # for `inspect` to say; once it is loaded, the policy has the last word
    num_steps: tuple[str, ...] = ()  # where it reads its number of denoising steps at every call: the first it has
    # Given the policy, the shape of the one draw that decides a chunk: empty if there is none, None if there are more.
    noise_shape: Callable[[Any], Shape | None] = lambda policy: None
    cuts_chunk: bool = False  # it returns no more than `n_action_steps` rows, and that may be raised
    drops_relative_prefix: bool = False  # when `use_relative_actions` is set, as it takes the rows for stale
    # Loading
    casts_itself: bool = False  # by its config's `dtype`; others run under autocast
    mixes_dtypes: bool = False  # and joins them only by CUDA's autocast, so elsewhere it runs in float32
    hides_load_errors: bool = False  # its `from_pretrained` prints the error and returns random weights
    unchanged_since_0_3: bool = False  # so weights with their stats inside still fit it
    dropped_fields: tuple[str, ...] = ()  # that earlier releases saved, and never read
    # Speed
    has_fast_path: bool = False  # it sees through torchvision's ResNets
    # These two name classes for `form_class`, since those import torch, and each its own part of transformers.
    graph_form: str | None = None  # what a recorded graph runs
    lean_form: str | None = None  # what `fast=true` runs
    lean_pays_on_cpu: bool = True  # if not, `fast=true` leaves it exact there, and quick to start


def _refused(why: str) -> Family:
    return Family(refusal=lambda config: f"is a {config.type} policy, {why}")


def _padded_chunk(policy: Any) -> Shape:
    return policy.config.chunk_size, policy.config.max_action_dim


def _diffusion_noise(policy: Any) -> Shape | None:
    config = policy.config  # DDPM draws again at each step
    return (config.horizon, *config.action_feature.shape) if config.noise_scheduler_type == "DDIM" else None


def _groot_noise(policy: Any) -> Shape:
    head = policy._groot_model.action_head
    return head.config.action_horizon, head.action_dim


def _molmoact2_noise(policy: Any) -> Shape | None:
    if policy.config.inference_action_mode != "continuous":
        return None
    return policy._generation_action_horizon(), policy.model.config.max_action_dim


def _pi_memory(config: Config) -> History:
    remembers = config.use_visual_memory or config.use_proprioceptive_memory
    return History(config.memory_frames, config.memory_stride) if remembers else History()


def _flux_commands(config: Config) -> str | None:
    follows = config.condition_on_past_actions or config.action_representation == "delta"
    return "builds on its own last commands" if follows else None


_XVLA_WIDTHS = {"agibot_ee6d": 20, "ee6d": 20, "franka_joint7": 7, "joint": 14, "so101_bimanual": 12}
_NO_ACTION_LAYERS = "has load_action_modules=false, so its action layers would be random; fine-tune it first"

_STEPS = ("config.num_inference_steps",)
_VLA = Family(casts_itself=True, reads_control_tokens=True)
_RESNET = Family(resizes=False, has_fast_path=True, unchanged_since_0_3=True)
_LOOKS_BACK = replace(_RESNET, history=_recent_steps, stacks_cameras=True, needs_trained_size=True)
_PI = Family(
    history=_pi_memory,
    masks_absent_cameras=True,
    guided=True,
    num_steps=_STEPS,
    noise_shape=_padded_chunk,
    casts_itself=True,
    hides_load_errors=True,
)
_COSMOS = replace(
    _VLA,
    refusal=lambda config: None if config.load_action_modules else _NO_ACTION_LAYERS,
    state_switch="use_state",
    num_steps=_STEPS,
)
_PLUG_IN = Family(history=_recent_steps)  # what is safe for a type that has no row

FAMILIES = {
    "act": replace(
        _RESNET,
        needs_every_tick=lambda config: None if config.temporal_ensemble_coeff is None else "uses temporal ensembling",
        noise_shape=lambda policy: (),
        graph_form="speed.forms:Form",
    ),
    "cosmos3_edge": _COSMOS,
    "cosmos3_nano": _COSMOS,
    "diffusion": replace(
        _LOOKS_BACK,
        num_steps=("diffusion.num_inference_steps",),
        noise_shape=_diffusion_noise,
        graph_form="speed.forms:DiffusionForm",
    ),
    "dm05": replace(_VLA, cameras_field="image_keys", num_steps=("config.diffusion_steps",)),
    "eo1": replace(_VLA, num_steps=("config.num_denoise_steps",)),
    "evo1": replace(
        _VLA,
        dof=lambda config: config.postprocess_action_dim,
        stats_layout="padded",
        guided=True,
        num_steps=("model.action_head.num_inference_timesteps",),
    ),
    "fastwam": Family(longest=lambda config: config.action_horizon, num_steps=_STEPS, casts_itself=True),
    "fineart_vla": replace(_PI, hides_load_errors=False),
    "flux3": Family(
        history=_recent_steps,
        cameras_field="camera_keys",
        needs_every_tick=_flux_commands,
        num_steps=_STEPS,
        casts_itself=True,
    ),
    "g05": replace(
        _VLA,
        masks_absent_cameras=True,
        stats_layout="slots",
        num_steps=("backend.model_config.fm.num_inference_steps",),
    ),
    "gaussian_actor": Family(
        resizes=False,
        needs_trained_size=True,
        played=lambda config: 1,
        dof=lambda config: config.num_discrete_actions and config.output_features["action"].shape[0] + 1,
        stepwise=True,
    ),
    "groot": replace(
        _VLA,
        stacks_cameras=True,
        masks_padding=False,
        longest=lambda config: None,
        guided=True,
        num_steps=("_groot_model.action_head.num_inference_timesteps",),
        noise_shape=_groot_noise,
        drops_relative_prefix=True,
        graph_form="speed.forms:GrootForm",
        lean_form="lean.groot:LeanGroot",
    ),
    "lawam": Family(
        state_switch="flow_use_state",
        reads_control_tokens=True,
        played=lambda config: config.n_action_steps or config.action_horizon,
        longest=lambda config: config.action_horizon,
        num_steps=("model.policy_backend.flow.config.num_inference_steps",),
        mixes_dtypes=True,
    ),
    "lingbot_va": _refused(
        "which keeps one robot's whole episode in caches inside its model, fed at every control tick; "
        "run it with lerobot-rollout"
    ),
    "lingbot_vla_v2": replace(_VLA, masks_absent_cameras=True, guided=True, num_steps=("config.num_steps",)),
    "longwam": Family(
        history=lambda config: History(config.past_obs_steps // max(config.video_stride, 1) + 1, config.video_stride),
        longest=lambda config: config.inference_action_horizon or config.action_horizon,
        num_steps=_STEPS,
        casts_itself=True,
    ),
    "molmoact2": replace(
        _VLA,
        guided=True,
        num_steps=_STEPS,
        noise_shape=_molmoact2_noise,
        cuts_chunk=True,
        graph_form="speed.forms:MolmoAct2Form",
    ),
    "multi_task_dit": Family(
        history=_recent_steps,
        stacks_cameras=True,
        resizes=False,
        needs_trained_size=True,
        num_steps=("objective.num_inference_steps", "config.num_integration_steps"),
    ),
    "nat_vla": replace(_VLA, guided=True),
    "pi0": replace(_PI, graph_form="speed.forms:PiForm", lean_form="lean.pi:LeanPi0"),
    "pi05": replace(_PI, graph_form="speed.forms:PiForm", lean_form="lean.pi:LeanPi05"),
    # Its tokens decode to `n_action_steps` rows; another number would stretch them in time.
    "pi0_fast": replace(_PI, longest=lambda config: None, guided=False, num_steps=(), noise_shape=lambda policy: None),
    "praxis": _refused(
        "which needs the frames of every control tick, and reads its video encoder from a pickle; "
        "run it with lerobot-rollout"
    ),
    "smolvla": Family(
        masks_absent_cameras=True,
        guided=True,
        num_steps=("config.num_steps",),
        noise_shape=_padded_chunk,
        unchanged_since_0_3=True,
        graph_form="speed.forms:SmolVlaForm",
        lean_form="lean.smolvla:LeanSmolVla",
        lean_pays_on_cpu=False,  # where its time goes to matrix products
    ),
    "tdmpc": Family(
        resizes=False,
        needs_trained_size=True,
        played=lambda config: max(config.n_action_repeats, config.n_action_steps or 1),
        stepwise=True,  # each plan starts from the last
        unchanged_since_0_3=True,
    ),
    "vla_jepa": replace(_VLA, num_steps=("model.action_model.num_inference_timesteps",)),
    "vqbet": replace(_LOOKS_BACK, played=lambda config: config.action_chunk_size, dropped_fields=("mlp_hidden_dim",)),
    "wall_oss_05": replace(
        _VLA,
        cameras_field="camera_key_mapping",
        dof=lambda config: config.postprocess_action_dim,
        num_steps=("config.num_inference_timesteps",),
    ),
    "wall_x": Family(reads_control_tokens=True),
    "xvla": Family(
        state_switch="use_proprio",
        masks_absent_cameras=True,
        dof=lambda config: _XVLA_WIDTHS.get(str(config.action_mode).lower()),
        num_steps=("config.num_denoising_steps",),
        casts_itself=True,
    ),
    # Types of earlier releases
    "pi0fast": _refused("which LeRobot 0.4 replaced by pi0_fast, with other weights; train it again"),
    "sac": _refused("which LeRobot 0.6 replaced by gaussian_actor; train it again"),
}


def family_of(policy_type: str) -> Family:
    return FAMILIES.get(policy_type, _PLUG_IN)


def form_class(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")
