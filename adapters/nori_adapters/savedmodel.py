"""RLlib's TensorFlow export. docs/rl.md is its guide."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nori_adapters._common.hashing import hash_files
from nori_adapters._rl.policy import TRIALS, RlPolicy, Step
from nori_bus import Adapter, BusError, Meta, Observation, Prediction, printable
from nori_bus.sdk import listing, needs_extra

with needs_extra("tensorflow"):
    import tensorflow as tf

_GRAPH_FILE = "saved_model.pb"
_OBSERVATIONS, _PROBABILITY, _LOGITS = "observations", "action_prob", "action_dist_inputs"
# What a policy with no memory gets beside its observations.
_FILLERS = {"is_training": 0, "prev_action": 0, "prev_reward": 0, "seq_lens": 0, "timestep": 0, "is_exploring": 1}


class SavedModelAdapter(Adapter):
    def __init__(self, model: Path, choices: tuple[int, ...] = (), deterministic: bool = False) -> None:
        if any(size < 1 for size in choices):
            raise BusError("bad_setting", f"choices is {list(choices)}; each must be at least 1")
        self._folder = _find_folder(model)
        self._loaded = self._load()  # the signature's variables live only as long as this does
        self._signature = self._loaded.signatures["serving_default"]
        self._inputs = self._signature.structured_input_signature[1]
        self._outputs = self._signature.structured_outputs
        self._action_outputs = sorted((name for name in self._outputs if "actions" in name), key=_by_number)
        self._check_signature()
        batch_size, *self._shape = self._inputs[_OBSERVATIONS].shape
        self._takes_batches = batch_size is None
        self._fillers_of_one = self._fillers(1)

        state_dim, random = math.prod(self._shape), np.random.default_rng(0)
        trials = [Observation(state=random.random(state_dim, np.float32)) for _ in range(TRIALS)]
        self._rl = RlPolicy(self._steps, trials, choices, 0, deterministic)
        self.meta = Meta(
            kind="savedmodel",
            horizon=1,
            dof=self._rl.dof,
            state_dim=state_dim,
            source=str(self._folder),
            checkpoint=self._identity(),
            runtime={"device": "gpu" if tf.config.get_visible_devices("GPU") else "cpu", "tensorflow": tf.__version__},
        )

    def act(self, observation: Observation) -> Prediction:
        return self._rl.act(observation, self._steps([observation])[0])

    def distribution(self, observation: Observation) -> dict[str, Any]:
        return self._rl.distribution(observation)

    def _steps(self, observations: Sequence[Observation]) -> list[Step]:
        if len(observations) > 1 and not self._takes_batches:
            return [self._steps([observation])[0] for observation in observations]
        states = np.stack([observation.state for observation in observations]).reshape(-1, *self._shape)
        feed = self._fillers_of_one if len(states) == 1 else self._fillers(len(states))
        results = self._signature(observations=tf.constant(states, self._inputs[_OBSERVATIONS].dtype), **feed)
        probability, logits = (name if name in self._outputs else None for name in (_PROBABILITY, _LOGITS))
        wanted = filter(None, [*self._action_outputs, probability, logits])
        rows = {name: np.reshape(results[name].numpy(), (len(states), -1)) for name in wanted}
        items = ({name: values[at] for name, values in rows.items()} for at in range(len(states)))
        return [Step.of(item, self._action_outputs, probability, logits) for item in items]

    def _fillers(self, batch_size: int) -> dict[str, Any]:
        fillers = {}
        for name, spec in self._inputs.items():
            if name != _OBSERVATIONS:
                sizes = spec.shape if spec.shape.rank else []
                shape = [size or (1 if axis else batch_size) for axis, size in enumerate(sizes)]
                fillers[name] = tf.constant(np.full(shape, _FILLERS[name], spec.dtype.as_numpy_dtype))
        return fillers

    def _load(self) -> Any:
        try:
            loaded = tf.saved_model.load(str(self._folder))
        except Exception as error:  # TensorFlow's and protobuf's share no base class
            raise self._refusal(f"TensorFlow cannot load it: {error}") from None
        if "serving_default" not in loaded.signatures:
            raise self._refusal(f"it has no signature serving_default, only {listing(loaded.signatures)}")
        return loaded

    def _check_signature(self) -> None:
        if _OBSERVATIONS not in self._inputs:
            raise self._refusal(f"it has no input {_OBSERVATIONS}, only {listing(self._inputs)}")
        if unknown := [name for name in self._inputs if name != _OBSERVATIONS and name not in _FILLERS]:
            raise self._refusal(f"nothing feeds input {listing(unknown)}; recurrent policies are not supported")
        shape = self._inputs[_OBSERVATIONS].shape
        if (shape.rank or 0) < 2 or shape[0] not in (None, 1) or not shape[1:].is_fully_defined():
            raise self._refusal(f"input {_OBSERVATIONS} has shape {shape}, not a batch of observations of one size")
        if not self._action_outputs:
            raise self._refusal(f"no output has actions in its name: {listing(self._outputs)}")

    def _identity(self) -> str:
        return "sha256:" + hash_files([self._folder / _GRAPH_FILE, *sorted(self._folder.glob("variables/variables.*"))])

    def _refusal(self, reason: str) -> BusError:
        return BusError("load_failed", printable(f"cannot use the SavedModel {self._folder}: {reason}"))


def _find_folder(model: Path) -> Path:
    folder = model.parent if model.name == _GRAPH_FILE else model
    found = [path.parent for path in [*folder.glob(_GRAPH_FILE)] or folder.glob(f"*/{_GRAPH_FILE}")]
    if len(found) != 1:
        advice = ": unzip it first" if model.suffix.lower() == ".zip" else ""
        raise BusError("load_failed", f"{printable(str(model))} is not a folder with one {_GRAPH_FILE}{advice}")
    return found[0]


def _by_number(name: str) -> str:
    """So that `actions_10` comes after `actions_2`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)
