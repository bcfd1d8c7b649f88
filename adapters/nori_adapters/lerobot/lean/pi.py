"""pi0 and pi0.5: PaliGemma reads the frames and the prompt, and a smaller Gemma turns noise into actions."""

from functools import lru_cache, partial
from typing import Any

import torch
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from torch import Tensor
from torch.nn import functional

from nori_adapters._common.steering import Steering
from nori_adapters._speed.lean.arithmetic import Context, attention_bias, modulate
from nori_adapters._speed.lean.layers import Layers
from nori_adapters._speed.lean.weights import in_own_type
from nori_adapters.lerobot.inputs import Batch
from nori_adapters.lerobot.lean import flow
from nori_adapters.lerobot.lean.form import KEPT_SCHEDULES, Change, LeanForm
from nori_adapters.lerobot.lean.reading import Siglip, decoder_layer, norm, refuse_options
from nori_adapters.lerobot.speed.forms import Inputs, PiForm


class _LeanPi(LeanForm, PiForm):
    def __init__(self, policy: Any, layers: Layers) -> None:
        super().__init__(policy, layers)
        refuse_options(policy.config, use_visual_memory=False, use_proprioceptive_memory=False)
        self._model, self._trimming = policy.model, flow.Trimming()
        self._pair = self._model.paligemma_with_expert
        vlm, self._expert = self._pair.paligemma.model, self._pair.gemma_expert.model
        tower = getattr(vlm.vision_tower, "vision_model", vlm.vision_tower)  # older transformers nest it
        self._patches, self._vision = tower.embeddings, Siglip(layers, tower)
        self._projector = layers.projection(vlm.multi_modal_projector.linear)
        self._language = vlm.language_model
        self._prompt_layers = [decoder_layer(layers, layer, tokens_vary=True) for layer in self._language.layers]
        self._expert_layers = [decoder_layer(layers, layer, tokens_vary=False) for layer in self._expert.layers]
        self._last_norm = norm(self._expert.norm)

    @staticmethod
    def loaded_in_bfloat16(policy: Any) -> bool:
        return bool(policy.config.dtype == torch.bfloat16)

    def changes_for_bfloat16(self) -> list[Change]:
        return [(self._pair, "precision", torch.bfloat16)]  # or it turns autocast off for the frames

    def inputs(self, batch: Batch) -> Inputs:
        return self._trimming(super().inputs(batch))

    def _expert_contexts(self, inputs: Inputs, visible: Tensor) -> list[Context]:
        """Read the prompt. `visible` is (expert tokens, expert tokens): which of its own each may attend to."""
        frames = flow.present_cameras(self.policy, inputs, self.policy._preprocess_images(inputs)[0])
        tokens = inputs[OBS_LANGUAGE_TOKENS]
        seen = self._projector(self._vision(in_own_type(self._patches, frames)))
        seen = seen.reshape(len(tokens), -1, seen.shape[-1])
        x = torch.cat([seen.float(), self._pair.embed_language_tokens(tokens).float()], 1)
        present = functional.pad(inputs[OBS_LANGUAGE_ATTENTION_MASK].bool(), (seen.shape[1], 0), value=True)
        cos, sin = self._language.rotary_emb(x, present.cumsum(1) - 1)
        memories = flow.read_prompt(self._prompt_layers, x, Context(cos, sin, attention_bias(present[:, None])))

        cos, sin = self._expert.rotary_emb(x, flow.positions_after(present, len(visible)))
        bias = flow.expert_bias(present, visible)
        return [Context(cos, sin, bias, *memory) for memory in memories]

    def _all_visible(self, tokens: int) -> Tensor:
        return torch.ones(tokens, tokens, dtype=torch.bool, device=self.policy.config.device)


class LeanPi0(_LeanPi):
    def __init__(self, policy: Any, layers: Layers) -> None:
        super().__init__(policy, layers)
        self._timed_actions = lru_cache(KEPT_SCHEDULES)(partial(flow.TimedActions, self._model))

    def _sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        state = in_own_type(self._model.state_proj, self.policy.prepare_state(inputs))[:, None]
        visible = self._all_visible(1 + self.policy.config.chunk_size)
        visible[0, 1:].fill_(False)  # the state comes first, and does not see the actions
        contexts, embed = self._expert_contexts(inputs, visible), self._timed_actions(num_steps)

        def velocity(rows: Tensor, time: Tensor, step: int) -> Tensor:
            x = torch.cat([state, embed(rows, step)], 1)
            for layer, context in zip(self._expert_layers, contexts, strict=True):
                x = layer(x, context)
            return in_own_type(self._model.action_out_proj, self._last_norm.apply(x[:, 1:]))

        return flow.integrate(self.policy, velocity, len(state), noise, num_steps, steering)


class LeanPi05(_LeanPi):
    def __init__(self, policy: Any, layers: Layers) -> None:
        super().__init__(policy, layers)
        self._modulations = lru_cache(KEPT_SCHEDULES)(partial(_modulations, self._model))

    def _sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        contexts = self._expert_contexts(inputs, self._all_visible(self.policy.config.chunk_size))
        table = self._modulations(num_steps)

        def velocity(rows: Tensor, time: Tensor, step: int) -> Tensor:
            parts = table[step][None, None]
            if time.ndim == 2:  # it was trained to take the rows that are held as clean ones
                parts = torch.where(time[..., None, None] == 0, table[-1], parts)
            *by_layer, last = torch.split(parts, 6, 2)
            x = in_own_type(self._model.action_in_proj, rows)
            for layer, context, modulation in zip(self._expert_layers, contexts, by_layer, strict=True):
                x = layer(x, context._replace(modulation=modulation))
            scale, shift, _ = last.unbind(2)
            return in_own_type(self._model.action_out_proj, modulate(self._last_norm.apply(x), scale, shift))

        return flow.integrate(self.policy, velocity, len(inputs[OBS_LANGUAGE_TOKENS]), noise, num_steps, steering)


def _modulations(model: Any, num_steps: int) -> Tensor:
    """(times, parts, width): the scale, shift and gate of each of the expert's norms in turn."""
    expert = model.paligemma_with_expert.gemma_expert.model
    hidden = functional.silu(model.time_mlp_in(flow.embedded_times(model, num_steps)))
    condition = functional.silu(model.time_mlp_out(hidden))
    norms = [each for layer in expert.layers for each in (layer.input_layernorm, layer.post_attention_layernorm)]
    parts = [in_own_type(each.dense, condition).view(len(condition), 3, -1) for each in (*norms, expert.norm)]
    return torch.cat(parts, 1)
