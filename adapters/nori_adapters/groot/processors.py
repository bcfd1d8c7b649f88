"""What NVIDIA's processor does before and after the model, for NVIDIA's own checkpoints.

LeRobot's port leaves out mean and deviation, sines and cosines, past steps and rotation vectors. These two stand where
its pipelines would, and are called as those are.
"""

import re
from collections import deque
from typing import Any

import numpy as np
import torch

from nori_adapters.groot import poses
from nori_adapters.groot.contract import NvidiaContract
from nori_bus.sdk import Floats
from nori_foreign.lerobot import ACTION, STATE

Batch = dict[str, Any]

_PUNCTUATION = re.compile(r"[^\w\s]")


class Preprocessor:
    """It is given each step of the history, oldest first, and makes the model's inputs at the last.

    The frames have been through `Framing`. A batch that holds actions gets only those back, as the model's rows.
    """

    def __init__(self, contract: NvidiaContract, qwen: Any, device: torch.device) -> None:
        self._contract, self._qwen, self._device = contract, qwen, device
        self._history: deque[Batch] = deque(maxlen=contract.meta.history)
        self.use_relative_action = any(group.anchor for group in contract.action)
        self.steps = [self]

    def reset(self) -> None:
        self._history.clear()

    def __call__(self, batch: Batch) -> Batch:
        self._history.append(batch)
        if ACTION in batch:
            return {ACTION: torch.from_numpy(self._model_rows(batch[ACTION].numpy()))}
        if len(self._history) < self._contract.meta.history:
            return {}
        slots = torch.full([len(batch[STATE])], self._contract.slot, dtype=torch.int32)
        inputs = {
            "state": torch.from_numpy(self._model_state()),
            "embodiment_id": slots,
            **self._prompts(batch["task"]),
        }
        return {name: tensor.to(self._device) for name, tensor in inputs.items()}

    def state(self, step: int = -1) -> Floats:
        """(batch, 1, values), in the robot's units."""
        return np.asarray(self._history[step][STATE].cpu())[:, None]

    def _model_state(self) -> Floats:
        contract = self._contract
        state = np.concatenate([self.state(step) for step in contract.state_steps], axis=1)
        padded = np.zeros((*state.shape[:2], contract.sizes.max_state_dim), np.float32)
        if not contract.excludes_state:
            encoded = np.concatenate([group.encode(state[..., group.places]) for group in contract.state], axis=-1)
            padded[..., : encoded.shape[-1]] = encoded
        return padded

    def _model_rows(self, actions: Floats) -> Floats:
        parts = []
        for group in self._contract.action:
            values = actions[..., group.places]
            if group.anchor:
                anchor = self.state()[..., group.anchor]
                values = poses.relative(values, anchor) if group.is_pose else values - anchor
            elif self._contract.libero_gripper and group.name == "gripper":
                values = (1 - values) / np.float32(2)
            parts.append(group.encode(values))
        return np.concatenate(parts, axis=-1)

    def _prompts(self, instructions: list[str]) -> Batch:
        contract = self._contract
        views = [self._history[step][camera] for step in contract.frame_steps for camera in contract.meta.cameras]
        frames = torch.stack(views, dim=1).mul(255).round().byte().cpu().flatten(0, 1)
        if contract.options.formalize_language:
            instructions = [_PUNCTUATION.sub("", text.lower()) for text in instructions]
        contents = ([*[{"type": "image"}] * len(views), {"type": "text", "text": text}] for text in instructions)
        texts = [
            self._qwen.apply_chat_template([{"role": "user", "content": parts}], tokenize=False) for parts in contents
        ]
        return dict(self._qwen(text=texts, images=list(frames), return_tensors="pt", padding=True))


class Postprocessor:
    def __init__(self, contract: NvidiaContract, before: Preprocessor) -> None:
        self._contract, self._before = contract, before
        self.steps = [self]

    def reset(self) -> None:
        """It keeps nothing."""

    def __call__(self, model_rows: torch.Tensor) -> torch.Tensor:
        rows, parts = model_rows.float().cpu().numpy(), []
        for group in self._contract.action:
            values = group.decode(rows[..., group.places])
            if group.anchor:
                anchor = self._before.state()[..., group.anchor]
                values = poses.absolute(values, anchor) if group.is_pose else values + anchor
            elif self._contract.libero_gripper and group.name == "gripper":
                values = np.sign(1 - 2 * values)
            parts.append(values)
        return torch.from_numpy(np.concatenate(parts, axis=-1))
