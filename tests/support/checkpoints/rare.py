"""The config of a tiny policy of each of LeRobot's rarer types, given the folder to put its backbone in.

LaWAM and FastWAM take only Hub ids for theirs, so they load only with that folder as the working directory.
"""

import json
from pathlib import Path

from tests.support.checkpoints import backbones
from tests.support.checkpoints.backbones import LAYERS, MROPE, QWEN_VISION, TEXT, UMT5, WAN_VAE, WIDTH, saved
from tests.support.checkpoints.common import CAMERAS, JOINTS, byte_tokenizer
from tests.support.checkpoints.pi import shrink_pi

_ROWS = {"chunk_size": 8, "n_action_steps": 6}
_DOF = len(JOINTS)
_WAN = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"


def _float32(**fields):
    import torch

    return {"dtype": torch.float32, **fields}


def xvla(root):
    stages = {"depths": [1] * 4, "embed_dim": [8, 8, 16, 16], "num_heads": [2] * 4, "num_groups": [2] * 4}
    text = {"vocab_size": 400, "d_model": WIDTH, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64}
    return _ROWS | {
        "florence_config": {"vision_config": stages | {"projection_dim": WIDTH, "window_size": 4}, "text_config": text},
        "tokenizer_name": saved(root / "tokenizer", byte_tokenizer()),
        "hidden_size": WIDTH,
        "depth": 1,
        "num_heads": 2,
        "action_mode": "auto",
        "resize_imgs_with_padding": (64, 64),
    }


def pi0_fast(root):
    shrink_pi()
    return _ROWS | {
        "text_tokenizer_name": backbones.paligemma_tokenizer(root / "tokenizer"),
        "action_tokenizer_name": backbones.fast_tokenizer(root / "fast"),
        "trust_remote_code": True,
        "fast_skip_tokens": 0,
        "max_decoding_steps": 12,
        "temperature": 1.0,  # random weights say one token over and over otherwise
        "validate_action_token_prefix": False,
    }


def fineart_vla(root):
    shrink_pi()
    tokenizer = saved(root / "tokenizer", byte_tokenizer())
    return _ROWS | {"text_tokenizer_name": tokenizer, "image_resolution": (56, 56), "enable_fast_action_loss": False}


def multi_task_dit(root):
    clip = backbones.clip(root / "clip")
    sizes = {"hidden_dim": WIDTH, "num_layers": 1, "num_heads": 2, "horizon": 8, "n_action_steps": 6}
    steps = {"num_inference_steps": 4, "num_integration_steps": 4}
    return sizes | steps | {"vision_encoder_name": clip, "text_encoder_name": clip, "image_crop_shape": (56, 56)}


def evo1(root):
    sizes = dict.fromkeys(("embed_dim", "hidden_dim", "state_hidden_dim"), WIDTH) | {"num_heads": 2, "num_layers": 1}
    vlm = backbones.internvl(root / "internvl")
    return _float32(**_ROWS, **sizes, vlm_model_name=vlm, image_resolution=(56, 56), num_inference_timesteps=4)


def eo1(root):
    pixels = {"image_min_pixels": 56 * 56, "image_max_pixels": 84 * 84}
    return _float32(**_ROWS, **pixels, vlm_base=backbones.qwen2_5_vl(root / "qwen"))


def vla_jepa(root):
    head = {"action_hidden_size": WIDTH, "action_num_layers": 2, "action_num_heads": 2, "action_attention_head_dim": 16}
    return _float32(**_ROWS, **head, qwen_model_name=backbones.qwen3_vl(root / "qwen"), enable_world_model=False)


def _wall(root):
    """The folder of its Qwen, and the config of that with two experts."""
    import transformers as hf

    folder = backbones.qwen2_5_vl(root / "qwen", "<|propri|>", "<|action|>")
    experts = [{"hidden_size": WIDTH, "intermediate_size": 64, "hidden_act": "silu"}] * 2
    action_token_id = hf.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("<|action|>")
    mixture = {"experts": experts, "dim_inputs": [WIDTH] * 2, "noise_scheduler": {}, "action_token_id": action_token_id}
    return folder, json.loads(Path(folder, "config.json").read_text()), mixture


def wall_oss_05(root):
    folder, config, mixture = _wall(root)
    return _float32(
        **_ROWS,
        pretrained_name_or_path=folder,
        vlm_config=config | mixture | {"action_hidden_size": WIDTH},
        camera_key_mapping=dict(zip(CAMERAS, ("face_view", "right_wrist_view"), strict=True)),
    )


