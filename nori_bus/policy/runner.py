"""One call through an adapter: decode the images, run the model, and check what comes out.

The node and offline tools share this path, so a call gives the same answer with or without sockets.
"""

import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from types import GeneratorType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nori_bus.errors import BusError
from nori_bus.policy.adapter import Adapter, Observation, Prediction
from nori_bus.policy.arranging import arrange
from nori_bus.policy.blank import blank_call
from nori_bus.policy.decoding import decode_depths, decode_together
from nori_bus.policy.health import Health
from nori_bus.policy.outputs import checked_actions, checked_model_rows, named_error
from nori_bus.wire import matching
from nori_bus.wire.messages import Call, Chunk, Continuation, Guidance, Inputs, Result, State, Timing

log = logging.getLogger(__name__)

_WARM_UP_TIMEOUT_S = 600.0
_PROBE_TIMEOUT_S = 10.0
_UNTIMED = Timing(queue_ms=0.0, decode_ms=0.0, compute_ms=0.0)

Value = TypeVar("Value")


class _Prepared(NamedTuple):
    call: Call
    observation: Observation
    unguided: str | None  # why its continuation was left out


class Runner:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.meta = adapter.meta
        self._health = Health(self._probe, runs_alone=adapter.concurrency <= 1)
        self._warned_of_range = self._warmed_to_a_chunk = False

    @property
    def max_batch(self) -> int:
        return max(1, self.adapter.max_batch) if hasattr(self.adapter, "act_batch") else 1

    def warm_up(self) -> float:
        """Pay for each kind of call that a robot makes, and return a plain, warm one's time in seconds."""
        call = blank_call(self.meta, _WARM_UP_TIMEOUT_S)
        for _ in range(2):
            started_s = time.perf_counter()
            output = self.adapter.warm_up(self._observation(call, {}, None))
        warm_s = time.perf_counter() - started_s
        chunk = None
        with suppress(BusError):
            chunk = self._checked(call, output)
        self._warmed_to_a_chunk = chunk is not None
        try:
            self._warm_up_others(call, chunk)
        except Exception as error:  # plain calls work, and a batch that fails runs one by one
            log.warning("a guided call or a batch failed in the warm-up: %s", named_error(error, "model_error"))
        return warm_s

    def arrange(self, call: Call, camera_map: Mapping[str, str] | None = None) -> Call:
        return arrange(self.meta, call, camera_map or {})

    def run(
        self, call: Call, memory: dict[str, Any], on_part: Callable[[Any], None] = lambda part: None
    ) -> Chunk | Result:
        """Answer a call from `arrange`. Whatever goes wrong in the adapter is raised as a BusError."""
        (outcome,) = self.run_batch([(call, memory)], on_part)
        if isinstance(outcome, BusError):
            raise outcome
        return outcome

    def run_batch(
        self, batch: Sequence[tuple[Call, dict[str, Any]]], on_part: Callable[[Any], None]
    ) -> list[Chunk | Result | BusError]:
        """Each call comes with its session's memory, and has an outcome of its own. Only `act` comes in numbers."""
        started_s = time.perf_counter()
        prepared = [_attempt(self._prepare, call, memory) for call, memory in batch]
        observations = [item.observation for item in prepared if isinstance(item, _Prepared)]
        decoded_s = time.perf_counter()
        outputs = iter(self._compute(batch[0][0].ability, observations, on_part))
        decode_ms, compute_ms = (decoded_s - started_s) * 1e3, (time.perf_counter() - decoded_s) * 1e3

        outcomes: list[Chunk | Result | BusError] = []
        for item in prepared:
            timing = Timing(queue_ms=0.0, decode_ms=decode_ms, compute_ms=compute_ms, batch_size=len(observations))
            outcomes.append(item if isinstance(item, BusError) else _attempt(self._answer, item, next(outputs), timing))
        return outcomes

    def judge(self, outcomes: Sequence[Chunk | Result | BusError]) -> BusError | None:
        """Call it on the model's thread, after each batch. Returns what the model has failed for good with."""
        return self._health.judge(outcomes)

    def _warm_up_others(self, call: Call, chunk: Chunk | None) -> None:
        meta, continuation = self.meta, None
        if meta.supports_rtc and "act" in meta.abilities:
            zeros = Continuation(actions=np.zeros((meta.horizon, meta.dof), np.float32), checkpoint=meta.checkpoint)
            continuation = chunk.continuation(played=len(chunk.actions) // 2, delay=0) if chunk else zeros
            continuation.delay = len(continuation.actions) // 2
            self.adapter.warm_up(self._observation(call, {}, continuation))
        if chunk and self.max_batch > 1:
            observations = [self._observation(call, {}, continuation) for _ in range(self.max_batch)]
            list(self.adapter.act_batch(observations))  # type: ignore[attr-defined]

    def _probe(self) -> None:
        """Raises unless the warm-up goes as well as it did at the start."""
        call = blank_call(self.meta, _PROBE_TIMEOUT_S)
        output = self.adapter.warm_up(self._observation(call, {}, None))
        if self._warmed_to_a_chunk:
            self._checked(call, output)

    def _checked(self, call: Call, output: Any) -> Chunk:
        prediction = output if isinstance(output, Prediction) else Prediction(output)
        actions = checked_actions(self.meta, prediction.actions)
        rows = None if prediction.model_rows is None else checked_model_rows(prediction.model_rows, actions)
        return Chunk(id=call.id, meta=self.meta, seed=call.seed or 0, timing=_UNTIMED, actions=actions, model_rows=rows)

    def _prepare(self, call: Call, memory: dict[str, Any]) -> _Prepared:
        unguided = self._why_unguided(call.continuation) if call.continuation else None
        return _Prepared(call, self._observation(call, memory, None if unguided else call.continuation), unguided)

    def _compute(self, ability: str, observations: list[Observation], on_part: Callable[[Any], None]) -> list[Any]:
        if len(observations) > 1:
            outputs = _attempt(lambda: list(self.adapter.act_batch(observations)))  # type: ignore[attr-defined]
            if not isinstance(outputs, BusError) and len(outputs) == len(observations):
                return outputs
            log.warning("a batch of %d failed as a whole; its calls run one by one", len(observations))
        return [_attempt(self._compute_one, ability, observation, on_part) for observation in observations]

    def _compute_one(self, ability: str, observation: Observation, on_part: Callable[[Any], None]) -> Any:
        output = getattr(self.adapter, ability)(observation)
        return _drain(output, on_part) if isinstance(output, GeneratorType) else output

    def _answer(self, prepared: _Prepared, output: Any, timing: Timing) -> Chunk | Result:
        if isinstance(output, BaseException):
            raise output
        call, observation, unguided = prepared
        if call.ability != "act":
            return Result(id=call.id, meta=self.meta, seed=observation.seed, timing=timing, data=output)

        prediction = output if isinstance(output, Prediction) else Prediction(output)
        chunk = self._checked(call, prediction)
        chunk.timing = timing
        chunk.padded_history = len(call.past) < self.meta.history - 1
        chunk.warnings = [*map(str, prediction.warnings), *self._range_warnings(call.state)]
        chunk.info = {str(name): value for name, value in prediction.info.items()}
        if call.continuation:
            reason = unguided or "the adapter did not use the continuation"
            chunk.guidance = prediction.guidance or Guidance(applied=False, reason=reason)
        return chunk

    def _observation(self, call: Call, memory: dict[str, Any], continuation: Continuation | None) -> Observation:
        cameras = self.meta.cameras if call.ability == "act" else ()
        now = self._sensed(call, cameras)
        past = [Observation(**self._sensed(step, cameras)) for step in call.past]
        if (missing := self.meta.history - 1 - len(past)) > 0:
            past = [past[0] if past else Observation(**now)] * missing + past
        return Observation(
            **now,
            past=tuple(past),
            instruction=call.instruction,
            seed=call.seed or 0,
            options=call.options,
            continuation=continuation,
            memory=memory,
            timeout_s=call.timeout_s,
        )

    def _sensed(self, step: Call | Inputs, cameras: tuple[str, ...]) -> dict[str, Any]:
        frames = step.images if isinstance(step.images, dict) else matching.name_by_position(step.images or [], cameras)
        return {
            "images": {} if self.adapter.keep_encoded else decode_together(frames),
            "frames": frames,
            "depths": decode_depths(step.depths) if step.depths else {},
            "state": np.zeros(0, np.float32) if step.state is None else step.state.values.copy(),
        }

    def _why_unguided(self, continuation: Continuation) -> str | None:
        if not self.meta.supports_rtc:
            return f"unsupported for policy kind {self.meta.kind}"
        if continuation.checkpoint != self.meta.checkpoint:
            return "the continuation is from another checkpoint"
        actions, model_rows = continuation.actions, continuation.model_rows
        if not actions.size:
            return "no rows are left of the last chunk"
        if actions.ndim != 2 or actions.shape[1] != self.meta.dof or len(actions) > self.meta.horizon:
            raise BusError(
                "bad_input",
                f"the continuation has shape {actions.shape}, not up to {self.meta.horizon} rows of {self.meta.dof}",
            )
        if model_rows is not None and (model_rows.ndim != 2 or len(model_rows) != len(actions)):
            raise BusError("bad_input", "the continuation needs one model row for each action row")
        if not all(np.isfinite(rows).all() for rows in (actions, model_rows) if rows is not None):
            raise BusError("bad_input", "the continuation holds a value that is not finite")
        return None

    def _range_warnings(self, state: State | None) -> list[str]:
        warning = matching.out_of_range(self.meta, state.values) if state and self.meta.state_min else None
        if warning and not self._warned_of_range:
            self._warned_of_range = True
            log.warning("%s (logged once; each reply still says so)", warning)
        return [warning] if warning else []


def _attempt(step: Callable[..., Value], *arguments: Any) -> Value | BusError:
    try:
        return step(*arguments)
    except (Exception, SystemExit) as error:
        if not isinstance(error, BusError):
            log.exception("a call failed in the adapter")
        return named_error(error, "model_error")


def _drain(parts: Generator[Any, None, Any], on_part: Callable[[Any], None]) -> Any:
    try:
        while True:
            on_part(next(parts))
    except StopIteration as end:
        return end.value
    finally:
        parts.close()
