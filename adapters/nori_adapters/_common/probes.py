"""Made-up calls on which a speed-up proves itself, and how near to the plain path it must come."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nori_bus import Continuation, Meta, Observation, printable
from nori_bus.sdk import Floats

_INSTRUCTIONS = ("pick up the cup", "put the red block in the drawer on the left", "wave")
_USUAL_SIZE = (480, 640)  # for a camera whose size is not known
# The root mean square difference in the model's own space, where the training data's spread is about 1.
_ROUNDING = {"bfloat16": 4 * 2.0**-7, "float16": 4 * 2.0**-10, "float32": 1e-5}


class Rows(NamedTuple):
    actions: Floats
    model_rows: Floats


Judge = Callable[[Rows, Rows], str | None]  # given the plain chunk and another, says what is wrong with the other


class Probes:
    """`first` has a call of each sort. `others` differ from those in frames, state, instruction, seed and guidance."""

    def __init__(self, meta: Meta, run: Callable[[Observation], Rows], guided: bool) -> None:
        self.unguided = [_probe(meta, seed) for seed in range(2)]
        self._meta, self._run, self._guided = meta, run, guided

    @cached_property
    def first(self) -> list[Observation]:
        # A policy that was trained with delays takes another path for 1 than for 0.
        return [self.unguided[0], *self._following(2, delay=0), *self._following(3, delay=1)]

    @cached_property
    def others(self) -> list[Observation]:
        longest = self._meta.horizon // 2
        return [self.unguided[1], *self._following(4, delay=2, rows=3), *self._following(5, delay=longest)]

    def _following(self, seed: int, delay: int, rows: int | None = None) -> list[Observation]:
        if not self._guided:
            return []
        actions, model_rows = (values[:rows] for values in self._last_chunk)
        left = Continuation(actions=actions, model_rows=model_rows, delay=delay)
        return [replace(_probe(self._meta, seed), continuation=left)]

    @cached_property
    def _last_chunk(self) -> Rows:
        return self._run(self.unguided[0])


def first_fault(plain: Sequence[Rows], attempt: Callable[[], Sequence[Rows]], judge: Judge) -> str | None:
    try:
        return next(filter(None, map(judge, plain, attempt())), None)
    except Exception as error:  # as when this build of torch lacks an operator
        return f"it failed with {type(error).__name__}: {printable(str(error), 300)}"


def rms_difference(plain: Rows, other: Rows) -> float:
    return float(np.sqrt(np.square(other.model_rows - plain.model_rows).mean()))


def beyond_rounding(dtype: str, plain: Rows, other: Rows) -> str | None:
    """`dtype` is as `meta.runtime` gives it, and its coarsest type counts."""
    most = next((most for name, most in _ROUNDING.items() if name in dtype), _ROUNDING["float32"])
    error = rms_difference(plain, other)
    return None if error <= most else f"its normalised actions differ by {error:.2g} (RMS), which is over {most:.2g}"


def _probe(meta: Meta, seed: int) -> Observation:
    """Blocks of colour, which survive a resize, and a state in the middle half of the training range."""
    random = np.random.default_rng(seed)
    images = {}
    for camera in meta.cameras or map(str, range(meta.min_images or 0)):
        height, width = meta.image_sizes.get(camera, _USUAL_SIZE)
        blocks = random.integers(0, 256, (8, 8, 3), np.uint8)
        images[camera] = blocks[np.arange(height) * 8 // height][:, np.arange(width) * 8 // width]
    sizes = {camera: meta.depth_sizes.get(camera, _USUAL_SIZE) for camera in meta.depths}
    depths = {camera: random.integers(200, 2000, size, np.uint16) for camera, size in sizes.items()}
    state = np.zeros(meta.state_dim or 0, np.float32)
    low, high = np.array(meta.state_min), np.array(meta.state_max)
    state[: len(low)] = low + (high - low) * random.uniform(0.25, 0.75, len(low))
    past = [Observation(images=images, depths=depths, state=state)] * (meta.history - 1)
    instruction = _INSTRUCTIONS[seed % len(_INSTRUCTIONS)]
    return Observation(images=images, depths=depths, state=state, instruction=instruction, seed=seed, past=past)
