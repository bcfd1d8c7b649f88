"""A graph run on observations, alone or in a batch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nori_adapters.onnx.inputs import CameraInput, DepthInput, StateInputs, Tensors, noise_input
from nori_adapters.onnx.manifest import Manifest, misfit
from nori_adapters.onnx.memory import Memory, find_pairs
from nori_adapters.onnx.session import open_session
from nori_bus import Observation
from nori_bus.sdk import listing, suggestion

BATCH_TOLERANCE = 1e-4
_PROBE_SIZE = (224, 224)


class Graph:
    def __init__(self, path: Path, manifest: Manifest, providers: tuple[str, ...], threads: int) -> None:
        self._session, self.runtime = open_session(path, providers, threads)
        nodes = {node.name: node for node in self._session.get_inputs()}
        outputs = [node.name for node in self._session.get_outputs()]
        pairs = find_pairs(manifest, nodes, outputs)
        _check_names(manifest, pairs, nodes, outputs)
        self._outputs = list(dict.fromkeys([*manifest.outputs, *pairs.values()]))
        self._cameras = {
            name: CameraInput(name, camera, nodes[camera.input], bool(pairs))
            for name, camera in manifest.cameras.items()
        }
        self._depths = {
            name: DepthInput(name, camera, nodes[camera.input], bool(pairs)) for name, camera in manifest.depths.items()
        }
        self._noise = None if manifest.noise is None else noise_input(nodes[manifest.noise])
        self.state = StateInputs(manifest, nodes, bool(pairs))
        self.memory = Memory(pairs, nodes)
        self.image_sizes = {name: camera.size for name, camera in self._cameras.items() if camera.size}
        self.depth_sizes = {name: depth.size for name, depth in self._depths.items() if depth.size}

        inputs = [
            *(camera.input for camera in self._cameras.values()),
            *(depth.input for depth in self._depths.values()),
            *self.state.columns,
            *self.memory.inputs.values(),
        ]
        self._input_batch_axes = {one.name: one.batch_axis for one in inputs}
        self._output_batch_axes = {output: one.batch_axis for output, one in self.memory.inputs.items()}

    def feed(self, observation: Observation) -> Tensors:
        values = [(camera.input, camera.convert(observation.images[name])) for name, camera in self._cameras.items()]
        values += [(depth.input, depth.convert(observation.depths[name])) for name, depth in self._depths.items()]
        values += [(one, observation.state[columns]) for one, columns in self.state.columns.items()]
        if self._noise:
            values.append((self._noise, np.random.default_rng(observation.seed).normal(size=self._noise.shape)))
        return {tensor.name: tensor.fit(value) for tensor, value in values} | self.memory.recall(observation)

    def run(self, feed: Tensors) -> Tensors:
        return dict(zip(self._outputs, map(np.asarray, self._session.run(self._outputs, feed)), strict=True))

    def run_together(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        """What `run` would give for each. The feeds must agree in shape."""
        if len(feeds) == 1:
            return [self.run(feeds[0])]
        axes = self._input_batch_axes
        outputs = self.run(
            {name: np.concatenate([feed[name] for feed in feeds], axes.get(name, 0)) for name in feeds[0]}
        )
        return [
            {name: values.take([at], self._output_batch_axes.get(name, 0)) for name, values in outputs.items()}
            for at in range(len(feeds))
        ]

    def trial(self, seed: int) -> Observation:
        """Random inputs that fit."""
        random = np.random.default_rng(seed)
        shapes = {name: (*self.image_sizes.get(name, _PROBE_SIZE), 3) for name in self._cameras}
        images = {name: random.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
        sizes = {name: self.depth_sizes.get(name, _PROBE_SIZE) for name in self._depths}
        depths = {name: random.integers(200, 2000, size, np.uint16) for name, size in sizes.items()}
        return Observation(images=images, depths=depths, state=random.random(self.state.width, np.float32), seed=seed)

    def keeps_items_apart(self, outputs: Sequence[str]) -> bool:
        """A free axis proves nothing: a graph may still mix the items, and one robot's frames would move another."""
        try:
            feeds = [self.feed(self._second_call(seed)) for seed in range(3)]
            pairs = list(zip(self.run_together(feeds), map(self.run, feeds), strict=True))
        except Exception:  # ONNX Runtime's share no base class
            return False
        compared = [*outputs, *self.memory.inputs]
        return all(
            all(together[name].shape == alone[name].shape for name in alone)
            and all(np.allclose(together[name], alone[name], rtol=0, atol=BATCH_TOLERANCE) for name in compared)
            for together, alone in pairs
        )

    def _second_call(self, seed: int) -> Observation:
        """Memories that are all zeros would not show that they were mixed."""
        first = self.trial(seed + 3)
        if self.memory.inputs:
            self.memory.keep(first, self.run(self.feed(first)))
        return replace(self.trial(seed), memory=first.memory)


def _check_names(manifest: Manifest, pairs: Mapping[str, str], inputs: Collection[str], outputs: list[str]) -> None:
    fed = [*manifest.inputs, *pairs]
    for name in (*manifest.outputs, *pairs.values()):
        if name not in outputs:
            raise misfit(f"the graph has no output {name}; {suggestion(name, outputs)}")
    for name in fed:
        if name not in inputs:
            raise misfit(f"the graph has no input {name}; {suggestion(name, inputs)}")
        if fed.count(name) > 1:
            raise misfit(f"input {name} is fed twice")
    if unfed := [name for name in inputs if name not in fed]:
        spare = [name for name in outputs if name not in (*manifest.outputs, *pairs.values())]
        raise misfit(
            f"nothing feeds input {listing(unfed)}: name an image under cameras, depth under depths, and vectors in a "
            f'list under state. A recurrent policy needs "memory": {{"INPUT": "OUTPUT"}} '
            f"(unused outputs: {listing(spare)}). Only the random start of a diffusion or flow policy is noise"
        )
