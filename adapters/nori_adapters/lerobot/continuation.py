"""A request's continuation, as the prefix that LeRobot's real-time chunking takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lerobot.processor import RelativeActionsProcessorStep

from nori_adapters._common.guidance import CannotGuide, default_rtc_config, guided_rows
from nori_adapters.lerobot.families import family_of
from nori_adapters.lerobot.inputs import Batch
from nori_adapters.lerobot.loading import Loaded
from nori_bus import BusError, Continuation, printable
from nori_bus.sdk import Floats
from nori_foreign.lerobot import ACTION


@dataclass(frozen=True)
class Prefix:
    rows: torch.Tensor  # in the model's own space, on the host
    delay: int
    is_hard: bool  # the policy was trained to continue from this many rows


class Guide:
    """Keeps no rows between calls: any replica can answer any request."""

    def __init__(self, loaded: Loaded, horizon: int) -> None:
        self._loaded = loaded
        self._horizon = horizon
        self.model_width = 0  # of a model row; known after the first chunk
        config = loaded.policy.config
        saved = getattr(config, "rtc_config", None)
        self._at_least = saved.execution_horizon if saved else 0
        self._trained_delay = getattr(config, "rtc_training_max_delay", 0)
        self._rtc = config.rtc_config = saved or default_rtc_config()
        self._rtc.mode, self._rtc.debug = "guided", False
        if hasattr(loaded.policy, "init_rtc_processor"):
            loaded.policy.init_rtc_processor()
        self._relative = any(_is_relative(step) for step in (*loaded.before.steps, *loaded.after.steps))
        if family_of(config.type).drops_relative_prefix:
            # GR00T drops the prefix when this is set, as its rows would be stale. Ours are anchored afresh.
            config.use_relative_actions = False

    def prefix(self, continuation: Continuation, batch: Callable[[], Batch]) -> Prefix:
        count = guided_rows(continuation, self._horizon, self._at_least)
        delay = min(continuation.delay, count)
        if is_hard := 0 < delay <= self._trained_delay:
            count = delay
        if self._relative or continuation.model_rows is None:
            rows = self._encode(continuation.actions[:count], batch()).cpu()
        else:
            rows = torch.tensor(continuation.model_rows[:count])
            if rows.shape[1] != self.model_width:
                raise BusError(
                    "bad_input", f"the continuation's model rows have {rows.shape[1]} values, not {self.model_width}"
                )
        return Prefix(rows, delay, is_hard)

    def arguments(self, prefixes: list[Prefix]) -> dict[str, Any]:
        """Set the policy up for one pass, on prefixes of one shape. With none it takes its ordinary, faster path."""
        self._rtc.enabled = bool(prefixes)
        if not prefixes:
            return {}
        rows = torch.stack([prefix.rows for prefix in prefixes]).to(self._loaded.policy.config.device)
        self._rtc.execution_horizon = rows.shape[1]
        self._rtc.mode = "trained" if prefixes[0].is_hard else "guided"
        return {"prev_chunk_left_over": rows, "inference_delay": prefixes[0].delay}

    def _encode(self, actions: Floats, batch: Batch) -> torch.Tensor:
        """Process the rows as training would have, which makes relative ones relative to the present state."""
        try:
            processed = self._loaded.before({**batch, ACTION: torch.tensor(actions).unsqueeze(0)})
        except ValueError as error:
            raise CannotGuide(f"the policy's processors cannot encode the rows: {printable(str(error), 300)}") from None
        rows: torch.Tensor = processed[ACTION][:, : len(actions), : self.model_width]
        if not self._relative:  # some policies convert their actions on the way out only
            decoded = self._loaded.after(rows.clone())[0].float().cpu().numpy()
            if not np.allclose(decoded, actions, rtol=0, atol=1e-2 * np.abs(actions).max()):
                raise CannotGuide("this policy needs the continuation's model_rows")
        return rows[0]


def _is_relative(step: Any) -> bool:
    if isinstance(step, RelativeActionsProcessorStep):
        return bool(step.enabled)
    return bool(getattr(step, "use_relative_action", False))  # GR00T's own decoder
