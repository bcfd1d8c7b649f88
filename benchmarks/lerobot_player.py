"""The playback of LeRobot's remote client, on an injected clock: its own `ChunkRuntime`, with no Zenoh and no thread.

That class decides when to ask, joins chunks and hands out actions. We call it in the order that the client's engine
does. Its server loads only LeRobot checkpoints and its engine keeps the wall's time, so neither is used.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from lerobot.inference import ExecutionMode, ObservationSnapshot, RemoteInferenceConfig
from lerobot.inference.contracts import ActionChunk, ActionProvenance
from lerobot.inference.execution import ChunkRuntime
from numpy.typing import NDArray

from benchmarks.virtual import Clock


class LeRobotPlayer:
    """For one episode. `settings` are those of `--inference.*`. Any blend leaves out the last joint, a gripper."""

    def __init__(self, clock: Clock, rate_hz: float, joints: int, settings: Mapping[str, Any]) -> None:
        config = RemoteInferenceConfig(deployment="benchmark", semantics="benchmark")
        names = ("refill_seconds", "max_observation_age_s", "action_timeout_s", "startup_timeout_s", "chunk_merge")
        self._runtime = ChunkRuntime(
            **{name: getattr(config, name) for name in (*names, "action_starvation_grace_s")} | dict(settings),
            mode=ExecutionMode(config.mode),
            action_interval=1 / rate_hz,
            blend_indices=tuple(range(joints - 1)) if settings.get("blend_steps") else (),
            clock=clock,
        )
        self._runtime.activate()
        self._clock = clock
        self._in_flight: tuple[float, Any, Any] | None = None  # when it is due, the request and its answer

    def tick(self, infer: Callable[[], NDArray[np.float32]], latency_s: Callable[[], float]) -> list[float] | None:
        """This tick's action, if there is one. `infer` gives the chunk for this moment."""
        runtime, now_s = self._runtime, self._clock()
        if self._in_flight and self._in_flight[0] <= now_s + 1e-9:
            self._clock.now_s, request, chunk = self._in_flight  # its worker does not wait for a tick
            runtime.accept(request, chunk, task_version=0)
            self._clock.now_s, self._in_flight = now_s, None
        observation = runtime.anchor_observation(ObservationSnapshot({}, now_s, ""))
        action = runtime.pop()
        if runtime.held:  # starved: the engine drops the call in flight, and starts anew from a fresh observation
            self._in_flight = None
            runtime.acknowledge_starvation_hold()
            runtime.complete_starvation_invalidation(runtime.generation)
            runtime.release_hold(runtime.generation)
        elif request := runtime.begin(observation):
            rows = torch.tensor(infer())
            self._in_flight = (
                now_s + latency_s(),
                request,
                ActionChunk(None, rows, ActionProvenance(now_s, ""), len(rows)),
            )
        return None if action is None else [float(value) for value in action[0]]
