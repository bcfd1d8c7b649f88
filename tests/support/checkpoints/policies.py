"""LeRobot checkpoints, saved as `lerobot-train` saves them."""

from types import SimpleNamespace

from tests.support.checkpoints.common import CAMERAS, JOINTS, MEAN, byte_tokenizer, joint_stats, redraw
from tests.support.checkpoints.groot import build_groot_base
from tests.support.checkpoints.molmoact2 import build_original_molmoact2
from tests.support.checkpoints.pi import shrink_pi
from tests.support.checkpoints.rare import RARE
from tests.support.checkpoints.smolvlm import build_smolvlm

IMAGE_SIZE = (64, 64)


def build(policy_type, root, *, seed=0, **changes):
    """The checkpoint's folder, under `root`. `changes` are fields of the policy's config."""
    from contextlib import chdir, nullcontext  # Python 3.10, which the core is tested on, has no chdir

    import torch
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

    images = {name: PolicyFeature(FeatureType.VISUAL, (3, *IMAGE_SIZE)) for name in CAMERAS}
    fields = {
        "input_features": {"observation.state": PolicyFeature(FeatureType.STATE, (len(JOINTS),)), **images},
        "output_features": {"action": PolicyFeature(FeatureType.ACTION, (len(JOINTS),))},
        "device": "cpu",
    }
    config = make_policy_config(policy_type, **fields | _SMALL[policy_type](root) | changes)
    torch.manual_seed(seed)
    folder = root / "checkpoint"
    with chdir(root) if policy_type in ("fastwam", "lawam") else nullcontext():
        policy = get_policy_class(policy_type)(config, **({"checkpoint_dir": folder} if policy_type == "g05" else {}))
    (redraw(policy) if policy_type in ("pi0", "pi05", "smolvla", "tdmpc", *RARE) else policy).save_pretrained(folder)
    data_set = SimpleNamespace(fps=10) if policy_type == "lawam" else None
    for processor in make_pre_post_processors(config, dataset_stats=_stats(config), dataset_meta=data_set):
        for step in processor.steps:
            if hasattr(step, "image_target_size"):  # GR00T's, which names a Hub model by default
                step.model_name = str(root / "qwen")
        processor.save_pretrained(folder)
    return folder


def build_lora(base, folder):
    """A PEFT adapter on the SmolVLA checkpoint `base`, with weights that change its actions."""
    import torch
    from lerobot.policies.factory import make_pre_post_processors
    from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy

    torch.manual_seed(0)
    adapted = SmolVLAPolicy.from_pretrained(base).wrap_with_peft(peft_cli_overrides={"r": 4, "init_type": False})
    adapted.save_pretrained(folder)
    adapted.config.save_pretrained(folder)
    for processor in make_pre_post_processors(adapted.config, base):
        processor.save_pretrained(folder)
    return folder


def _stats(config):
    import torch

    relative = getattr(config, "use_relative_actions", False)
    stats = {name: joint_stats() for name in config.input_features}
    stats["action"] = joint_stats(0 * MEAN if relative else MEAN)
    for camera in config.image_features:
        stats[camera] = {"mean": [[[0.4]], [[0.5]], [[0.6]]], "std": [[[0.2]], [[0.25]], [[0.3]]]}
        if config.input_features[camera].shape[0] == 1:
            stats[camera] = {"mean": [[[800.0]]], "std": [[[400.0]]]}
    return {key: {name: torch.tensor(values) for name, values in of.items()} for key, of in stats.items()}


def _act(root):
    sizes = {"dim_model": 32, "dim_feedforward": 64, "n_encoder_layers": 1, "use_vae": False}
    return {**sizes, "pretrained_backbone_weights": None, "chunk_size": 20, "n_action_steps": 16}


def _diffusion(root):
    return {
        "pretrained_backbone_weights": None,
        "resize_shape": IMAGE_SIZE,
        "use_separate_rgb_encoder_per_camera": False,
        "down_dims": (32, 64),
        "noise_scheduler_type": "DDIM",
        "num_inference_steps": 10,
        "horizon": 16,
        "n_action_steps": 8,
    }


def _vqbet(root):
    from lerobot.configs import FeatureType, PolicyFeature

    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (len(JOINTS),)),
        CAMERAS[0]: PolicyFeature(FeatureType.VISUAL, (3, *IMAGE_SIZE)),  # it takes only one
    }
    sizes = {
        "input_features": inputs,
        "gpt_n_layer": 1,
        "gpt_n_head": 2,
        "gpt_hidden_dim": 32,
        "gpt_input_dim": 32,
        "gpt_output_dim": 32,
    }
    return {**sizes, "pretrained_backbone_weights": None, "crop_shape": (56, 56), "n_obs_steps": 2}


def _tdmpc(root):
    from lerobot.configs import FeatureType, PolicyFeature

    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (len(JOINTS),)),
        "observation.image": PolicyFeature(FeatureType.VISUAL, (3, *IMAGE_SIZE)),  # the only name that it reads
    }
    return {"input_features": inputs, "mlp_dim": 32, "n_gaussian_samples": 64, "cem_iterations": 2}


def _smolvla(root):
    backbone = str(build_smolvlm(root / "smolvlm"))
    return {"vlm_model_name": backbone, "num_vlm_layers": 2, "resize_imgs_with_padding": IMAGE_SIZE}


def _pi(root):
    shrink_pi()
    byte_tokenizer().save_pretrained(root / "tokenizer")
    return {"text_tokenizer_name": str(root / "tokenizer"), "image_resolution": (56, 56)}


def _groot(root):
    return {"base_model_path": str(build_groot_base(root)), "use_bf16": False}


def _molmoact2(root):
    import torch

    return {
        "checkpoint_path": str(build_original_molmoact2(root)),
        "train_mode_vlm": "fft",
        "dtype": torch.float32,
        "max_sequence_length": 1024,
        "normalize_gripper": True,
    }


_SMALL = RARE | {
    "act": _act,
    "diffusion": _diffusion,
    "gaussian_actor": lambda root: {"latent_dim": 32},
    "groot": _groot,
    "molmoact2": _molmoact2,
    "pi0": _pi,
    "pi05": _pi,
    "smolvla": _smolvla,
    "tdmpc": _tdmpc,
    "vqbet": _vqbet,
}
