"""The long run: `python -m tests.faults.soak --minutes 30`. It exits non-zero on a violation."""

import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

import click

from tests.faults import cell_faults, faults, gauges, tracer, witness
from tests.faults.cell import Cell
from tests.faults.fleet import Fleet, HangError

_CALM_S = 1.0
_SHORT_S = 0.1, faults.SHORT_S - 0.3  # the node takes the rest to start
_LONG_S = faults.LONG_S, faults.LONG_S + 2
_DECK = (*faults.FAULTS, faults.killed_node, *cell_faults.FAULTS)


def soak(fleet, cell, seconds, choice):
    """Faults are dealt from a shuffled deck, so that each comes up. Returns the load average at each."""
    started_s, deck, loads = tracer.now_s(), [], []
    while (done := (tracer.now_s() - started_s) / seconds) < 1:
        deck = deck or choice.sample(_DECK, len(_DECK))
        if (fault := deck.pop()) in faults.KILLS and done > 0.6:
            continue  # a leak shows only in a process that lives on
        lengths_s = _LONG_S if choice.random() < 0.25 else _SHORT_S
        if fault in cell_faults.FAULTS:
            cell_faults.suffer(cell, fault, choice.uniform(*lengths_s), choice)
        else:
            faults.suffer(fleet, fault, choice.uniform(*lengths_s), choice)
            fleet.wait(_CALM_S)
            fleet.weigh()
        loads.append(os.getloadavg()[0])
        ledger = fleet.ledger
        click.echo(f"{tracer.now_s():7.1f} s  {ledger.during}; violations so far: {len(ledger.violations)}", err=True)
    return loads


def holdings_lines(fleet):
    """Judges every life that was long enough, and shows each process's longest."""
    fleet.ledger.during = "the whole run"
    longest = {}
    for (name, _), samples in sorted(fleet.holdings.items(), key=lambda item: len(item[1])):
        if span := gauges.early_and_late(samples):
            longest[name] = len(samples), *span
            for problem in gauges.growth(*span):
                fleet.ledger.accuse("growth", f"{name}: {problem}")
    lines = [f"{'early -> late':14}{'faults':>7}{'MB':>16}{'threads':>16}{'descriptors':>16}"]
    for name, (samples, early, late) in sorted(longest.items()):
        cells = [f"{round(old, 1):g} -> {round(new, 1):g}" for old, new in zip(early, late, strict=True)]
        lines.append(f"{name:14}{samples:7}" + "".join(f"{cell:>16}" for cell in cells))
    return lines if longest else ["too short a run to judge memory, threads and descriptors"]


@click.command(context_settings={"show_default": True})
@click.option("--minutes", type=click.FloatRange(0, 240, min_open=True), default=30.0)
@click.option("--seed", type=int, default=0, help="Decides the faults, their order and their lengths.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="A new folder to keep the logs in.")
def main(minutes, seed, out):
    """Run a node, its bridges and five robots through random faults."""
    if out and out.exists():
        raise click.BadParameter(f"{out} exists already", param_hint="--out")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (out or Path(temporary)).absolute()).mkdir(parents=True, exist_ok=True)
        with Fleet(folder) as fleet, Cell(folder / "cell", fleet.ledger) as cell:
            ledger, loads = fleet.ledger, [os.getloadavg()[0]]
            try:
                loads = soak(fleet, cell, minutes * 60, random.Random(seed))
            except HangError as error:
                ledger.accuse("hang", str(error))
            else:
                cell.shut_down()
                fleet.shut_down()
    pulses = [robot.said["pulse"] for robot in fleet.robots]
    ledger.counts["actions executed"] = sum(pulse["actions"] for pulse in pulses)
    ledger.counts["chunks to robots"] = sum(pulse["chunks"] for pulse in pulses)
    for caller in fleet.callers:
        ledger.counts[f"replies: {caller.name}"] += caller.replies
        ledger.counts[f"errors and time-outs: {caller.name}"] += caller.refusals
    oldest_s = max(pulse["oldest_s"] for pulse in pulses)
    lines = [
        f"{tracer.now_s() / 60:.1f} minutes, seed {seed}, {os.cpu_count()} cores, "
        f"load average {statistics.median(loads):.1f} (at most {max(loads):.1f})",
        f"oldest action at a driver: {oldest_s:.3f} s; the limit is {witness.MAX_AGE_S:g} s",
        *holdings_lines(fleet),
    ]
    click.echo("\n".join([*lines, *ledger.lines()]))
    sys.exit(bool(ledger.violations))


if __name__ == "__main__":
    main()
