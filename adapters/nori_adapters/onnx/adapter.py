"""The adapter's settings, meta and abilities. A graph gives either a chunk, or an RL policy's step."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nori_adapters._common.batching import answer_each
from nori_adapters._rl.policy import TRIALS, RlPolicy, Step
from nori_adapters.onnx.graph import BATCH_TOLERANCE, Graph
from nori_adapters.onnx.inputs import Tensors
from nori_adapters.onnx.manifest import find_graph, fingerprint, misfit, read_manifest
from nori_bus import Adapter, BusError, Meta, Observation, Prediction

_USUAL_MAX_BATCH = 16

Output = NDArray[Any] | Prediction


class _Fed(NamedTuple):
    observation: Observation
    feed: Tensors
    deadline_s: float


class _Ran(NamedTuple):
    item: _Fed
    outputs: Tensors
    answer: Output


class OnnxAdapter(Adapter):
    def __init__(
        self,
        model: Path,
        providers: tuple[str, ...] = (),
        threads: int = 0,
        max_batch: int | None = None,
        deterministic: bool = False,
    ) -> None:
        path = find_graph(model)
        self._manifest = manifest = read_manifest(path.with_suffix(".json"))
        self._graph = graph = Graph(path, manifest, providers, threads)
        self.max_batch = self._settle_max_batch(max_batch)
        # Exporters often leave the outputs' shapes symbolic, so a trial call finds them.
        outputs = graph.run(graph.feed(trial := graph.trial(0)))
        graph.memory.keep(trial, outputs)  # refuses outputs that cannot be fed back
        self._rl = None
        if len(manifest.outputs) > 1 or manifest.logits or outputs[manifest.outputs[0]].dtype.kind != "f":
            trials = [graph.trial(seed) for seed in range(TRIALS)]
            self._rl = RlPolicy(self._steps, trials, manifest.choices, manifest.continuous, deterministic)
        elif deterministic:
            raise BusError("bad_setting", "deterministic is for RL policies, and this graph gives a chunk")
        horizon, dof = (1, self._rl.dof) if self._rl else self._chunk(outputs).shape
        self.meta = Meta(
            kind="onnx",
            chunk_hz=manifest.chunk_hz,
            horizon=horizon,
            dof=dof,
            joints=manifest.joints,
            units=manifest.units,
            action_kinds=manifest.action_kinds,
            rotations=manifest.rotations,
            cameras=tuple(manifest.cameras),
            image_sizes=graph.image_sizes,
            depths=tuple(manifest.depths),
            depth_sizes=graph.depth_sizes,
            state_dim=graph.state.width,
            state_names=graph.state.names,
            state_min=manifest.state_min,
            state_max=manifest.state_max,
            abilities=("act", "distribution") if self._rl else ("act",),
            source=str(path),
            checkpoint=fingerprint(path, manifest),
            runtime=graph.runtime,
            extra={"memory": [one.name for one in graph.memory.inputs.values()]} if graph.memory.inputs else {},
        )

    def act(self, observation: Observation) -> Output:
        return self._remember(self._run([self._fed(observation)])[0])

    def act_batch(self, observations: Sequence[Observation]) -> list[Output | Exception]:
        sessions = [id(observation.memory) for observation in observations]
        for at, session in enumerate(sessions if self._graph.memory.inputs else ()):
            if session in sessions[:at]:  # it must remember its earlier call
                return self.act_batch(observations[:at]) + self.act_batch(observations[at:])
        answers: list[Output | Exception] = []
        # A failed batch is run again item by item, so nothing is remembered until all have run.
        for ran in answer_each(observations, self._fed, _shapes, self._run):
            try:
                answers.append(ran if isinstance(ran, Exception) else self._remember(ran))
            except BusError as error:
                answers.append(error)
        return answers

    def distribution(self, observation: Observation) -> dict[str, Any]:
        assert self._rl, "the meta offers it only for RL policies"
        return self._rl.distribution(observation)

    def _fed(self, observation: Observation) -> _Fed:
        return _Fed(observation, self._graph.feed(observation), time.monotonic() + observation.timeout_s)

    def _run(self, batch: list[_Fed]) -> list[_Ran]:
        outputs = self._graph.run_together([item.feed for item in batch])
        return [_Ran(item, one, self._answer(item.observation, one)) for item, one in zip(batch, outputs, strict=True)]

    def _answer(self, observation: Observation, outputs: Tensors) -> Output:
        return self._rl.act(observation, self._step(outputs)) if self._rl else self._chunk(outputs)

    def _remember(self, ran: _Ran) -> Output:
        """A call whose answer no robot will get leaves the memory as it was."""
        if not self._graph.memory.inputs:
            return ran.answer
        prediction = ran.answer if isinstance(ran.answer, Prediction) else Prediction(ran.answer)
        if not np.isfinite(np.asarray(prediction.actions, np.float32)).all():
            return prediction  # for the node to refuse, by its joint
        if time.monotonic() > ran.item.deadline_s:
            raise BusError("timeout", "the model finished after the call's deadline; give the call longer")
        calls = self._graph.memory.keep(ran.item.observation, ran.outputs)
        return replace(prediction, info={**prediction.info, "remembered_calls": calls})

    def _chunk(self, outputs: Tensors) -> NDArray[Any]:
        (name,) = self._manifest.outputs
        actions = outputs[name]
        chunk = np.atleast_2d(actions[0] if actions.ndim == 3 and len(actions) == 1 else actions)
        if chunk.ndim != 2:
            raise misfit(f"output {name} is {chunk.dtype} of shape {chunk.shape}, not of shape (batch, rows, joints)")
        return chunk

    def _step(self, outputs: Tensors) -> Step:
        manifest = self._manifest
        return Step.of(outputs, manifest.action_outputs, manifest.probability, manifest.logits)

    def _steps(self, observations: Sequence[Observation]) -> list[Step]:
        feeds = [self._graph.feed(observation) for observation in observations]
        batches = (feeds[at : at + self.max_batch] for at in range(0, len(feeds), self.max_batch))
        return [self._step(outputs) for batch in batches for outputs in self._graph.run_together(batch)]

    def _settle_max_batch(self, asked: int | None) -> int:
        if asked is not None and not 1 <= asked <= 1024:
            raise BusError("bad_setting", f"max_batch is {asked}; give 1 to 1024")
        manifest = self._manifest
        repeatable = [manifest.logits] if manifest.logits else manifest.outputs  # actions beside logits may be drawn
        if asked != 1 and self._graph.keeps_items_apart(repeatable):
            return asked or _USUAL_MAX_BATCH
        if asked not in (None, 1):
            raise BusError(
                "bad_setting",
                f"max_batch is {asked}, and the graph cannot batch: each input needs a free batch axis, and an item "
                f"must get the same actions as it does alone, within {BATCH_TOLERANCE:g}",
            )
        return 1


def _shapes(item: _Fed) -> tuple[tuple[int, ...], ...]:
    """A graph may take images of any size."""
    return tuple(value.shape for value in item.feed.values())
