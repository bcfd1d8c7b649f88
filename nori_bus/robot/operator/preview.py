"""One chunk that is not played, so that a missing camera, or any other misfit, shows before the robot moves."""

import logging
from typing import Any

from nori_bus.errors import BusError
from nori_bus.robot.control.guard import why_unbelievable
from nori_bus.robot.control.limits import named
from nori_bus.robot.control.loop import Loop
from nori_bus.robot.control.source import Fault, Glitch
from nori_bus.robot.control.thresholds import Thresholds
from nori_bus.robot.control.tick import Tick
from nori_bus.robot.operator.console import Console
from nori_bus.robot.sources.arm import ArmSource
from nori_bus.robot.sources.nodes import NODE_TROUBLE
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.robot.sources.versions import OtherContract
from nori_bus.wire.messages import Chunk

log = logging.getLogger(__name__)

_FIRST_CALL_TIMEOUT_S = 120.0
_FIRST_INPUTS_WITHIN_S = 3.0
_FIRST_INPUTS_ROUND_TRIPS = 12  # more, for a far link to connect and come up to speed


def dry_run(loop: Loop, policy: PolicySource, console: Console, *, logs_doubts: bool = False) -> list[dict[str, Any]]:
    """For each arm, what would happen first."""
    results = []
    for name, arm in policy.arms.items():
        tick, chunk = _first_chunk(loop, policy, arm, console)
        state, joints = tick.reading.state, [loop.limits.joints[column] for column in arm.binding.columns]
        calibrated, judged, _ = arm.check(chunk, state)
        pose, rows, verdict = loop.limits.measure(state), judged.actions, str(judged)
        if (doubt := arm.doubt(chunk, state)) and logs_doubts:
            log.warning("%s", doubt)
        if problem := why_unbelievable(loop.limits, pose):
            rows, verdict = None, f"the robot cannot start: {problem}"
        elif problem := Thresholds(loop.limits, state).why_stop(state, tick.now_s, is_playing=False):
            rows, verdict = None, f"the robot would stop at once: {problem}"
        elif rows is not None and arm.is_distant(rows[0], pose[arm.binding.columns]):
            verdict += "; the first target would be approached slowly"
        results.append(
            {
                "arm": name,
                "pose": named(joints, pose[arm.binding.columns]),
                "first_target": named(joints, calibrated[0]),
                "accepted": rows is not None,
                "verdict": verdict,
                "warnings": [*chunk.warnings, *([doubt] if doubt else [])],
            }
        )
    return results


def check_before_motion(loop: Loop, policy: PolicySource, console: Console) -> None:
    """A stopped robot is refused a chunk, and a bad chunk is the guard's business: neither is a misfit."""
    try:
        dry_run(loop, policy, console, logs_doubts=True)
    except BusError as error:
        if error.code not in ("stopped", "cancelled", "bad_output"):
            raise


def _first_chunk(loop: Loop, policy: PolicySource, arm: ArmSource, console: Console) -> tuple[Tick, Chunk]:
    started_s = loop.clock()
    while True:
        policy.trial_calls.append(call := arm.plan_call(loop.clock(), _FIRST_CALL_TIMEOUT_S))
        asked = tick = loop.watch()
        while (answer := policy.answers.pop(call, None)) is None:
            if console.exit_signal:
                raise BusError("cancelled", "interrupted before the first chunk")
            tick = loop.watch()
        if isinstance(answer, OtherContract):
            policy.bind(answer.meta)
        elif isinstance(answer, BusError):
            patience_s = _FIRST_INPUTS_WITHIN_S + _FIRST_INPUTS_ROUND_TRIPS * (policy.nodes.bus.round_trip_s or 0.0)
            patience_s = _FIRST_CALL_TIMEOUT_S if answer.code in NODE_TROUBLE else patience_s
            if loop.clock() - started_s > patience_s:
                raise _root_cause(policy, tick) or answer
            if not answer.retryable and answer.code != "bad_input":  # the next frame may be whole
                raise answer
        elif arm.binding.fits(answer.meta):
            return asked, answer
        else:
            policy.bind(answer.meta)  # the node was restarted with another policy, and nothing has moved yet


def _root_cause(policy: PolicySource, tick: Tick) -> BusError | None:
    """The node only knows that an input is missing."""
    try:
        policy.cameras.check(tick.now_s)
    except (Glitch, Fault) as problem:
        return BusError("bad_input", str(problem))
    return BusError("bad_input", tick.glitch) if tick.glitch else None
