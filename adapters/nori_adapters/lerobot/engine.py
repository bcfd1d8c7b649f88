"""Chunks from a loaded policy. Policy and processors are reset first, so no call sees another's state."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from lerobot.processor import policy_output_to_transition, transition_to_policy_action

from nori_adapters._common.guidance import CannotGuide
from nori_adapters._common.runtime import describe_runtime, seeded
from nori_adapters.lerobot.continuation import Guide, Prefix
from nori_adapters.lerobot.contract import Contract
from nori_adapters.lerobot.inputs import Batch, check_inputs, to_batch, with_history
from nori_adapters.lerobot.loading import Loaded
from nori_adapters.lerobot.sampling import NumSteps, draw_noise
from nori_bus import Guidance, Observation, Prediction
from nori_bus.wire.arrays import Floats


@dataclass(frozen=True)
class Request:
    """An observation that has passed its checks."""

    observation: Observation
    warnings: list[str]
    num_steps: int  # 0 if the policy does not denoise
    prefix: Prefix | None
    guidance: Guidance | None


class Rows(NamedTuple):
    actions: Floats
    model_rows: Floats


class Engine:
    def __init__(self, loaded: Loaded, contract: Contract) -> None:
        self._loaded = loaded
        self._contract = contract
        self.policy = policy = loaded.policy
        self.device = torch.device(policy.config.device)
        self.autocast = loaded.autocast
        self.horizon = contract.meta.horizon
        self.supports_rtc = policy.supports_rtc() and not getattr(policy.config, "adapt_to_pi_aloha", False)
        own_autocast = torch.bfloat16 if getattr(policy.config, "use_bf16", False) else None
        self.runtime = describe_runtime(policy, own_autocast or self.autocast)
        self._guide = Guide(loaded, self.horizon) if self.supports_rtc else None
        self._num_steps = NumSteps(policy) if contract.family.num_steps else None
        self._noise_shape = contract.family.noise_shape(policy)
        self.can_batch = self._noise_shape is not None
        self.masks_padding = contract.family.masks_padding

    def prepare(self, observation: Observation) -> Request:
        warnings = check_inputs(observation, self._contract, self.policy.config)
        num_steps = self._num_steps.of(observation) if self._num_steps else 0
        if self._guide is None or observation.continuation is None:
            return Request(observation, warnings, num_steps, None, None)
        try:
            with self._running(observation.seed):
                batch = to_batch([observation], [observation.instruction], self._contract, self.device)
                prefix = self._guide.prefix(observation.continuation, batch)
        except CannotGuide as reason:
            return Request(observation, warnings, num_steps, None, Guidance(applied=False, reason=str(reason)))
        guidance = Guidance(applied=True, execution_horizon=len(prefix.rows), guided_steps=num_steps)
        return Request(observation, warnings, num_steps, prefix, guidance)

    def shape(self, request: Request) -> Hashable:
        """Requests of one shape can run as one batch."""
        now, prefix = request.observation, request.prefix
        frames = tuple((name, image.shape) for step in (*now.past, now) for name, image in step.images.items())
        instruction = None if self.masks_padding else now.instruction
        return frames, instruction, request.num_steps, prefix and (prefix.rows.shape, prefix.delay)

    def run(self, requests: Sequence[Request]) -> list[Rows]:
        """One pass of the policy. Several requests need one `shape`, and `can_batch`."""
        observations = [request.observation for request in requests]
        instructions = [observation.instruction for observation in observations]
        histories = [[*observation.past, observation] for observation in observations]
        with self._running(observations[0].seed):
            batches = [
                self._loaded.before(to_batch(steps, instructions, self._contract, self.device))
                for steps in zip(*histories, strict=True)
            ]
            model_rows = self._sample(with_history(self.policy, histories, batches), requests)
            actions = self._loaded.after(model_rows.clone())[:, : self.horizon]
        arrays = (rows.float().cpu().numpy() for rows in (actions, model_rows[:, : actions.shape[1]]))
        return list(map(Rows, *arrays))

    def predict(self, requests: Sequence[Request]) -> list[Prediction]:
        return [
            Prediction(
                rows.actions,
                model_rows=rows.model_rows if self._guide else None,
                guidance=request.guidance,
                warnings=request.warnings,
                info={"num_steps": request.num_steps} if request.num_steps else {},
            )
            for request, rows in zip(requests, self.run(requests), strict=True)
        ]

    @contextmanager
    def _running(self, seed: int) -> Iterator[None]:
        # Guidance needs autograd, which cannot use what a policy has cached in inference mode.
        with torch.inference_mode(not self._guide), torch.no_grad(), seeded(seed):
            for stateful in (self.policy, self._loaded.before, self._loaded.after):
                stateful.reset()
            yield

    def _sample(self, batch: Batch, requests: Sequence[Request]) -> torch.Tensor:
        if self._num_steps:
            self._num_steps.apply(requests[0].num_steps)
        prefixes = [request.prefix for request in requests if request.prefix]
        arguments = self._guide.arguments(prefixes) if self._guide else {}
        if len(requests) > 1 and self._noise_shape:
            seeds = [request.observation.seed for request in requests]
            arguments["noise"] = draw_noise(self._noise_shape, seeds, self.device)
        with torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None):
            output = self.policy.predict_action_chunk(batch, **arguments)
        rows: torch.Tensor = transition_to_policy_action(policy_output_to_transition(output))
        if self._guide:
            self._guide.model_width = rows.shape[-1]
        return rows.float() if self.autocast else rows