def wall_x(root):
    import numpy as np
    from safetensors.numpy import save_file

    folder, config, mixture = _wall(root)
    save_file({"unused": np.zeros(1)}, Path(folder, "model.safetensors"))  # it takes what it finds of a base's weights
    config["text_config"] |= mixture | {"num_experts": 2, "mlp_moe": True, "dof_config": {"arm": 20}}
    Path(folder, "config.json").write_text(json.dumps(config | {"agent_pos_config": {"arm": 20}}))
    return _ROWS | {"pretrained_name_or_path": folder}


def dm05(root):
    folder, config = backbones.gemma3(root / "gemma")
    core = {
        "model_type": "dexbotic_dm05",
        "vlm_config": config.to_dict(),
        "action_config": config.text_config.to_dict(),
    }
    return _float32(**_ROWS, core_config=core, processor_name_or_path=folder)


def lingbot_vla_v2(root):
    from lerobot.policies.lingbot_vla_v2.configuration_lingbot_vla_v2 import SlotMapping

    def slots(key):
        return {f"{key}.arm.position": SlotMapping([{key: {"start": 0, "end": _DOF}}])}

    expert = {"expert_hidden_size": WIDTH, "expert_intermediate_size": 64, "action_head_dim": 16}
    heads = {"action_num_attention_heads": 2, "action_num_key_value_heads": 2}
    images = {"resize_imgs_with_padding": (64, 64), "image_max_pixels": 4096, "image_min_pixels": 4096}
    mixture = {"token_moe_layers": [1], "token_num_experts": 4, "token_top_k": 2, "token_moe_intermediate_size": 16}
    return _float32(
        **_ROWS | expert | heads | images | mixture,
        tokenizer_path=backbones.qwen3_vl(root / "qwen"),
        state_slots=slots("observation.state"),
        action_slots=slots("action"),
    )


def nat_vla(root):
    backbones.lfm2_vl(root / "nat" / "vlm")
    kernels = {"kernel_size": 3, "residual_kernel_size": 3, "last_kernel_size": 3}
    blocks = {"dim": 8, "intermediate_dim": 8, "num_blocks": 1, "group_norm_groups": 2, "attention_context": 4}
    tokenizer = {
        "time_horizon": 8,
        "group_width": 8,
        "encoder": kernels
        | {
            "channels": 1,
            "filters": 4,
            "downsampling_ratios": [4, 4],
            "compress": 2,
            "lstm_layers": 1,
            "latent_dim": 8,
        },
        "quantizer": {"levels": [8, 8, 8, 8], "scales": [2, 1]},
        "decoder": blocks | {"condition_embeddings": 1, "condition_id": 0},
    }
    # With a `pretrained_path`, it does not look for the released weights.
    return _float32(**_ROWS, vlm=str(root / "nat"), action_tokenizer_config=tokenizer, pretrained_path=root)


def g05(root):
    tokenizer, ids = backbones.qwen_tokenizer()
    folder = Path(saved(root / "checkpoint" / "hf_processor", tokenizer))
    added = {str(at): {"content": str(token), "special": True} for at, token in tokenizer.added_tokens_decoder.items()}
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": added}))
    rope = MROPE | {"partial_rotary_factor": 1.0, "mrope_interleaved": True}
    text = TEXT | {"head_dim": 16, "rms_norm_eps": 1e-6, "max_position_embeddings": 4096, "rope_parameters": rope}
    text["layer_types"] = ["full_attention"] * 2
    patches = {"patch_size": 16, "temporal_patch_size": 2, "spatial_merge_size": 2, "num_position_embeddings": 16}
    flow = {"time_convention": "pi_convention", "zero_pad_action_target": False, "num_inference_steps": 4}
    model = {
        "vision": QWEN_VISION | patches,
        "vlm": text,
        "action_expert": text | {"input_dim": 20, "output_dim": 20},
        "proprio_dim": 20,
        "fm": flow | {"horizon_steps": _ROWS["chunk_size"], "action_dim": 20},
        "AT_CONFIG": {"model_arch": {"codebook_size": 4, "n_codebooks": 1}, "parts_meta": {"right_control": 9}},
        "image_token_index": ids["image_token_id"],
        **dict.fromkeys(("pad_token_id", "eos_token_id"), tokenizer.eos_token_id),
    }
    return _float32(
        **_ROWS,
        **dict.fromkeys(("state_slots", "action_slots"), (10, 11, 12, 13, 14, 19)),
        author_model_config=model,
        embodiment="arm",
        action_head="flow",
        discrete_action=False,
        continuous_action=True,
        camera_order=CAMERAS,
        camera_sizes=dict.fromkeys(CAMERAS, (64, 64)),
        normalization_mapping=_modes(STATE="QUANTILES", ACTION="QUANTILES"),
        pretrained_path=root / "checkpoint",
    )


