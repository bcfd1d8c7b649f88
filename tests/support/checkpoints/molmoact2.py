"""A tiny MolmoAct2, laid out as Ai2's Hugging Face checkpoints are."""

import json

from tests.support.checkpoints.common import NORM_TAG, byte_tokenizer, chat_template, joint_stats, redraw

_TOKEN_IDS = {
    "image_patch_id": "<im_patch>",
    "image_col_id": "<im_col>",
    "image_start_token_id": "<im_start>",
    "image_end_token_id": "<im_end>",
    "image_low_res_id": "<im_low>",
    "low_res_image_start_token_id": "<low_res_im_start>",
    "frame_start_token_id": "<frame_start>",
    "frame_end_token_id": "<frame_end>",
    "action_output_token_id": "<action_output>",
    "action_start_token_id": "<action_start>",
    "action_end_token_id": "<action_end>",
    "state_start_token_id": "<state_start>",
    "state_end_token_id": "<state_end>",
    "state_token_start_id": "<state_0>",
}
_DEPTH_TOKEN_IDS = {
    "depth_output_token_id": "<depth_output>",
    "depth_start_token_id": "<depth_start>",
    "depth_end_token_id": "<depth_end>",
    "depth_token_start_id": "<depth_0>",
}
_DEPTHS = 8


def build_original_molmoact2(root, *, depth=False):
    """With `depth`, it reasons about a grid of 2x2 depths first."""
    import torch
    from lerobot.policies.molmoact2.molmoact2_hf_model import modeling_molmoact2

    folder = root / "original"
    markers = [*_TOKEN_IDS.values(), *(f"<state_{at}>" for at in range(1, 256)), "<|image|>"]
    if depth:
        markers += [*_DEPTH_TOKEN_IDS.values(), *(f"<depth_{at}>" for at in range(1, _DEPTHS))]
    tokenizer = byte_tokenizer(markers, chat_template=chat_template("<|image|>"))
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    model = redraw(modeling_molmoact2.MolmoAct2ForConditionalGeneration(_config(tokenizer, depth)))
    if depth:
        _end_depth_at_once(model)
    model.save_pretrained(folder)
    images = {"crop_mode": "resize", "size": {"height": 56, "width": 56}}
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    robot = {
        "action_stats": joint_stats(),
        "state_stats": joint_stats(),
        "camera_keys": [],
        "action_horizon": 30,
        "setup_type": "one arm",
        "control_mode": "absolute joint pose",
    }
    stats = {"norm_mode": "q01_q99", "metadata_by_tag": {NORM_TAG: robot}}
    (folder / "norm_stats.json").write_text(json.dumps(stats))
    return folder


def _end_depth_at_once(model):
    """Random weights would never write the closing token. One feature is held high, and makes it the likeliest."""
    model.model.transformer.wte.embedding.data[:, 0] = 8
    model.lm_head.weight.data[:, 0] = 0
    model.lm_head.weight.data[model.config.depth_end_token_id, 0] = 10


def _config(tokenizer, depth):
    from lerobot.policies.molmoact2.molmoact2_hf_model.configuration_molmoact2 import MolmoAct2Config

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "head_dim": 16}
    sizes["num_key_value_heads"] = 2
    layers = {**sizes, "num_hidden_layers": 2}
    token_ids = _TOKEN_IDS | (_DEPTH_TOKEN_IDS if depth else {})
    return MolmoAct2Config(
        vit_config={**layers, "image_default_input_size": (56, 56), "image_num_pos": 16},
        adapter_config={**sizes, "vit_layers": (-1, -2), "text_hidden_size": 32},
        text_config={**layers, "vocab_size": len(tokenizer), "additional_vocab_size": 8},
        action_expert_config={"hidden_size": 32, "num_layers": 2, "num_heads": 2, "ffn_multiple_of": 16},
        n_obs_steps=1,
        action_mode="continuous",
        num_state_tokens=256,
        **({"enable_depth_reasoning": True, "num_depth_codes": 4, "num_depth_tokens": _DEPTHS} if depth else {}),
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in token_ids.items()},
    )
