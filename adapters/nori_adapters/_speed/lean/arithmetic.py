"""One transformer layer as a function of tensors, wide enough for SigLIP, Gemma, Llama, Qwen and a DiT.

Products run in the weights' type. The residual stream, norms and rotations stay in float32. Tokens are
(batch, tokens, width), and queries, keys and values are (batch, tokens, heads, head width).
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Activation = Literal["gelu_tanh", "silu"]

_HIDDEN = -1e30  # added to a score; minus infinity would turn a row with nothing to see into NaN
ALIGNMENT = 8  # a GPU's quick products need rows that are a multiple of this


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor | None

    def apply(self, x: Tensor) -> Tensor:
        return functional.linear(x.to(self.weight.dtype), self.weight, self.bias)


class Norm(NamedTuple):
    eps: float
    centred: bool = False  # a layer norm, and not a root mean square
    weight: Tensor | None = None
    bias: Tensor | None = None

    def apply(self, x: Tensor) -> Tensor:
        if self.centred:
            return functional.layer_norm(x.float(), x.shape[-1:], self.weight, self.bias, self.eps)
        x = x.float()
        x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)
        return x if self.weight is None else x * self.weight


class Design(NamedTuple):
    """All of a layer but its four products."""

    heads: int
    key_heads: int  # 0 if it attends only to its memory
    attention_norm: Norm
    mlp_norm: Norm
    activation: Activation
    query_norm: Norm | None = None
    key_norm: Norm | None = None


class Products(NamedTuple):
    inward: Linear  # queries, keys and values
    outward: Linear
    up: Linear  # with the gate first, if there is one
    down: Linear


class Context(NamedTuple):
    """What a layer reads beside its tokens."""

    cos: Tensor | None = None  # (batch, tokens, head width), of each token's rotation
    sin: Tensor | None = None
    bias: Tensor | None = None  # (batch, tokens or 1, keys), from `attention_bias`
    keys: Tensor | None = None  # the memory, which comes before the layer's own keys and values
    values: Tensor | None = None
    # (batch or 1, tokens or 1, parts, width): the attention's scale and shift; then, if it has six parts, its gate
    # and the same three for the MLP.
    modulation: Tensor | None = None


def attention_bias(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, _HIDDEN)


def modulate(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    return x if scale is None or shift is None else x * (1 + scale) + shift


def run_layer(design: Design, products: Products, x: Tensor, context: Context, with_memory: bool) -> list[Tensor]:
    """The new tokens; `with_memory`, also the keys and values that other layers will attend to."""
    parts: list[Tensor | None] = [] if context.modulation is None else [*context.modulation.unbind(2)]
    scale, shift, gate, mlp_scale, mlp_shift, mlp_gate = parts + [None] * (6 - len(parts))

    queries, own = project(design, products.inward, modulate(design.attention_norm.apply(x), scale, shift), context)
    x = _add(x, products.outward.apply(_attend(queries, own, context)), gate)

    hidden = products.up.apply(modulate(design.mlp_norm.apply(x), mlp_scale, mlp_shift))
    hidden, *gated = torch.split(hidden.float(), products.down.weight.shape[1], -1)
    hidden = functional.silu(hidden) if design.activation == "silu" else functional.gelu(hidden, approximate="tanh")
    x = _add(x, products.down.apply(hidden * gated[0] if gated else hidden), mlp_gate)
    return [x, *(part.contiguous() for part in own)] if with_memory else [x]


def project(design: Design, inward: Linear, normed: Tensor, context: Context) -> tuple[Tensor, list[Tensor]]:
    """The queries, and the keys and values if the layer has its own."""
    heads = torch.unflatten(inward.apply(normed), -1, (design.heads + 2 * design.key_heads, -1))
    if not design.key_heads:
        return _position(heads, design.query_norm, context), []
    queries, keys, values = torch.split(heads, [design.heads, design.key_heads, design.key_heads], 2)
    return _position(queries, design.query_norm, context), [_position(keys, design.key_norm, context), values]


def _position(heads: Tensor, norm: Norm | None, context: Context) -> Tensor:
    x = heads if norm is None else norm.apply(heads)
    if context.cos is not None and context.sin is not None:
        low, high = x.chunk(2, -1)
        x = x * context.cos[:, :, None] + torch.cat([-high, low], -1) * context.sin[:, :, None]
    return x.to(heads.dtype)


def _attend(queries: Tensor, own: list[Tensor], context: Context) -> Tensor:
    bias = context.bias
    if context.keys is None or context.values is None:
        keys, values = own
    elif not own:
        keys, values = context.keys, context.values
    else:
        assert bias is not None
        spare = -queries.shape[1] % ALIGNMENT
        bias = functional.pad(bias, (0, spare), value=_HIDDEN)
        keys, values = (
            functional.pad(torch.cat(pair, 1), (0, 0, 0, 0, 0, spare))
            for pair in zip((context.keys, context.values), own, strict=True)
        )
    if keys.shape[2] == 1 and bias is not None:
        return _attend_to_one_head(queries, keys[:, :, 0], values[:, :, 0], bias)
    if (group := queries.shape[2] // keys.shape[2]) > 1:
        keys, values = keys.repeat_interleave(group, 2), values.repeat_interleave(group, 2)
    mask = None if bias is None else bias[:, None].to(queries.dtype)
    queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
    return functional.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)


def _attend_to_one_head(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """All heads as rows of one product. A fused kernel would leave most of a GPU idle on a chunk's few rows."""
    batch, tokens, heads, width = queries.shape
    scores = torch.unflatten(queries.flatten(1, 2) @ keys.mT, 1, (tokens, heads))
    shares = (scores.float() * width**-0.5 + bias[:, :, None]).softmax(-1).to(values.dtype)
    return torch.bmm(shares.flatten(1, 2), values).reshape(batch, tokens, heads * width)


def _add(x: Tensor, change: Tensor, gate: Tensor | None) -> Tensor:
    return x + (change if gate is None else change * gate)
