"""Checkpoints of the released sizes and types, with random weights. Nothing is downloaded."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

from benchmarks.gpu.work import FRAME_SIZE, INSTRUCTIONS
from tests.support import checkpoints as tiny
from tests.support.checkpoints.common import byte_tokenizer, joint_stats, redraw
from tests.support.checkpoints.groot import build_groot_base
from tests.support.checkpoints.smolvlm import build_smolvlm

# The words of the models' own prompts. A released tokenizer has a token for each; with one for each byte, prompts
# would be four times as long.
_PROMPT_WORDS = """Task State Action user assistant The task is to setup current state of the robot expected control
mode Given these what action should take complete one arm absolute joint pose"""
_MARKERS = ("<setup_start>", "<setup_end>", "<control_start>", "<control_end>")


def save(name: str, root: Path, device: str, full_size: bool) -> Path:
    """The folder of a LeRobot checkpoint. MolmoAct2's is built on Ai2's own, which is `root / "original"`."""
    torch.manual_seed(0)
    if not full_size:
        return Path(tiny.build(name, root, input_features=_inputs()))
    with torch.device(device):
        if name in BASES:
            model, folder = BASES[name](root)
            (folder / "model.safetensors").unlink(missing_ok=True)
            redraw(model).bfloat16().save_pretrained(folder)
            del model
    config = full_config(name, root, device)
    policy = get_policy_class(name)(config)
    if name in ("pi0", "pi05"):  # pi0.5's gates start at zero, which would cut its actions off from its inputs
        redraw(policy)
    stats = {key: joint_stats() for key in ("observation.state", "action")}
    tensors = {key: {kind: torch.tensor(values) for kind, values in of.items()} for key, of in stats.items()}
    before, after = make_pre_post_processors(config, dataset_stats=tensors)
    for step in before.steps:
        if hasattr(step, "image_target_size"):  # GR00T's, which names a Hub model by default
            step.model_name = str(root / "qwen")
    for part in (policy, before, after):
        part.save_pretrained(root / "checkpoint")
    return root / "checkpoint"


def with_compile_model(checkpoint: Path) -> Path | None:
    """The same checkpoint as though it were trained with `compile_model=true`, if its type has that."""
    config = json.loads((checkpoint / "config.json").read_text())
    if "compile_model" not in config:
        return None
    folder = checkpoint.with_name("compiled")
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"compile_model": True}))
    for file in checkpoint.iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    return folder


def full_config(name: str, root: Path, device: str) -> Any:
    by_name: dict[str, dict[str, Any]] = {
        "pi0": {"text_tokenizer_name": str(root / "tokenizer"), "dtype": torch.bfloat16},
        "pi05": {"text_tokenizer_name": str(root / "tokenizer"), "dtype": torch.bfloat16},
        "smolvla": {"vlm_model_name": str(root / "smolvlm"), "load_vlm_weights": True},
        "groot": {"base_model_path": str(root / "nvidia")},
        "molmoact2": {"checkpoint_path": str(root / "original"), "train_mode_vlm": "fft", "normalize_gripper": True},
    }
    fields = by_name[name]
    if "text_tokenizer_name" in fields:
        byte_tokenizer().save_pretrained(root / "tokenizer")
        _add_words(root / "tokenizer")
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (len(tiny.JOINTS),))}
    return make_policy_config(name, input_features=_inputs(), output_features=outputs, device=device, **fields)


def _inputs() -> dict[str, Any]:
    cameras = {name: PolicyFeature(FeatureType.VISUAL, (3, *FRAME_SIZE)) for name in tiny.CAMERAS}
    return {**cameras, "observation.state": PolicyFeature(FeatureType.STATE, (len(tiny.JOINTS),))}


def _add_words(folder: Path) -> None:
    tokenizer = hf.Qwen2Tokenizer.from_pretrained(folder)
    words = sorted({*_PROMPT_WORDS.split(), *" ".join(INSTRUCTIONS).split()})
    tokenizer.add_tokens([*_MARKERS, *words, *(f" {word}" for word in words)])
    tokenizer.save_pretrained(folder)


def _smolvlm(root: Path) -> tuple[Any, Path]:
    """SmolVLM2-500M."""
    folder = build_smolvlm(root / "smolvlm")
    _add_words(folder)
    config = hf.SmolVLMConfig.from_pretrained(folder)
    config.scale_factor = 4
    config.text_config.update(_sizes(960, 2560, 15) | {"num_hidden_layers": 32, "vocab_size": 49280})
    config.text_config.update({"num_key_value_heads": 5, "head_dim": 64})
    config.vision_config.update(_sizes(768, 3072, 12) | {"num_hidden_layers": 12, "image_size": 512})
    return hf.SmolVLMForConditionalGeneration(config), folder


def _groot(root: Path) -> tuple[Any, Path]:
    """LeRobot has the sizes of the action head and of Cosmos-Reason2-2B. The tokens' numbers are our tokenizer's."""
    from lerobot.policies.groot import groot_n1_7

    with torch.device("cpu"):
        folder, qwen = build_groot_base(root), root / "qwen"
    _add_words(qwen)
    numbers = {key: n for key, n in vars(hf.Qwen3VLConfig.from_pretrained(qwen)).items() if key.endswith("_token_id")}
    backbone = groot_n1_7._cosmos_reason2_qwen3_vl_config()
    backbone.update(numbers)
    backbone.save_pretrained(qwen)
    return groot_n1_7.GR00TN17(groot_n1_7.GR00TN17Config(model_name=str(qwen)), load_backbone_weights=False), folder


def _molmoact2(root: Path) -> tuple[Any, Path]:
    """About Ai2's size: a language model of 4B, SigLIP at 378 pixels, and an expert of 36 layers."""
    from lerobot.policies.molmoact2.molmoact2_hf_model import modeling_molmoact2 as modeling

    with torch.device("cpu"):
        folder = tiny.build_original_molmoact2(root)
    _add_words(folder)
    images = {"crop_mode": "resize", "size": {"height": 378, "width": 378}}
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    grown = {
        "vit_config": {"image_num_pos": 729},
        "adapter_config": {"intermediate_size": 9728, "text_hidden_size": 2560},
        "text_config": _sizes(2560, 9728, 32) | {"num_hidden_layers": 36, "num_key_value_heads": 8, "qkv_bias": False},
        "action_expert_config": {"hidden_size": 768, "num_layers": 36, "num_heads": 8},
    }
    config = modeling.MolmoAct2Config(**json.loads((folder / "config.json").read_text()) | grown)
    return modeling.MolmoAct2ForConditionalGeneration._from_config(config, dtype=torch.bfloat16), folder


def _sizes(width: int, mlp_width: int, heads: int) -> dict[str, Any]:
    return {"hidden_size": width, "intermediate_size": mlp_width, "num_attention_heads": heads}


# The models that a checkpoint is built on, each with the folder that has all of it but its weights.
BASES = {"smolvla": _smolvlm, "groot": _groot, "molmoact2": _molmoact2}