def _modes(**modes):
    from lerobot.configs import NormalizationMode

    return {kind: NormalizationMode(mode) for kind, mode in ({"VISUAL": "IDENTITY"} | modes).items()}


def lawam(root):
    backbones.qwen3_vl(root / "tiny" / "qwen")
    lam = {"dim": WIDTH, "num_heads": 2, "enc_layers": 1, "dec_layers": 1, "image_hw": (64, 64)}
    flow = {"hidden_dim": WIDTH, "num_layers": 2, "attention_heads": 2, "vlm_dim": WIDTH, "vision_dim": WIDTH}
    parts = {"lam": lam, "flow": flow | {"num_vision_tokens": 16}, "dinov3": LAYERS}
    sizes = {f"{part}_{name}": value for part, fields in parts.items() for name, value in fields.items()}
    return sizes | {"base_vlm": "tiny/qwen", "primary_image_features": [CAMERAS[0]], "n_action_steps": 6}


def fastwam(root):
    import diffusers
    import transformers as hf
    from lerobot.policies.fastwam import configuration_fastwam as defaults

    saved(root / _WAN / "vae", diffusers.AutoencoderKLWan(**WAN_VAE))
    saved(root / _WAN / "text_encoder", hf.UMT5EncoderModel(hf.UMT5Config(**UMT5)))
    sizes = {"hidden_dim": 48, "ffn_dim": 64, "text_dim": WIDTH, "num_heads": 2, "attn_head_dim": 24, "num_layers": 1}
    return _float32(
        video_dit_config=defaults.default_video_dit_config(_DOF) | sizes,
        action_dit_config=defaults.default_action_dit_config(_DOF) | sizes,
        tokenizer_model_id=saved(root / "tokenizer", byte_tokenizer()),
        image_size=(64, 128),
        action_dim=_DOF,
        proprio_dim=_DOF,
        action_horizon=8,
        n_action_steps=6,
        num_inference_steps=4,
    )


def longwam(root):
    heads = {"num_attention_heads": 2, "attention_head_dim": 24, "num_layers": 1, "ffn_dim": 64, "freq_dim": 16}
    return _float32(
        video_config=heads | {"text_dim": WIDTH, "in_channels": 48, "out_channels": 48, "patch_size": [1, 2, 2]},
        vae_config=WAN_VAE,
        text_encoder_config=UMT5,
        tokenizer_name=saved(root / "tokenizer", byte_tokenizer()),
        camera_keys=CAMERAS,
        camera_size=(32, 32),
        action_dim=_DOF,
        proprio_dim=_DOF,
        action_hidden_dim=48,
        action_ffn_dim=64,
        past_obs_steps=16,
        action_horizon=8,
        n_action_steps=6,
        num_inference_steps=4,
    )


def _cosmos(root, backbone):
    from lerobot.policies.cosmos3.configuration_cosmos3 import Wan2pt2VAEConfig

    tokenizer = saved(root / "tokenizer", backbones.qwen_tokenizer()[0])
    vae = Wan2pt2VAEConfig(**WAN_VAE)
    return _ROWS | {
        "mot_backbone": backbone,
        "tokenizer_name": tokenizer,
        "vae": vae,
        "fps": 10.0,
        "num_inference_steps": 3,
    }


def cosmos3_nano(root):
    from lerobot.policies.cosmos3.configuration_cosmos3 import Qwen3VLMoTConfig

    text = TEXT | {"head_dim": 16, "rope_parameters": MROPE | {"mrope_interleaved": True}}
    vision = QWEN_VISION | {"deepstack_visual_indexes": [0]}
    return _cosmos(root, Qwen3VLMoTConfig(text_config=text, vision_config=vision, **backbones.qwen_tokenizer()[1]))


def cosmos3_edge(root):
    from lerobot.policies.cosmos3.configuration_cosmos3 import Nemotron3DenseVLMoTConfig

    backbone = Nemotron3DenseVLMoTConfig(
        text_config=TEXT | {"head_dim": 16, "rope_parameters": MROPE},
        vision_config=LAYERS,
        projector_config={"input_hidden_size": WIDTH, "merger_intermediate_size": 64, "out_hidden_size": WIDTH},
        **backbones.qwen_tokenizer()[1],
    )
    return _cosmos(root, backbone) | {"use_state": True}


_BUILDERS = [cosmos3_edge, cosmos3_nano, dm05, eo1, evo1, fastwam, fineart_vla, g05, lawam, lingbot_vla_v2, longwam]
_BUILDERS += [multi_task_dit, nat_vla, pi0_fast, vla_jepa, wall_oss_05, wall_x, xvla]
RARE = {builder.__name__: builder for builder in _BUILDERS}
