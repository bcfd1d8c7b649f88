"""SmolVLA: a cut-down SmolVLM reads the frames, the prompt and the state, and a narrower Llama makes the actions."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from torch import Tensor
from torch.nn import functional

from nori_adapters._common.steering import Steering
from nori_adapters._speed.lean.arithmetic import Context, attention_bias
from nori_adapters._speed.lean.layers import Layer, Layers
from nori_adapters._speed.lean.weights import Projection, in_own_type
from nori_adapters.lerobot.inputs import Batch
from nori_adapters.lerobot.lean import flow
from nori_adapters.lerobot.lean.form import KEPT_SCHEDULES, LeanForm
from nori_adapters.lerobot.lean.reading import Siglip, decoder_layer, norm, refuse_options
from nori_adapters.lerobot.speed.forms import Inputs, SmolVlaForm

_WAVELENGTH = 10_000  # of the slowest rotation; LeRobot does not read SmolVLM's own


class _ExpertLayer(NamedTuple):
    layer: Layer
    depth: int  # of the prompt's layer that it attends to
    crossing: list[Projection]  # of that layer's keys and values, if it attends to nothing else


class LeanSmolVla(LeanForm, SmolVlaForm):
    def __init__(self, policy: Any, layers: Layers) -> None:
        super().__init__(policy, layers)
        refuse_options(policy.config, adapt_to_pi_aloha=False, add_image_special_tokens=False, use_cache=True)
        self._model, self._trimming = policy.model, flow.Trimming(tokens_after=1)  # the state
        self._pair = pair = self._model.vlm_with_expert
        self._vlm = vlm = pair.get_vlm_model()
        self._vision = Siglip(layers, vlm.vision_model)
        self._connector = layers.projection(vlm.connector.modality_projection.proj)
        prompt, expert = pair.get_model_layers([vlm.text_model, pair.lm_expert])
        self._prompt_layers = [decoder_layer(layers, layer, tokens_vary=True) for layer in prompt]
        self._expert_layers = [self._expert_layer(layer, depth) for depth, layer in enumerate(expert) if layer]
        self._last_norm = norm(pair.lm_expert.norm)
        self._head_width = pair.config.text_config.head_dim
        self._timed_actions = lru_cache(KEPT_SCHEDULES)(partial(flow.TimedActions, self._model))

    @staticmethod
    def loaded_in_bfloat16(policy: Any) -> bool:
        return bool(policy.model.vlm_with_expert.vlm.dtype == torch.bfloat16)

    def inputs(self, batch: Batch) -> Inputs:
        return self._trimming(super().inputs(batch))

    def _expert_layer(self, source: Any, depth: int) -> _ExpertLayer:
        every = self._pair.self_attn_every_n_layers
        crosses = "cross" in self._pair.attention_mode and not (every > 0 and depth % every == 0)
        crossing = (source.self_attn.k_proj, source.self_attn.v_proj) if crosses else ()
        layer = decoder_layer(self.layers, source, tokens_vary=False, crosses=crosses)
        return _ExpertLayer(layer, depth, list(map(self.layers.projection, crossing)))

    def _sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        x, present = self._embed(inputs)
        order = torch.arange(x.shape[1], device=x.device)
        is_state = order == x.shape[1] - 1  # it sees all else, and nothing else sees it
        bias = attention_bias(present[:, None] & (is_state[:, None] | ~is_state))
        memories = flow.read_prompt(self._prompt_layers, x, Context(*self._rotation(present.cumsum(1) - 1), bias))
        contexts, embed = self._expert_contexts(present, memories), self._timed_actions(num_steps)

        def velocity(rows: Tensor, time: Tensor, step: int) -> Tensor:
            x = embed(rows, step)
            for expert, context in zip(self._expert_layers, contexts, strict=True):
                x = expert.layer(x, context)
            return in_own_type(self._model.action_out_proj, self._last_norm.apply(x))

        return flow.integrate(self.policy, velocity, len(x), noise, num_steps, steering)

    def _embed(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The frames, the words and the state as tokens, and which of those are not padding."""
        frames = flow.present_cameras(self.policy, inputs, self.policy.prepare_images(inputs)[0])
        tower, connector = self._vlm.vision_model, self._vlm.connector
        grid = [side // tower.patch_size for side in frames.shape[2:]]
        whole = torch.ones(len(frames), *grid, dtype=torch.bool, device=frames.device)
        patches = self._vision(in_own_type(tower.embeddings, frames, whole))
        seen = self._connector(connector.pixel_shuffle(patches, connector.scale_factor)).float()
        words = self._pair.embed_language_tokens(inputs[OBS_LANGUAGE_TOKENS]).float()
        count, _, width = words.shape
        seen = seen.reshape(count, -1, width)
        state = in_own_type(self._model.state_proj, self.policy.prepare_state(inputs))[:, None]
        present = functional.pad(inputs[OBS_LANGUAGE_ATTENTION_MASK].bool(), (seen.shape[1], 1), value=True)
        return torch.cat([seen * width**0.5, words * width**0.5, state], 1), present

    def _expert_contexts(self, present: Tensor, memories: list[list[Tensor]]) -> list[Context]:
        rows = self.policy.config.chunk_size
        order = torch.arange(rows, device=present.device)
        own = *self._rotation(flow.positions_after(present, rows)), flow.expert_bias(present, order[:, None] >= order)
        crossed = *self._rotation(order.expand(len(present), -1)), attention_bias(present[:, None])
        contexts = []
        for _, depth, crossing in self._expert_layers:
            memory = memories[depth]
            if crossing:
                memory = [of(part.flatten(2)).view_as(part) for of, part in zip(crossing, memory, strict=True)]
            contexts.append(Context(*crossed if crossing else own, *memory))
        return contexts

    def _rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        exponents = torch.arange(self._head_width // 2, device=positions.device) * (2 / self._head_width)
        angles = (positions[..., None] / _WAVELENGTH**exponents).repeat(1, 1, 2)
        return angles.cos(), angles.sin()
