"""GR00T N1.7: a diffusion transformer whose layers attend in turn to the words, to itself and to the frames."""

from functools import lru_cache, partial
from typing import Any

import torch
from lerobot.policies.common.flow_matching import FlowConvention, euler_integrate, sample_noise
from torch import Tensor
from torch.nn import functional

from nori_adapters._common.steering import Steering
from nori_adapters._speed.lean.arithmetic import ALIGNMENT, Context, Design, attention_bias, modulate
from nori_adapters._speed.lean.layers import Layer, Layers
from nori_adapters._speed.lean.weights import in_own_type
from nori_adapters.lerobot.inputs import Batch
from nori_adapters.lerobot.lean.form import KEPT_SCHEDULES, Change, LeanForm
from nori_adapters.lerobot.lean.qwen import Qwen
from nori_adapters.lerobot.lean.reading import activation, norm, refuse_options
from nori_adapters.lerobot.speed.forms import GrootForm, Inputs


class LeanGroot(LeanForm, GrootForm):
    def __init__(self, policy: Any, layers: Layers) -> None:
        super().__init__(policy, layers)
        self._head = head = policy._groot_model.action_head
        refuse_options(head.config, use_alternate_vl_dit=True, use_vlln=True, add_pos_embed=True)
        refuse_options(head.model.config, norm_type="ada_norm", interleave_self_attention=True)
        self._qwen = policy._groot_model.backbone.model.model
        self._backbone = Qwen(layers, self._qwen)
        self._first_norm, self._last_norm = norm(head.vlln), norm(head.model.norm_out)
        mixing = getattr(head.vl_self_attention, "transformer_blocks", ())
        self._mixing_layers = [_block(layers, block, block.norm1, tokens_vary=True) for block in mixing]
        blocks = head.model.transformer_blocks
        self._action_layers = [_block(layers, block, block.norm1.norm, tokens_vary=False) for block in blocks]
        self._crossings = [layers.projection(block.attn1.to_k, block.attn1.to_v) for block in blocks[::2]]
        self._outward = layers.projection(head.model.proj_out_2)
        self._modulations = lru_cache(KEPT_SCHEDULES)(partial(_modulations, head))

    @staticmethod
    def loaded_in_bfloat16(policy: Any) -> bool:
        return bool(policy.config.use_bf16 or policy._groot_model.dtype == torch.bfloat16)

    def changes_for_bfloat16(self) -> list[Change]:
        return [(self.policy.config, "use_bf16", True)]

    def changes_for_float32(self) -> list[Change]:
        configs = self._qwen.visual.config, self._qwen.language_model.config
        return [(config, "_attn_implementation", "sdpa") for config in configs]  # flash attention has no float32

    def inputs(self, batch: Batch) -> Inputs:
        inputs = super().inputs(batch)
        for name in ("input_ids", "present"):
            inputs[name] = functional.pad(inputs[name], (0, -inputs[name].shape[1] % ALIGNMENT))
        read = ("input_ids", "present", "pixel_values", "state", "embodiment_id")
        return {name: inputs[name] for name in read} | self._backbone.positions(inputs)

    def _sample(self, inputs: Inputs, noise: Tensor | None, num_steps: int, steering: Steering | None) -> Tensor:
        head, robot = self._head, inputs["embodiment_id"]
        contexts, table, times = self._contexts(inputs), self._modulations(num_steps), _times(head, num_steps)
        state = in_own_type(head.state_encoder, inputs["state"].flatten(1)[:, None], robot)

        def velocity(rows: Tensor, time: Tensor, step: int) -> Tensor:
            actions = in_own_type(head.action_encoder, rows, torch.full_like(robot, times[step]), robot)
            x = torch.cat([state, actions + head.position_embedding.weight[: rows.shape[1]]], 1)
            *by_layer, last = torch.split(table[step][None, None], 2, 2)
            for layer, context, modulation in zip(self._action_layers, contexts, by_layer, strict=True):
                x = layer(x, context._replace(modulation=modulation))
            shift, scale = last.unbind(2)
            x = self._outward(modulate(self._last_norm.apply(x[:, 1:]), scale, shift))
            return in_own_type(head.action_decoder, x, robot)

        if noise is None:
            noise = sample_noise((len(state), head.action_horizon, head.action_dim), state.device)
        rows: Tensor = euler_integrate(
            velocity,
            noise if steering is None else torch.where(steering.held, steering.rows, noise),
            num_steps,
            convention=FlowConvention.NOISE_AT_ZERO,
            step_aware=True,
            velocity_scale=None if steering is None else steering.weights,
        )
        return rows[:, : self.policy._resolve_prediction_horizon(rows), : self.policy.config.action_feature.shape[0]]

    def _contexts(self, inputs: Inputs) -> list[Context]:
        """For each action layer. The keys and values of those that cross do not change from step to step."""
        present, is_image = inputs["present"][:, None], inputs["is_image"][:, None]
        x, among_present = self._first_norm.apply(self._backbone(inputs)), Context(bias=attention_bias(present))
        for layer in self._mixing_layers:
            x = layer(x, among_present)
        x = x.to(self.layers.dtype)
        words, frames = attention_bias(present & ~is_image), attention_bias(present & is_image)
        contexts = [Context()] * len(self._action_layers)
        for number, crossing in enumerate(self._crossings):
            heads = self._action_layers[2 * number].design.heads
            keys, values = torch.unflatten(crossing(x), 2, (2, heads, -1)).movedim(2, 0).contiguous()
            bias = frames if number % self._head.model.attend_text_every_n_blocks else words
            contexts[2 * number] = Context(bias=bias, keys=keys, values=values)
        return contexts


def _block(layers: Layers, block: Any, first_norm: Any, *, tokens_vary: bool) -> Layer:
    refuse_options(block, positional_embeddings=None)
    attention, crosses = block.attn1, block.cross_attention_dim is not None
    design = Design(
        heads=attention.heads,
        key_heads=0 if crosses else attention.heads,
        attention_norm=norm(first_norm),
        mlp_norm=norm(block.norm3),
        activation=activation(block.activation_fn),
    )
    inward = [attention.to_q] if crosses else [attention.to_q, attention.to_k, attention.to_v]
    products = [inward, [attention.to_out[0]], [block.ff.net[0].proj], [block.ff.net[2]]]
    return layers.layer(design, products, tokens_vary=tokens_vary)


def _times(head: Any, num_steps: int) -> list[int]:
    return [int(step / num_steps * head.num_timestep_buckets) for step in range(num_steps)]


def _modulations(head: Any, num_steps: int) -> Tensor:
    """(steps, parts, width): each layer's scale and shift in turn, then the last norm's shift and scale."""
    model = head.model
    condition = functional.silu(model.timestep_encoder(torch.tensor(_times(head, num_steps), device=head.device)))
    linears = [*(block.norm1.linear for block in model.transformer_blocks), model.proj_out_1]
    return torch.cat([in_own_type(linear, condition).view(num_steps, 2, -1) for linear in linears], 1)
