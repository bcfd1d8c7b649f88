"""Tiny models for LeRobot's rarer types to be built on. Each function gives the folder, as a string."""

import json

from tests.support.checkpoints.common import byte_tokenizer, chat_template, redraw

WIDTH = 32
LAYERS = {"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {**LAYERS, "num_key_value_heads": 2, "vocab_size": 400}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
QWEN_VISION = {"hidden_size": WIDTH, "intermediate_size": 64, "depth": 2, "num_heads": 2, "out_hidden_size": WIDTH}
WAN_VAE = {
    "base_dim": 4,
    "decoder_base_dim": 4,
    "z_dim": 48,
    "num_res_blocks": 1,
    "is_residual": True,
    "in_channels": 12,
    "out_channels": 12,
    "patch_size": 2,
    "scale_factor_spatial": 16,
    "latents_mean": [0.0] * 48,
    "latents_std": [1.0] * 48,
}
UMT5 = {"vocab_size": 400, "d_model": WIDTH, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}

_QWEN_MARKERS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}
_FAST_CODE = '''
from tokenizers import Tokenizer, decoders, models
from transformers import ProcessorMixin


class TinyFast(ProcessorMixin):
    """What pi0-FAST reads of the FAST tokenizer. Each token is one coefficient."""

    attributes = []
    min_token, scale = -160, 100

    def __init__(self):
        self.chat_template = None
        self.bpe_tokenizer = Tokenizer(models.WordLevel({chr(at): at for at in range(320)}, unk_token="a"))
        self.bpe_tokenizer.decoder = decoders.Fuse()
        decode = self.bpe_tokenizer.decode
        self.bpe_tokenizer = type("Bpe", (), {"decode": staticmethod(lambda ids: decode(ids.tolist()))})

    def save_pretrained(self, folder):
        import shutil

        shutil.copytree(self.folder, folder, dirs_exist_ok=True)

    @classmethod
    def from_pretrained(cls, folder, **options):
        tokenizer = cls()
        tokenizer.folder = folder
        return tokenizer
'''


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def qwen_tokenizer(*more):
    """And the ids of its markers, by the names that a config has for them."""
    template = chat_template("<|vision_start|><|image_pad|><|vision_end|>")
    template = template.replace("{% for part", "{{ message.content if message.content is string }}{% for part", 1)
    template = template.replace("in message.content %}", "in message.content if part is mapping %}")
    tokenizer = byte_tokenizer([*_QWEN_MARKERS.values(), *more], chat_template=template)
    return tokenizer, {name: tokenizer.convert_tokens_to_ids(token) for name, token in _QWEN_MARKERS.items()}


def qwen3_vl(folder):
    import transformers as hf

    tokenizer, ids = qwen_tokenizer()
    config = hf.Qwen3VLConfig(
        text_config=TEXT | {"head_dim": 16, "rope_parameters": MROPE},
        vision_config=QWEN_VISION | {"deepstack_visual_indexes": [0]},
        **ids,
    )
    images, videos = hf.Qwen2VLImageProcessor(patch_size=16), hf.Qwen3VLVideoProcessor()
    processor = hf.Qwen3VLProcessor(images, tokenizer, videos, chat_template=tokenizer.chat_template)
    return saved(folder, redraw(hf.Qwen3VLForConditionalGeneration(config)), processor)


def qwen2_5_vl(folder, *more_tokens):
    import transformers as hf

    tokenizer, ids = qwen_tokenizer(*more_tokens)
    text = TEXT | {"rope_parameters": MROPE, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = hf.Qwen2_5_VLConfig(text_config=text, vision_config=QWEN_VISION | {"fullatt_block_indexes": [1]}, **ids)
    images = hf.Qwen2VLImageProcessor(min_pixels=56 * 56, max_pixels=84 * 84)
    processor = hf.Qwen2_5_VLProcessor(
        images, tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=tokenizer.chat_template
    )
    return saved(folder, redraw(hf.Qwen2_5_VLForConditionalGeneration(config)), processor)


def clip(folder):
    import transformers as hf

    tokenizer = byte_tokenizer()
    text = LAYERS | {"vocab_size": 400, "bos_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    config = hf.CLIPConfig(text_config=text, vision_config=LAYERS | {"image_size": 56, "patch_size": 14})
    return saved(folder, hf.CLIPModel(config), tokenizer)


def internvl(folder):
    import transformers as hf

    tokenizer = byte_tokenizer(["<img>", "</img>", "<IMG_CONTEXT>"])
    config = hf.InternVLConfig(
        text_config=TEXT | {"model_type": "qwen2"},
        vision_config=LAYERS | {"image_size": [56, 56], "patch_size": [14, 14]},
        image_token_id=tokenizer.convert_tokens_to_ids("<IMG_CONTEXT>"),
        image_seq_length=4,
    )
    return saved(folder, hf.InternVLModel(config), tokenizer)


def gemma3(folder):
    """And its config."""
    import transformers as hf

    markers = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = byte_tokenizer(extra_special_tokens=markers, chat_template=chat_template("<start_of_image>"))
    images = hf.Gemma3ImageProcessor(size={"height": 56, "width": 56})
    config = hf.Gemma3Config(
        text_config=TEXT | {"head_dim": 16},
        vision_config=LAYERS | {"image_size": 56, "patch_size": 14},
        mm_tokens_per_image=4,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in markers.items()},
    )
    processor = hf.Gemma3Processor(images, tokenizer, chat_template=tokenizer.chat_template, image_seq_length=4)
    return saved(folder, processor), config


def lfm2_vl(folder):
    import transformers as hf

    markers = {
        "image_token": "<image>",
        "image_start_token": "<|image_start|>",
        "image_end_token": "<|image_end|>",
        "image_thumbnail": "<|img_thumbnail|>",
    }
    tokenizer = byte_tokenizer(extra_special_tokens=markers, bos_token="<|startoftext|>")
    layers = {"layer_types": ["conv", "full_attention"], "eos_token_id": tokenizer.eos_token_id}
    config = hf.Lfm2VlConfig(
        text_config=TEXT | layers | {"model_type": "lfm2", "tie_word_embeddings": False},
        vision_config=LAYERS | {"model_type": "siglip2_vision_model", "vision_use_head": False},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        projector_hidden_size=WIDTH,
        tie_word_embeddings=False,  # tied and random, it would say its last token over and over
    )
    images = hf.Lfm2VlImageProcessor(do_image_splitting=False, min_image_tokens=128, max_image_tokens=256)
    return saved(folder, config, hf.Lfm2VlProcessor(images, tokenizer))


def paligemma_tokenizer(folder):
    """With a token for each of the 320 that the shrunk model can say."""
    import transformers as hf
    from tokenizers.pre_tokenizers import ByteLevel

    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>", "<bos>", *(f"<{at}>" for at in range(62))]
    vocab = {token: at for at, token in enumerate(tokens)}
    return saved(folder, hf.Qwen2Tokenizer(vocab=vocab, merges=[], bos_token="<bos>"))


def fast_tokenizer(folder):
    """Code that comes with a checkpoint, as the released one is."""
    folder.mkdir()
    (folder / "tiny_fast.py").write_text(_FAST_CODE)
    config = {"processor_class": "TinyFast", "auto_map": {"AutoProcessor": "tiny_fast.TinyFast"}}
    (folder / "processor_config.json").write_text(json.dumps(config))
    return str(folder)
