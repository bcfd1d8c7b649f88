"""What differs between LeRobot's policy types, one row a type. `inspect` reads it, so nothing here imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Family:
    """The defaults are what is safe for a type that has no row, such as a plug-in's."""

    # Inputs
    masks_absent_cameras: bool = False
    stacks_cameras: bool = False  # so all frames need one size
    resizes: bool = True  # if not, only a `resize_shape` in its config does
    needs_trained_size: bool = False  # unless its config resizes or crops
    reads_control_tokens: bool = False  # in the instruction, where they would crash it
    masks_padding: bool = True  # of a short instruction in a batch
    # Sampling
    guided: bool = False  # for `inspect` to say; once it is loaded, the policy has the last word
    num_steps: str | None = None  # where the policy reads its number of denoising steps, at every call
    # Given the policy, the shape of the one draw that decides a chunk: empty if there is none, None if there are more.
    noise_shape: Callable[[Any], Shape | None] = lambda policy: None
    cuts_chunk: bool = False  # it returns no more than `n_action_steps` rows
    drops_relative_prefix: bool = False  # when `use_relative_actions` is set, as it takes the rows for stale
    # Loading
    casts_itself: bool = False  # and keeps its delicate layers in float32; others run under autocast
    hides_load_errors: bool = False  # its `from_pretrained` prints the error and returns random weights
    # Speed
    has_fast_path: bool = False  # it sees through torchvision's ResNets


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


_PI = Family(
    masks_absent_cameras=True,
    guided=True,
    num_steps="config.num_inference_steps",
    noise_shape=_padded_chunk,
    casts_itself=True,
    hides_load_errors=True,
)

FAMILIES = {
    "act": Family(resizes=False, noise_shape=lambda policy: (), has_fast_path=True),
    "diffusion": Family(
        stacks_cameras=True,
        resizes=False,
        needs_trained_size=True,
        num_steps="diffusion.num_inference_steps",
        noise_shape=_diffusion_noise,
        has_fast_path=True,
    ),
    "evo1": Family(guided=True),
    "fineart_vla": Family(guided=True),
    "groot": Family(
        stacks_cameras=True,
        reads_control_tokens=True,
        masks_padding=False,
        guided=True,
        num_steps="_groot_model.action_head.num_inference_timesteps",
        noise_shape=_groot_noise,
        drops_relative_prefix=True,
        casts_itself=True,
    ),
    "lingbot_vla_v2": Family(guided=True),
    "molmoact2": Family(
        reads_control_tokens=True,
        guided=True,
        num_steps="config.num_inference_steps",
        noise_shape=_molmoact2_noise,
        cuts_chunk=True,
        casts_itself=True,
    ),
    "multi_task_dit": Family(stacks_cameras=True),
    "nat_vla": Family(guided=True),
    "pi0": _PI,
    "pi05": _PI,
    "pi0_fast": Family(masks_absent_cameras=True, casts_itself=True, hides_load_errors=True),
    "smolvla": Family(masks_absent_cameras=True, guided=True, num_steps="config.num_steps", noise_shape=_padded_chunk),
    "vqbet": Family(stacks_cameras=True, resizes=False, needs_trained_size=True, has_fast_path=True),
}


def family_of(policy_type: str) -> Family:
    return FAMILIES.get(policy_type, Family())
