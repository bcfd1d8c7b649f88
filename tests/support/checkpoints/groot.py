"""A tiny GR00T N1.7, laid out as NVIDIA lays its own out."""

import json

import numpy as np

from tests.support.checkpoints.common import MEAN, STD, byte_tokenizer, chat_template, joint_stats, redraw

_GROUPS = {"single_arm": slice(0, 5), "gripper": slice(5, 6)}
_ROWS = 16


def build_nvidia_groot(root, *, relative=False, tags=("new_embodiment",), **sizes):
    """With `relative`, the arm's actions are relative to the state, with stats for each row."""
    folder = build_groot_base(root, **sizes)
    representations = ["RELATIVE" if relative else "ABSOLUTE", "ABSOLUTE"]
    embodiment = {
        "video": {"delta_indices": [0], "modality_keys": ["front", "wrist"]},
        "state": {"delta_indices": [0], "modality_keys": list(_GROUPS)},
        "action": {
            "delta_indices": list(range(_ROWS)),
            "modality_keys": list(_GROUPS),
            "action_configs": [{"rep": rep, "type": "NON_EEF", "format": "DEFAULT"} for rep in representations],
        },
    }
    groups = {name: joint_stats(MEAN[part], STD[part]) for name, part in _GROUPS.items()}
    reach = np.linspace(20, 30, _ROWS)[:, None] * np.ones(5)
    stats = {"state": groups, "action": groups, "relative_action": {"single_arm": joint_stats(0 * reach, reach)}}
    arguments = {
        "modality_configs": dict.fromkeys(tags, embodiment),
        "use_relative_action": relative,
        "max_action_horizon": 40,
        "image_target_size": [64, 64],
        "image_crop_size": [58, 58],
        "use_albumentations": True,
        "shortest_image_edge": 64,
        "crop_fraction": 0.95,
        "letter_box_transform": True,
    }
    (folder / "processor_config.json").write_text(json.dumps({"processor_kwargs": arguments}))
    (folder / "statistics.json").write_text(json.dumps(dict.fromkeys(tags, stats)))
    return folder


def build_groot_base(root, **sizes):
    import torch
    from lerobot.policies.groot.groot_n1_7 import GR00T_N1_7_DEFAULTS, GR00TN17, GR00TN17Config

    attention = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 16}
    config = GR00TN17Config(
        model_name=str(_build_qwen(root / "qwen")),
        dtype="float32",
        backbone_embedding_dim=32,
        hidden_size=32,
        input_embedding_dim=32,
        select_layer=2,
        diffusion_model_cfg=GR00T_N1_7_DEFAULTS["diffusion_model_cfg"] | attention | {"output_dim": 32},
        vl_self_attention_cfg=GR00T_N1_7_DEFAULTS["vl_self_attention_cfg"] | attention,
        **sizes,
    )
    torch.manual_seed(0)
    redraw(GR00TN17(config, load_backbone_weights=False)).save_pretrained(root / "nvidia")
    return root / "nvidia"


def _build_qwen(folder):
    import transformers as hf

    image = "<|vision_start|><|image_pad|><|vision_end|>"
    markers = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
    tokenizer = byte_tokenizer(markers, chat_template=chat_template(image))
    tokenizer.save_pretrained(folder)
    names = ["image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id"]
    sizes = {"hidden_size": 32, "intermediate_size": 64}
    hf.Qwen3VLConfig(
        text_config={
            **sizes,
            "vocab_size": len(tokenizer),
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]},
        },
        vision_config={**sizes, "depth": 2, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]},
        **dict(zip(names, tokenizer.convert_tokens_to_ids(markers), strict=True)),
    ).save_pretrained(folder)
    hf.Qwen2VLImageProcessor(patch_size=16).save_pretrained(folder)
    hf.Qwen3VLVideoProcessor().save_pretrained(folder)
    return folder
