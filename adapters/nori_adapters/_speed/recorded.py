"""A torch function that replays a graph where it has one, and runs plainly where it has not."""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nori_adapters._common.runtime import on_device, seeded
from nori_adapters._speed.graphs import Example, Graph, GraphMaker
from nori_adapters._speed.steps import CannotRecord, GiveWay
from nori_adapters._speed.tape import Tensors
from nori_adapters._speed.turns import Turns
from nori_bus import printable

log = logging.getLogger(__name__)

MAX_GRAPHS = 32  # failed ones count too
_MAX_PER_SHAPE = 4  # each of which is checked at every call
_MAX_WAITING = 4
_CALLS_TO_EARN_A_GRAPH = 3  # so that a stray shape, such as that of the node's own warm-up, uses up none


class Recorded:
    """`function(**arguments)`, which returns one tensor and keeps no state. docs/fast-path.md is the guide.

    Tensor arguments are moved to `device`, and may change from call to call. Their shapes, the values of those named in
    `fixed`, and all other arguments choose the graph. `enabled` is by default true on CUDA only.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        device: torch.device | str,
        enabled: bool | None = None,
        fixed: Collection[str] = (),
    ) -> None:
        self.replayed = False  # whether the last call was
        self._function, self._device, self._fixed = function, torch.device(device), fixed
        self._tries_left = MAX_GRAPHS if (self._device.type == "cuda" if enabled is None else enabled) else 0
        self._maker, self._turns = GraphMaker(self._device), Turns()
        self._graphs: dict[Hashable, list[Graph]] = {}
        self._waiting: dict[Hashable, tuple[Example, int]] = {}  # the last call of a shape, and how many came
        self._refused: set[Hashable] = set()

    @property
    def runtime(self) -> dict[str, str]:
        """For `Meta.runtime`."""
        return {"graphs": self._device.type} if self._graphs else {}

    def __call__(self, seed: int, /, **arguments: Any) -> Tensor:
        with self._turns.call(), self._running():
            key, inputs, function = self._split(arguments)
            graphs = self._graphs.get(key, [])
            graph = next((graph for graph in graphs if graph.tape.holds_for(inputs)), None)
            self.replayed = graph is not None
            with seeded(seed):
                if graph:
                    return graph.run(inputs)
                if not self._tries_left or key in self._refused or len(graphs) >= _MAX_PER_SHAPE:
                    return function(inputs)
                kept = {name: tensor.clone() for name, tensor in inputs.items()}
                result = function(inputs)
            self._wait_for_graph(key, Example(function, kept, seed, _copy(result)))
            return result

    def record(self) -> bool:
        """Make graphs now of the calls that had none, as a warm-up should. False if any has ever been refused."""
        with self._turns.call():
            self._record_waiting(1, lambda: None)
            return not self._refused

    def paused(self) -> AbstractContextManager[None]:
        """Within this, no graph is being made, so the model may be used in other ways."""
        return self._turns.call()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The same on every thread. In inference mode, torch would hide what its operators read."""
        no_autocast = torch.autocast(self._device.type, enabled=False)
        with on_device(self._device), torch.inference_mode(False), torch.no_grad(), no_autocast:
            yield

    def _split(self, arguments: dict[str, Any]) -> tuple[Hashable, Tensors, Callable[[Tensors], Tensor]]:
        """What chooses the graph, what varies, and the function of that."""
        key: list[Hashable] = []
        inputs, rest = {}, {}
        for name, value in sorted(arguments.items()):
            if not isinstance(value, Tensor):
                if not isinstance(value, Hashable):
                    raise TypeError(f"{name} must be a tensor, or hashable as a number is, not {type(value).__name__}")
                rest[name] = value
                key.append((name, type(value), value))
            elif name in self._fixed:
                rest[name] = value.to(self._device, copy=True)
                key.append((name, value.dtype, value.shape, value.numpy(force=True).tobytes()))
            else:
                inputs[name] = value.to(self._device).contiguous()
                key.append((name, value.dtype, value.shape))
        function = self._function
        return tuple(key), inputs, lambda tensors: function(**tensors, **rest)

    def _wait_for_graph(self, key: Hashable, example: Example) -> None:
        _, calls = self._waiting.pop(key, (None, 0))
        self._waiting[key] = example, calls + 1
        if len(self._waiting) > _MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]
        if calls + 1 >= _CALLS_TO_EARN_A_GRAPH:
            self._turns.when_quiet(partial(self._record_waiting, _CALLS_TO_EARN_A_GRAPH))

    def _record_waiting(self, min_calls: int, give_way: GiveWay) -> None:
        with self._running():
            for key, (example, calls) in list(self._waiting.items()):
                if calls >= min_calls and self._tries_left:
                    self._record(key, example, give_way)
                    del self._waiting[key]

    def _record(self, key: Hashable, example: Example, give_way: GiveWay) -> None:
        began_s = time.monotonic()
        shapes = printable(", ".join(f"{name} {list(tensor.shape)}" for name, tensor in example.inputs.items()), 300)
        try:
            graph = self._maker.make(example, give_way)
        except Exception as error:
            reason = str(error) if isinstance(error, CannotRecord) else f"{type(error).__name__}: {error}"
            log.warning("no graph for %s, so such calls take the plain path: %s", shapes, printable(reason, 400))
            self._refused.add(key)
        else:
            self._graphs.setdefault(key, []).append(graph)
            steps = f"{graph.tape.steps} of {graph.tape.recorded_steps} operators"
            log.info("recorded a graph of %s in %.1f s, for %s", steps, time.monotonic() - began_s, shapes)
        self._tries_left = self._tries_left - 1 if self._maker.can_go_on else 0
        if not self._tries_left:
            log.warning("no more graphs will be recorded: calls of a new shape take the plain path")


def _copy(result: Any) -> Any:
    return result.clone() if isinstance(result, Tensor) else result  # which the recorder refuses by name
