"""One chunk that is not played, so that a missing camera, or any other misfit, shows before the robot moves."""

from typing import Any

from nori_bus.errors import BusError
from nori_bus.robot.control.guard import why_unbelievable
from nori_bus.robot.control.limits import named
from nori_bus.robot.control.loop import Loop
from nori_bus.robot.control.source import Fault, Glitch
from nori_bus.robot.control.tick import Arrival, Tick
from nori_bus.robot.operator.console import Console
from nori_bus.robot.sources.arm import ArmSource
from nori_bus.robot.sources.nodes import NODE_TROUBLE
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.robot.sources.versions import OtherContract

_FIRST_CALL_TIMEOUT_S = 120.0
_FIRST_INPUTS_WITHIN_S = 3.0
_FIRST_INPUTS_ROUND_TRIPS = 12  # more, for a far link to connect and come up to speed


def dry_run(loop: Loop, policy: PolicySource, console: Console) -> list[dict[str, Any]]:
    """For each arm, what would happen first."""
    results = []
    for name, arm in policy.arms.items():
        tick, arrival = _first_chunk(loop, policy, arm, console)
        pose, rows, verdict = loop.limits.measure(tick.reading.state), arrival.verdict.actions, str(arrival.verdict)
        if problem := why_unbelievable(loop.limits, pose):
            rows, verdict = None, f"the robot cannot start: {problem}"
        elif rows is not None and arm.is_distant(rows[0], pose[arm.binding.columns]):
            verdict += "; the first target would be approached slowly"
        results.append(
            {
                "arm": name,
                "pose": named(arrival.joints, pose[arm.binding.columns]),
                "first_target": named(arrival.joints, arrival.calibrated[0]),
                "accepted": rows is not None,
                "verdict": verdict,
                "warnings": arrival.chunk.warnings,
            }
        )
    return results


def check_before_motion(loop: Loop, policy: PolicySource, console: Console) -> None:
    """A stopped robot is refused a chunk, and a bad chunk is the guard's business: neither is a misfit."""
    try:
        dry_run(loop, policy, console)
    except BusError as error:
        if error.code not in ("stopped", "cancelled", "bad_output"):
            raise


def _first_chunk(loop: Loop, policy: PolicySource, arm: ArmSource, console: Console) -> tuple[Tick, Arrival]:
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
            return asked, arm.check(answer)
        else:
            policy.bind(answer.meta)  # the node was restarted with another policy, and nothing has moved yet


def _root_cause(policy: PolicySource, tick: Tick) -> BusError | None:
    """The node only knows that an input is missing."""
    try:
        policy.cameras.check(tick.now_s)
    except (Glitch, Fault) as problem:
        return BusError("bad_input", str(problem))
    return BusError("bad_input", tick.glitch) if tick.glitch else None
