"""Chunks from a loaded policy. Policy and processors are reset first, so no call sees another's state."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lerobot.processor import policy_output_to_transition, transition_to_policy_action

from nori_adapters._common import options
from nori_adapters._common.batching import filled_up
from nori_adapters._common.guidance import CannotGuide
from nori_adapters._common.probes import Rows as Rows
from nori_adapters._common.runtime import describe_runtime, draw_noise, on_device, seeded
from nori_adapters.lerobot.continuation import Guide, Prefix
from nori_adapters.lerobot.contract import Contract
from nori_adapters.lerobot.inputs import Batch, check_inputs, frame_shapes, to_batch, with_history
from nori_adapters.lerobot.loading import Loaded
from nori_adapters.lerobot.sampling import NumSteps
from nori_adapters.lerobot.speed.forms import Form
from nori_adapters.lerobot.speed.sampler import Sampler
from nori_bus import Guidance, Observation, Prediction


@dataclass(frozen=True)
class PreparedCall:
    """An observation that has passed its checks."""

    observation: Observation
    warnings: list[str]
    num_steps: int  # 0 if the policy does not denoise
    is_exact: bool  # it must get what it would get alone, to the last bit
    prefix: Prefix | None = None
    guidance: Guidance | None = None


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
        self.family = contract.family
        self.sampler: Sampler | None = None  # without one, the policy runs as LeRobot runs it

    @property
    def form(self) -> Form | None:
        return self.sampler.form if self.sampler else None

    @form.setter
    def form(self, form: Form | None) -> None:
        self.use(form, graphs=False)

    @property
    def masks_padding(self) -> bool:
        return (self.form or self.family).masks_padding

    def use(self, form: Form | None, graphs: bool) -> None:
        self.sampler = Sampler(form, self.device, self._num_steps, self._noise_shape, graphs) if form else None

    def prepare(self, observation: Observation) -> PreparedCall:
        warnings = check_inputs(observation, self._contract, self.policy.config)
        num_steps = self._num_steps.of(observation) if self._num_steps else 0
        is_exact = options.switch(observation.options, "exact", default=False)
        call = partial(PreparedCall, observation, warnings, num_steps, is_exact)
        if self._guide is None or observation.continuation is None:
            return call()
        batch = partial(to_batch, [observation], [observation.instruction], self._contract, self.device)
        try:
            with self._running():
                prefix = self._guide.prefix(observation.continuation, batch)
        except CannotGuide as reason:
            return call(None, Guidance(applied=False, reason=str(reason)))
        return call(prefix, Guidance(applied=True, execution_horizon=len(prefix.rows), guided_steps=num_steps))

    def shape(self, call: PreparedCall) -> Hashable:
        """Requests of one shape can run as one batch."""
        if call.is_exact:
            return id(call)
        now, prefix = call.observation, call.prefix
        instruction = None if self.masks_padding else now.instruction
        guidance = bool(prefix and prefix.is_hard) if self.sampler else prefix and (prefix.rows.shape, prefix.delay)
        return frame_shapes(now), instruction, call.num_steps, guidance

    def run(self, calls: Sequence[PreparedCall]) -> list[Rows]:
        """One pass of the policy. Several calls need one `shape`, and `can_batch`."""
        count, calls = len(calls), filled_up(calls) if self.sampler else calls
        observations = [call.observation for call in calls]
        instructions = [observation.instruction for observation in observations]
        histories = [[*observation.past, observation] for observation in observations]
        with self._running(), nullcontext() if self.sampler else seeded(observations[0].seed):  # it seeds itself
            batches = [
                self._loaded.before(to_batch(steps, instructions, self._contract, self.device))
                for steps in zip(*histories, strict=True)
            ]
            model_rows = self._sample(with_history(self.policy, histories, batches), calls)
            actions = self._loaded.after(model_rows.clone())[:, : self.horizon]
            arrays = [rows[:count].float().cpu().numpy() for rows in (actions, model_rows[:, : actions.shape[1]])]
        return list(map(Rows, *arrays))

    def predict(self, calls: Sequence[PreparedCall]) -> list[Prediction]:
        chunks = self.run(calls)
        info: dict[str, Any] = {"num_steps": calls[0].num_steps} if self._num_steps else {}
        if self.sampler and "graphs" in self.runtime:
            info["graph"] = self.sampler.recorded.replayed
        return [
            Prediction(rows.actions, rows.model_rows if self._guide else None, call.guidance, call.warnings, info)
            for call, rows in zip(calls, chunks, strict=True)
        ]

    @contextmanager
    def _running(self) -> Iterator[None]:
        turn = self.sampler.recorded.paused() if self.sampler else nullcontext()
        # Guidance needs autograd, which cannot use what a policy has cached in inference mode.
        with turn, on_device(self.device), torch.inference_mode(not self._guide), torch.no_grad():
            for stateful in (self.policy, self._loaded.before, self._loaded.after):
                stateful.reset()
            yield

    def _sample(self, batch: Batch, calls: Sequence[PreparedCall]) -> torch.Tensor:
        arguments: dict[str, Any] = {}
        seeds, prefixes = [each.observation.seed for each in calls], [each.prefix for each in calls]
        if len(calls) > 1 and self._noise_shape:
            arguments["noise"] = draw_noise(self._noise_shape, seeds, self.device)
        if self.sampler:
            # A batch has the guided graph only, in which a call without a prefix is not pulled.
            prefixes = prefixes if self._guide and (prefixes[0] or len(calls) > 1) else []
            arguments |= {"num_steps": calls[0].num_steps, "autocast": self.autocast}
            rows = self.sampler(batch, prefixes, seeds[0], **arguments)
        else:
            arguments |= self._guide.arguments(list(filter(None, prefixes))) if self._guide else {}
            rows = self._sample_plainly(batch, calls[0].num_steps, arguments)
        if self._guide:
            self._guide.model_width = rows.shape[-1]
        return rows.float() if self.autocast else rows

    def _sample_plainly(self, batch: Batch, num_steps: int, arguments: dict[str, Any]) -> torch.Tensor:
        if self._num_steps:
            self._num_steps.apply(num_steps)
        # A graph that the policy captures itself would go on reading the cached casts after they were freed.
        captures = getattr(self.policy.config, "enable_inference_cuda_graph", False)
        caches = torch.is_autocast_cache_enabled() and not captures
        with torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None, cache_enabled=caches):
            output = self.policy.predict_action_chunk(batch, **arguments)
        rows: torch.Tensor = transition_to_policy_action(policy_output_to_transition(output))
        return rows
