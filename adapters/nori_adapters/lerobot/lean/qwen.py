"""GR00T's backbone: a Qwen3-VL, as far as the layer that the action head reads."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.qwen3_vl import modeling_qwen3_vl

from nori_adapters._speed.lean.arithmetic import Context, Design, attention_bias
from nori_adapters._speed.lean.layers import Layer, Layers
from nori_adapters.lerobot.lean.reading import activation, decoder_layer, norm
from nori_adapters.lerobot.speed.forms import Inputs

_KEPT_LAYOUTS = 32  # of frames and words in a prompt


class _Merger:
    """From a square of patches to one token."""

    def __init__(self, layers: Layers, source: Any) -> None:
        self._norm, self._width = norm(source.norm), source.hidden_size
        self._norm_width = source.norm.normalized_shape[0]
        self._first, self._second = layers.projection(source.linear_fc1), layers.projection(source.linear_fc2)

    def __call__(self, patches: Tensor) -> Tensor:
        squares = self._norm.apply(patches.reshape(-1, self._norm_width)).view(-1, self._width)
        return self._second(functional.gelu(self._first(squares))).float()


class Qwen:
    def __init__(self, layers: Layers, model: Any) -> None:
        self._model, visual = model, model.visual
        self._patches = layers.projection(visual.patch_embed.proj)
        self._vision_layers = [_vision_layer(layers, block, visual.config) for block in visual.blocks]
        self._merger = _Merger(layers, visual.merger)
        early = zip(visual.deepstack_visual_indexes, visual.deepstack_merger_list, strict=True)
        self._early_mergers = {depth: _Merger(layers, merger) for depth, merger in early}
        self._text_layers = [decoder_layer(layers, layer, tokens_vary=True) for layer in model.language_model.layers]
        self._layout = lru_cache(_KEPT_LAYOUTS)(self._lay_out)

    def positions(self, inputs: Inputs) -> Inputs:
        """All that transformers works out in Python from the tokens, so that the rest needs no look at them."""
        is_image = inputs["input_ids"] == self._model.config.image_token_id
        kinds = torch.where(inputs["present"], is_image.long(), -1)
        grid = tuple(inputs["image_grid_thw"][0].tolist())  # all frames are of one size
        return {"is_image": is_image, **self._layout(tuple(map(tuple, kinds.tolist())), grid)}

    def __call__(self, inputs: Inputs) -> Tensor:
        is_image, language = inputs["is_image"], self._model.language_model
        seen, early = self._see(inputs)
        source = (is_image.flatten().cumsum(0) - 1).clamp(min=0).view_as(is_image)  # of each token, among those seen
        x = torch.where(is_image[..., None], seen[source], language.embed_tokens(inputs["input_ids"]).float())
        order = torch.arange(x.shape[1], device=x.device)
        bias = attention_bias((order[:, None] >= order) & inputs["present"][:, None])
        context = Context(inputs["token_cos"], inputs["token_sin"], bias)
        for depth, layer in enumerate(self._text_layers):
            if 0 < depth <= len(early):  # not after the last layer: GR00T takes that one's own output
                x = torch.where(is_image[..., None], x + early[depth - 1][source], x)
            x = layer(x, context)
        return x

    def _see(self, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        """Every frame's tokens in one row, from the last layer and from a few earlier ones."""
        places = inputs["patch_places"]
        x = self._patches(inputs["pixel_values"]).view(-1, *places.shape) + places
        context = Context(*(inputs[name].expand(len(x), -1, -1).contiguous() for name in ("patch_cos", "patch_sin")))
        early = []
        for depth, layer in enumerate(self._vision_layers):
            x = layer(x, context)
            if depth in self._early_mergers:
                early.append(self._early_mergers[depth](x))
        return self._merger(x), early

    def _lay_out(self, kinds: tuple[tuple[int, ...], ...], grid: tuple[int, ...]) -> Inputs:
        """`kinds` has 1 for each token of a frame, 0 for a word and -1 for padding."""
        visual, device = self._model.visual, self._model.device
        kind, one_frame = torch.tensor(kinds), torch.tensor([grid])
        frames = one_frame.expand(int((kind == 1).sum()) * visual.spatial_merge_unit // int(one_frame.prod()), -1)
        positions, _ = self._model.get_rope_index(kind, kind, image_grid_thw=frames, attention_mask=kind >= 0)
        corners, shares = modeling_qwen3_vl.get_vision_interpolation_indices_and_weights(
            one_frame,
            num_grid_per_side=visual.num_grid_per_side,
            mode=visual.interpolation_mode,
            align_corners=visual.interpolation_align_corners,
            spatial_merge_size=visual.spatial_merge_size,
        )
        places = (visual.pos_embed(corners.to(device)).float() * shares.to(device)[..., None]).sum(1)
        patch_positions = modeling_qwen3_vl.get_vision_position_ids(one_frame, visual.spatial_merge_size)
        patch_cos, patch_sin = visual.rotary_pos_emb(places, patch_positions.to(device))
        token_cos, token_sin = self._model.language_model.rotary_emb(places, positions.to(device))
        return {
            "patch_places": places,
            "patch_cos": patch_cos,
            "patch_sin": patch_sin,
            "token_cos": token_cos,
            "token_sin": token_sin,
        }


def _vision_layer(layers: Layers, block: Any, config: Any) -> Layer:
    heads = config.num_heads
    design = Design(heads, heads, norm(block.norm1), norm(block.norm2), activation(config.hidden_act))
    products = [[block.attn.qkv], [block.attn.proj], [block.mlp.linear_fc1], [block.mlp.linear_fc2]]
    return layers.layer(design, products, tokens_vary=True)
