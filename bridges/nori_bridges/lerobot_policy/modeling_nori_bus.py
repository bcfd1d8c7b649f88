"""The policy that LeRobot calls: tensors in and out, and a node behind them."""

from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.policies import PreTrainedPolicy
from lerobot.utils.constants import OBS_IMAGE, OBS_STATE

from nori_bridges.lerobot_policy.configuration_nori_bus import NoriBusConfig
from nori_bridges.lerobot_policy.proxy import Proxy, Sensed
from nori_bridges.lerobot_policy.rollout import Rollout, is_running
from nori_bus import BusError, Latch
from nori_bus.sdk import short_camera_name, short_joint_name, wait_aloud
from nori_foreign.lerobot import depth_camera, sensed_millimetres


class NoriBusPolicy(PreTrainedPolicy):  # type: ignore[misc]
    config_class = NoriBusConfig
    name = "nori_bus"

    def __init__(self, config: NoriBusConfig, **unused: Any) -> None:
        super().__init__(config)
        bus = config.connect()
        latch = bus.obey(Latch(confirms=True))
        meta = wait_aloud(bus, config.ready_timeout_s)
        rollout = Rollout.of_this_process(meta)
        config.chunk_size = rollout.max_rows if rollout else meta.horizon
        config.n_action_steps = min(config.n_action_steps or meta.horizon, config.chunk_size)
        if rollout is None:  # a program of the user's own gets LeRobot's reordering, as a checkpoint would
            config.action_feature_names = [f"{short_joint_name(name)}.pos" for name in meta.joints]
        self._proxy = Proxy(
            bus,
            latch,
            meta,
            rollout,
            rows_per_chunk=config.n_action_steps,
            is_raw=config.encoding == "raw" if config.encoding else rollout is None,
            timeout_s=config.timeout_s,
            has_no_motors=is_running("lerobot_eval"),
        )
        if rollout:
            self._proxy.receipts.watch_lerobot(rollout.doubt)

    @classmethod
    def from_pretrained(cls, *args: Any, config: NoriBusConfig, **unused: Any) -> "NoriBusPolicy":
        return cls(config)

    def select_action(self, batch: dict[str, Any], **unused: Any) -> torch.Tensor:
        return torch.from_numpy(self._proxy.next_rows(_sensed(batch)))

    def predict_action_chunk(
        self, batch: dict[str, Any], inference_delay: int = 0, prev_chunk_left_over: torch.Tensor | None = None
    ) -> torch.Tensor:
        sensed = _sensed(batch)
        if len(sensed) != 1:
            raise BusError("unsupported", f"whole chunks are for one robot, not a batch of {len(sensed)}")
        queued = None if prev_chunk_left_over is None else prev_chunk_left_over.cpu().numpy()
        return torch.from_numpy(self._proxy.next_chunk(sensed[0], queued, inference_delay)[np.newaxis].copy())

    def supports_rtc(self) -> bool:
        """Any policy can run in the background. The node says whether a continuation also guides it."""
        return True

    def reset(self) -> None:
        self._proxy.reset()

    def drop_queued_actions(self) -> None:
        self._proxy.drop_queue()

    def count_queued_actions(self) -> int:
        return self._proxy.queued_rows

    def forward(self, *unused: Any) -> NoReturn:
        raise BusError("unsupported", "a policy on a node cannot be trained")

    get_optim_params = forward


def _sensed(batch: dict[str, Any]) -> list[Sensed]:
    """One for each environment of the batch."""
    visual = {key: frames for key, frames in batch.items() if key.startswith(OBS_IMAGE) and frames.ndim == 4}
    cameras = {short_camera_name(key): frames for key, frames in visual.items() if frames.shape[1] == 3}
    depths = {depth_camera(key): frames for key, frames in visual.items() if frames.shape[1] == 1}
    if OBS_STATE not in batch and not cameras:
        raise BusError("bad_input", f"the observation has neither {OBS_STATE} nor a colour camera")
    count = len(batch[OBS_STATE] if OBS_STATE in batch else next(iter(cameras.values())))
    task = batch.get("task") or ""
    return [
        Sensed(
            images=lambda at=at: {name: _pixels(frames[at]) for name, frames in cameras.items()},  # type: ignore[misc]
            depths=lambda at=at: {name: _depth(frames[at]) for name, frames in depths.items()},  # type: ignore[misc]
            state=batch[OBS_STATE][at].float().cpu().numpy().copy() if OBS_STATE in batch else np.zeros(0, np.float32),
            task=(task if isinstance(task, str) else task[at]) or "",
            seed=int(torch.randint(2**31, ())),  # so that LeRobot's --seed reaches the node
        )
        for at in range(count)
    ]


def _depth(frame: torch.Tensor) -> Any:
    return sensed_millimetres(frame[0].cpu().numpy())


def _pixels(frame: torch.Tensor) -> Any:
    """LeRobot divided the camera's bytes by 255, and this gives the same bytes back."""
    return (frame * 255).round().to(torch.uint8).permute(1, 2, 0).cpu().numpy()
