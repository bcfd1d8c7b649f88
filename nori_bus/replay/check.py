"""Every act of a source put to a policy, one at a time. Only totals are kept, so the source can be of any length."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from msgspec import structs

from nori_bus.errors import BusError, listing, printable
from nori_bus.replay.comparison import Comparison, compare, joint_names
from nori_bus.replay.gates import DEFAULT_TOLERANCE, Finding, Gates, Judge
from nori_bus.replay.policies import Policy, columns, fitted
from nori_bus.replay.report import Joint, RecordedCheckpoint, Report, Side
from nori_bus.replay.sources import Case, ReplaySource
from nori_bus.robot.config.binding import units_differ
from nori_bus.wire.matching import check_ability, check_camera_map
from nori_bus.wire.messages import Call
from nori_bus.wire.meta import Meta

OnAct = Callable[[Comparison, Sequence[Finding]], None]

_POLICY_FAULTS = ("bad_output", "model_error")  # they fail one act; any other error ends the check


def check(
    source: ReplaySource,
    policy: Policy,
    gates: Gates,
    cameras: Mapping[str, str] = {},
    on_act: OnAct | None = None,
) -> Report:
    check_ability(policy.meta, "act")
    if gates == Gates() and source.is_repeatable:
        gates = replace(gates, tolerance=DEFAULT_TOLERANCE)
    check_camera_map(policy.meta, cameras, "bad_setting")
    cases = source.cases(policy.meta)
    if (first := next(cases, None)) is None:
        reasons = [*(f"{count} {reason}" for reason, count in source.skipped.items()), *source.faults]
        raise BusError("bad_input", f"{source.name} has no act to check" + (f": {listing(reasons)}" if reasons else ""))
    joints = joint_names(policy.meta, first.meta)
    at_known_rate = structs.replace(policy.meta, chunk_hz=policy.meta.chunk_hz or first.meta.chunk_hz)
    judge, totals, asker = Judge(gates, at_known_rate, joints), _Totals(joints), _Asker(policy, cameras)
    for number, case in enumerate(chain([first], cases), 1):
        totals.count_checkpoint(number, case)
        try:
            compared = asker.ask(number, case)
        except BusError as error:
            if error.code not in _POLICY_FAULTS:
                raise BusError(error.code, f"act {number} ({printable(case.where)}): {error.message}") from None  # type: ignore[arg-type]
            totals.note([Finding(gate="answer", message=str(error))], number, case.where)
            continue
        findings = [_explained(finding, compared, totals) for finding in judge.of_act(compared)]
        totals.add(compared)
        totals.note(findings, number, case.where)
        if on_act:
            on_act(compared, findings)
    totals.note(judge.of_run(totals.mean_error, totals.seams))
    return Report(
        passed=not totals.findings,
        gated=gates != Gates(),
        source=source.name,
        acts=number,
        identical_acts=totals.identical_acts,
        findings=list(totals.findings.values()),
        joints=totals.by_joint(),
        guard={"clamped": judge.guard.clamped, "rejected": judge.guard.rejected} if judge.guard else None,
        units=policy.meta.units or first.meta.units,
        recorded=_side(first.meta, totals.recorded_ms),
        recorded_checkpoints=list(totals.checkpoints.values()),
        replayed=_side(policy.meta, totals.replayed_ms),
        skipped=dict(source.skipped),
        faults=source.faults,
    )


def _explained(finding: Finding, compared: Comparison, totals: "_Totals") -> Finding:
    recorded = compared.case.meta.checkpoint
    if len(totals.checkpoints) > 1 and recorded != compared.chunk.meta.checkpoint:
        finding.message += f"; the recording changes checkpoint, and this act is of {printable(recorded)}"
    elif finding.gate == "tolerance" and (causes := compared.rounding_causes):
        finding.message += f"; it may be rounding: {', and '.join(causes)}"
    return finding


@dataclass
class _ReplayedSession:
    name: str
    episode: Hashable
    previous: Comparison | None = None


class _Asker:
    """Gives each recorded session one of its own at the policy, and resets it where the robot did."""

    def __init__(self, policy: Policy, cameras: Mapping[str, str]) -> None:
        self._policy = policy
        self._cameras = cameras
        self._sessions: dict[Hashable, _ReplayedSession] = {}

    def ask(self, number: int, case: Case) -> Comparison:
        meta = self._policy.meta
        columns(case.meta, meta)  # refuses another robot's joints before the model is asked
        if units_differ(meta.units, case.meta.units):
            raise BusError(
                "bad_input", printable(f"it was recorded in {case.meta.units}; the policy is in {meta.units}")
            )
        session = self._sessions.setdefault(case.session, _ReplayedSession(str(number), case.episode))
        if session.episode != case.episode:
            self._policy.reset(session.name)
            session.episode, session.previous = case.episode, None
        call = fitted(case, meta, session.name, self._cameras)
        compared = compare(number, case, call, self._policy.act(call), session.previous)
        without_frames = replace(case, call=Call(timeout_s=call.timeout_s, instruction=call.instruction))
        session.previous = replace(compared, case=without_frames)
        return compared


class _Totals:
    def __init__(self, joints: Sequence[str]) -> None:
        self.findings: dict[str, Finding] = {}  # by gate
        self.checkpoints: dict[str, RecordedCheckpoint] = {}
        self.identical_acts = self.seams = self._rows = 0
        self.recorded_ms, self.replayed_ms = array("f"), array("f")
        self._joints = joints
        self._max_error, self._error_sum, self._max_seam = np.zeros((3, len(joints)))

    @property
    def mean_error(self) -> np.ndarray:
        return np.divide(self._error_sum, max(self._rows, 1))

    def count_checkpoint(self, number: int, case: Case) -> None:
        checkpoint = case.meta.checkpoint
        self.checkpoints.setdefault(checkpoint, RecordedCheckpoint(checkpoint, number, case.where)).acts += 1

    def add(self, compared: Comparison) -> None:
        error = compared.error
        self.identical_acts += not error.any() and len(compared.chunk.actions) == len(compared.case.expected)
        self._rows += len(error)
        self._error_sum += error.sum(axis=0)
        self._max_error = np.maximum(self._max_error, error.max(axis=0))
        if compared.seam is not None:
            self.seams += 1
            self._max_seam = np.maximum(self._max_seam, compared.seam)
        self.replayed_ms.append(compared.chunk.timing.compute_ms)
        if compared.case.compute_ms is not None:
            self.recorded_ms.append(compared.case.compute_ms)

    def note(self, findings: Iterable[Finding], act: int | None = None, where: str | None = None) -> None:
        for finding in findings:
            finding.act, finding.where = act, where
            if finding.gate in self.findings:
                self.findings[finding.gate].acts += 1
            else:
                self.findings[finding.gate] = finding

    def by_joint(self) -> dict[str, Joint]:
        figures = zip(self._max_error.tolist(), self.mean_error.tolist(), self._max_seam.tolist(), strict=True)
        return {
            name: Joint(max_error, mean_error, max_seam if self.seams else None)
            for name, (max_error, mean_error, max_seam) in zip(self._joints, figures, strict=True)
        }


def _side(meta: Meta, times_ms: Sequence[float]) -> Side:
    figures = np.percentile(times_ms, [50, 95, 100]).tolist() if times_ms else []
    return Side(meta.checkpoint, meta.runtime, dict(zip(("median", "p95", "max"), figures, strict=False)))
