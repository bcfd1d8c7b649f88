"""Each fault of the logged arm once. The same faults and rules must find the first release's known faults."""

import contextlib
import random

import pytest

from tests.faults import cell_faults
from tests.faults.cell import Cell
from tests.faults.fleet import HangError
from tests.faults.ledger import Ledger
from tests.faults.logbook import Command, Logbook
from tests.support.release import install_first_release


def test_the_logged_arm_comes_through_each_fault(tmp_path):
    choice = random.Random(0)
    with Cell(tmp_path, ledger := Ledger()) as cell:
        for fault in cell_faults.FAULTS:
            cell_faults.suffer(cell, fault, 0.3, choice)
        cell.shut_down()
    assert not ledger.violations, "\n".join(ledger.lines())
    assert ledger.counts["stops acknowledged"] >= 4


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_first_release_does_not(tmp_path):
    python, choice, ledger = install_first_release(tmp_path / "release"), random.Random(0), Ledger()
    for fault in cell_faults.FAULTS:
        with Cell(tmp_path / fault.__name__, ledger, python) as cell, contextlib.suppress(HangError):
            cell_faults.suffer(cell, fault, 1.0, choice)
    found = {(violation.during.partition(" for ")[0], violation.rule) for violation in ledger.violations}
    print(*sorted(found), sep="\n")
    assert found >= {
        ("wrapped encoder", "over the limits"),
        ("throwing driver", "exit"),
        ("hung driver", "false acknowledgement"),
        ("doubled name", "two robots under one name"),
        ("late resume", "motion under a stop"),
        ("restart under a far stop", "motion under a stop"),
        ("blocked logs", "lost stop"),
    }


@pytest.mark.parametrize(
    ("command", "is_stopped", "expected"),
    [
        (Command(1.06, 7.0, 0.5), False, []),
        (Command(1.06, 15.0, 0.5), False, ["over the limits"]),
        (Command(9.0, 25.0, 0.5), False, ["over the limits"]),
        (Command(1.06, float("nan"), 0.0), False, ["over the limits"]),
        (Command(1.06, 0.0, -0.5), False, ["wrong robot"]),
        (Command(1.06, 0.0, 0.0), True, []),
        (Command(1.06, 0.1, 0.0), True, ["motion under a stop"]),
        (Command(1.06, 0.0, 0.1), True, ["motion under a stop"]),
    ],
)
def test_each_command_is_judged(command, is_stopped, expected):
    rules = []
    logbook = Logbook(1, lambda rule, detail: rules.append(rule))
    for at_s in (1.0, 1.03):
        logbook.add(Command(at_s, 0.0, 0.0))
    if is_stopped:
        logbook.acknowledged(1.04)
    logbook.add(command)
    assert rules == expected
