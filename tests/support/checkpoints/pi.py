"""pi0, pi0-FAST and pi0.5 have their sizes in LeRobot's source, not in their configs."""

import functools


@functools.cache
def shrink_pi():
    """From now on, this process builds the real classes with tiny sizes."""
    from lerobot.policies.pi0 import modeling_pi0
    from lerobot.policies.pi0_fast import modeling_pi0_fast
    from lerobot.policies.pi05 import modeling_pi05

    for module in (modeling_pi0, modeling_pi05, modeling_pi0_fast):
        sizes = module.GemmaConfig(width=32, depth=2, mlp_dim=64, num_heads=8, num_kv_heads=1, head_dim=8)
        module.get_gemma_config = lambda variant, sizes=sizes: sizes
        for name in {"PaliGemmaForConditionalGenerationWithPiGemma", "PiGemmaForCausalLM"} & vars(module).keys():
            setattr(module, name, functools.partial(_shrunk, getattr(module, name)))


def _shrunk(model_class, config):
    getattr(config, "text_config", config).vocab_size = 320
    if vision := getattr(config, "vision_config", None):
        vision.hidden_size = vision.intermediate_size = vision.projection_dim = 32
        vision.num_hidden_layers = vision.num_attention_heads = 2
    return model_class(config=config)
