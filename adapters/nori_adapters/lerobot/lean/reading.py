"""transformers' layers, read into lean ones. Anything of a type that is not known here is refused, never skipped."""

from typing import Any

from torch import Tensor, nn

from nori_adapters._speed.lean.arithmetic import Activation, Context, Design, Norm
from nori_adapters._speed.lean.layers import Layer, Layers
from nori_adapters._speed.lean.weights import NotCovered

_ACTIVATIONS: dict[str, Activation] = {
    "gelu-approximate": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
}


def activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise NotCovered(f"the activation {name}")
    return _ACTIVATIONS[name]


def refuse_options(config: Any, **covered: object) -> None:
    for name, value in covered.items():
        if (found := getattr(config, name, value)) != value:
            raise NotCovered(f"{name}={found}")


def norm(module: Any) -> Norm:
    kind = type(module).__name__
    if kind == "LayerNorm":
        return Norm(module.eps, True, _float(module.weight), _float(module.bias))
    if kind in ("LlamaRMSNorm", "Qwen3VLTextRMSNorm"):
        return Norm(module.variance_epsilon, weight=_float(module.weight))
    if kind == "PiGemmaRMSNorm":  # one that depends on time has no weight, and gets a modulation
        return Norm(module.eps, weight=1 + module.weight.detach().float() if module.dense is None else None)
    raise NotCovered(f"norms of type {kind}")


def _float(parameter: nn.Parameter | None) -> Tensor | None:
    return None if parameter is None else parameter.detach().float()


def decoder_layer(layers: Layers, source: Any, *, tokens_vary: bool, crosses: bool = False) -> Layer:
    """Gemma's, Llama's or Qwen's. One that `crosses` attends only to its memory."""
    attention, mlp = source.self_attn, source.mlp
    design = Design(
        heads=attention.q_proj.out_features // attention.head_dim,
        key_heads=0 if crosses else attention.k_proj.out_features // attention.head_dim,
        attention_norm=norm(source.input_layernorm),
        mlp_norm=norm(source.post_attention_layernorm),
        activation=activation(mlp.config.hidden_act),
        query_norm=norm(attention.q_norm) if hasattr(attention, "q_norm") else None,
        key_norm=norm(attention.k_norm) if hasattr(attention, "k_norm") else None,
    )
    inward = [attention.q_proj] if crosses else [attention.q_proj, attention.k_proj, attention.v_proj]
    products = [inward, [attention.o_proj], [mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]
    return layers.layer(design, products, tokens_vary=tokens_vary)


class Siglip:
    """From a SigLIP's embedded patches to its last norm."""

    def __init__(self, layers: Layers, tower: Any) -> None:
        self._layers = []
        for source in tower.encoder.layers:
            attention = source.self_attn
            norms = norm(source.layer_norm1), norm(source.layer_norm2)
            design = Design(attention.num_heads, attention.num_heads, *norms, activation(tower.config.hidden_act))
            inward = [attention.q_proj, attention.k_proj, attention.v_proj]
            products = [inward, [attention.out_proj], [source.mlp.fc1], [source.mlp.fc2]]
            self._layers.append(layers.layer(design, products, tokens_vary=False))
        self._last_norm = norm(tower.post_layernorm)

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self._layers:
            x = layer(x, Context())
        return self._last_norm.apply(x)
