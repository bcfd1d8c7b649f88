"""Rows one by one from `select_action`, as a control loop gets them, with each session's state kept apart."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lerobot.processor import policy_output_to_transition, transition_to_policy_action

from nori_adapters._common.runtime import describe_runtime, on_device, seeded
from nori_adapters.lerobot.contract import Contract
from nori_adapters.lerobot.inputs import check_inputs, to_batch
from nori_adapters.lerobot.loading import Loaded
from nori_adapters.lerobot.sampling import NumSteps
from nori_bus import Observation, Prediction

_STATE = "lerobot"  # its key in a session's memory


class Stepper:
    def __init__(self, loaded: Loaded, contract: Contract) -> None:
        self._loaded, self._contract = loaded, contract
        policy = loaded.policy
        self._device = torch.device(policy.config.device)
        self._num_steps = NumSteps(policy) if contract.family.num_steps else None
        ensembler = [policy.temporal_ensembler] if hasattr(policy, "temporal_ensembler") else []
        self._stateful = [policy, *ensembler, *loaded.before.steps, *loaded.after.steps]
        self.runtime = describe_runtime(policy, loaded.autocast)

    def predict(self, observation: Observation) -> Prediction:
        loaded, info = self._loaded, {}
        warnings = check_inputs(observation, self._contract, loaded.policy.config)
        if self._num_steps:
            info["num_steps"] = self._num_steps.of(observation)
            self._num_steps.apply(info["num_steps"])
        as_left = self._as_left_by(observation.memory)
        with on_device(self._device), torch.inference_mode(), seeded(observation.seed), as_left:
            batch = loaded.before(to_batch([observation], [observation.instruction], self._contract, self._device))
            if not self._contract.every_tick:
                loaded.policy.drop_queued_actions()  # those that a shorter horizon left
            rows = [self._row(dict(batch)) for _ in range(self._contract.meta.horizon)]
        return Prediction(torch.cat(rows).float().cpu().numpy(), warnings=warnings, info=info)

    def _row(self, batch: dict[str, Any]) -> torch.Tensor:
        autocast = self._loaded.autocast
        with torch.autocast(self._device.type, autocast, enabled=autocast is not None):
            output = self._loaded.policy.select_action(batch)
        row: torch.Tensor = self._loaded.after(transition_to_policy_action(policy_output_to_transition(output)))
        return row

    @contextmanager
    def _as_left_by(self, memory: dict[str, Any]) -> Iterator[None]:
        """A session's state is the attributes that `reset` replaces. Between calls, all here are as if just reset."""
        for part, state in zip(self._stateful, memory.get(_STATE, ()), strict=False):
            vars(part).update(state)
        try:
            yield
        finally:
            used = [dict(vars(part)) for part in self._stateful]
            for part in self._stateful:
                part.reset()
            memory[_STATE] = [
                {name: value for name, value in attributes.items() if vars(part).get(name) is not value}
                for part, attributes in zip(self._stateful, used, strict=True)
            ]
