"""The outcome of a check: what `--json` prints, and the same in words."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from nori_bus.errors import listing, printable
from nori_bus.process.terminal import table
from nori_bus.replay.gates import Finding


class Joint(msgspec.Struct):
    max_error: float
    mean_error: float
    max_seam: float | None


class Side(msgspec.Struct):
    """The recorded policy, or the new one."""

    checkpoint: str
    runtime: dict[str, str]
    compute_ms: dict[str, float]  # median, p95 and max; empty if unknown


class RecordedCheckpoint(msgspec.Struct):
    checkpoint: str
    first_act: int
    where: str
    acts: int = 0


class Report(msgspec.Struct, kw_only=True):
    version: int = 1
    passed: bool
    gated: bool  # False: nothing was asked of the policy but to answer
    source: str
    acts: int
    identical_acts: int
    findings: list[Finding]
    joints: dict[str, Joint]
    guard: dict[str, int] | None  # chunks that it would have clamped, and rejected
    units: str | None
    recorded: Side  # as of the first act
    recorded_checkpoints: list[RecordedCheckpoint]
    replayed: Side
    skipped: dict[str, int]  # acts, by the reason
    faults: list[str]  # what is missing from the source

    @property
    def verdict(self) -> str:
        word = "FAILED" if not self.passed else "PASSED" if self.gated else "MEASURED, with no threshold"
        return f"{word}: {self.acts} acts, {self.identical_acts} with identical actions"

    @property
    def remarks(self) -> list[str]:
        old, new = self.recorded, self.replayed
        remarks = [f"{count} acts were skipped: {reason}" for reason, count in self.skipped.items()]
        if self.guard:
            remarks.append(f"the guard would clamp {self.guard['clamped']} chunks, and reject {self.guard['rejected']}")
        for before, after in pairwise(self.recorded_checkpoints):
            change = f"at act {after.first_act} ({after.where}), from {before.checkpoint} to {after.checkpoint}"
            remarks.append(f"the recording changes checkpoint {change}; check one part with --from, --to or --topic")
        if len(self.recorded_checkpoints) == 1 and old.checkpoint and old.checkpoint != new.checkpoint:
            remarks.append(f"the checkpoint was {old.checkpoint}, and is {new.checkpoint}")
        if changed := [name for name, text in old.runtime.items() if new.runtime.get(name, text) != text]:
            remarks.append(listing(f"{name} was {old.runtime[name]} and is {new.runtime[name]}" for name in changed))
        return remarks + self.faults

    def joint_rows(self) -> list[list[str]]:
        rows = [
            [name, *("-" if value is None else f"{value:.3g}" for value in msgspec.structs.astuple(joint))]
            for name, joint in self.joints.items()
        ]
        return [[f"joint ({self.units})" if self.units else "joint", "max error", "mean error", "max seam"], *rows]

    def latency_rows(self) -> list[list[str]]:
        sides = {"recorded": self.recorded.compute_ms, "new": self.replayed.compute_ms}
        rows = [[name, *(f"{value:.1f}" for value in times.values())] for name, times in sides.items() if times]
        return [["compute (ms)", "median", "p95", "max"], *rows]

    def lines(self) -> Iterator[str]:
        yield from table(self.joint_rows() + self.latency_rows())
        yield from (f"Note: {printable(remark)}" for remark in self.remarks)
        yield self.verdict
        yield from (f"  {finding}" for finding in self.findings)
