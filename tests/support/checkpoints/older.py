"""Checkpoints as LeRobot 0.3.3 saved them, with their stats among the weights, and the actions that it gave.

Weights follow from their names, so only the configs and the actions are kept. To record those again:

    pip install --no-deps --target /tmp/old lerobot==0.3.3 imageio deepdiff orderly-set cachebox
    PYTHONPATH=/tmp/old python -m tests.support.checkpoints.older
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np

from tests.support.checkpoints.common import MEAN, STD, joint_stats
from tests.support.checkpoints.reference import scene
from tests.support.checkpoints.smolvlm import build_smolvlm

RECORD = Path(__file__).with_name("lerobot_0_3_3.json")
INSTRUCTION = "pick up the cup, and then put it down on the shelf by the door"  # more tokens than 0.4 keeps

_GPT = {"gpt_n_layer": 1, "gpt_n_head": 2, "gpt_hidden_dim": 32, "gpt_input_dim": 32, "gpt_output_dim": 32}
_SIZES = {
    "act": {"dim_model": 32, "dim_feedforward": 64, "n_encoder_layers": 1, "chunk_size": 4, "n_action_steps": 4},
    "diffusion": {"crop_shape": (56, 56), "down_dims": (32, 64), "num_inference_steps": 5, "n_action_steps": 4},
    "smolvla": {"num_vlm_layers": 2, "resize_imgs_with_padding": (64, 64), "n_action_steps": 4},
    "tdmpc": {"mlp_dim": 32, "n_gaussian_samples": 64, "cem_iterations": 2},
    "vqbet": {**_GPT, "crop_shape": (56, 56), "n_obs_steps": 2},
}


def recorded(policy_type):
    return json.loads(RECORD.read_text())[policy_type]


def camera_of(policy_type):
    return "observation.image" if policy_type == "tdmpc" else "observation.images.side_view"


def steps(policy_type):
    return [scene(seed, (64, 64), [camera_of(policy_type)]) for seed in (0, 1)]


def build_older(policy_type, root):
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class
    from safetensors.torch import save_file

    record, folder = recorded(policy_type), root / "checkpoint"
    config = {"type": policy_type} | record["config"] | _base(policy_type, root)
    folder.mkdir()
    today = {name: value for name, value in config.items() if name != "mlp_hidden_dim"}
    (folder / "config.json").write_text(json.dumps(today))
    policy = get_policy_class(policy_type)(PreTrainedConfig.from_pretrained(folder))
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: values.clone() for name, values in _filled(policy).state_dict().items()}
    assert _digest(weights) == record["weight_names_crc"], "these are not the layers that 0.3.3 had"
    save_file(
        weights | {name: _tensor(values) for name, values in record["stats"].items()}, folder / "model.safetensors"
    )
    return folder


def _base(policy_type, root):
    if policy_type == "smolvla":
        return {"vlm_model_name": str(build_smolvlm(root / "smolvlm"))}
    return {"pretrained_backbone_weights": None} if policy_type == "act" else {}


def _tensor(values):
    import torch

    return torch.tensor(values, dtype=torch.float32)


def _digest(weights):
    return zlib.crc32(" ".join(sorted(name for name in weights if "buffer_" not in name)).encode())


def _filled(policy):
    """Each matrix from its own name; vectors are 1 if they scale, and else 0. VQ-BeT's codebook is a buffer."""
    for name, values in policy.state_dict().items():
        if "buffer_" in name or not values.is_floating_point() or name.endswith(("pos_grid", "pos_enc", "attn.bias")):
            continue
        if values.ndim >= 2:
            random = np.random.RandomState(zlib.crc32(name.encode()))  # the generator whose stream is frozen
            values.copy_(_tensor(random.uniform(-1.5, 1.5, values.shape) * values[0].numel() ** -0.5))
        else:
            values.fill_(name.endswith(("weight", "running_var")))
    return policy.eval()


def _record(policy_type, root):
    import torch
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config

    camera, seen = camera_of(policy_type), steps(policy_type)
    joints = PolicyFeature(FeatureType.STATE, (len(MEAN),))
    config = make_policy_config(
        policy_type,
        input_features={"observation.state": joints, camera: PolicyFeature(FeatureType.VISUAL, (3, 64, 64))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (len(MEAN),))},
        device="cpu",
        **_SIZES[policy_type] | _base(policy_type, root),
    )
    pixels = {"mean": [[[0.4]], [[0.5]], [[0.6]]], "std": [[[0.2]], [[0.25]], [[0.3]]]}
    stats = {"observation.state": joint_stats(), "action": joint_stats(MEAN + 7, STD / 2), camera: pixels}
    stats = {feature: {name: _tensor(values) for name, values in of.items()} for feature, of in stats.items()}
    policy = _filled(get_policy_class(policy_type)(config, dataset_stats=stats))
    policy.save_pretrained(root)
    queue = policy._action_queue if policy_type == "act" else policy._queues["action"]
    for step in seen[-config.n_obs_steps :]:
        queue.clear()
        torch.manual_seed(7)
        image = torch.tensor(step.images[camera]).permute(2, 0, 1)[None].contiguous() / 255
        batch = {camera: image, "observation.state": _tensor(step.state)[None], "task": INSTRUCTION}
        rows = [policy.select_action(dict(batch))]
    while queue:
        rows.append(policy.select_action(dict(batch)))
    saved = json.loads((root / "config.json").read_text())
    return {
        "config": {name: value for name, value in saved.items() if name != "vlm_model_name"},
        "stats": {name: values.tolist() for name, values in policy.state_dict().items() if "buffer_" in name},
        "weight_names_crc": _digest(policy.state_dict()),
        "actions": torch.cat(rows).tolist(),
    }


if __name__ == "__main__":
    from importlib.metadata import version

    assert version("lerobot") == "0.3.3"
    with tempfile.TemporaryDirectory() as folder:
        lines = [f'"{name}": {json.dumps(_record(name, Path(folder, name)))}' for name in _SIZES]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
