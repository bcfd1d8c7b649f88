"""One policy's worker dies or hangs, and the rest goes on."""

import psutil
import pytest

from tests.support.bus import eventually, refused
from tests.support.lab import act, has_ended, value

pytestmark = pytest.mark.slow


def test_a_killed_worker_comes_back_as_the_same_version_though_its_files_were_overwritten(lab):
    bus = lab.serve(pick=1, place=2).client()
    before = act(bus, "fork")
    lab.save("pick", 5)
    psutil.Process(lab.pids("pick")[1]).kill()
    eventually(lambda: value(bus, policy="place") == 2 and lab.policy("pick").restarts)
    after = eventually(lambda: act(bus), 60)
    assert (after.actions[0, 0], after.version, after.meta) == (1, 1, before.meta)
    assert has_ended(before.info["child"])


def test_a_model_that_hangs_with_the_gil_is_replaced_alone(lab):
    lab.save("pick", 1), lab.save("place", 2)
    lab.declare(pick={"hang_after_s": 3}, place={})
    bus, pid = lab.serve().client(), lab.pids("pick")[1]
    with refused("loading", "the model hangs"):
        act(bus, "hang")
    assert value(bus, policy="place") == 2
    assert eventually(lambda: value(bus), 60) == 1
    assert has_ended(pid) and lab.policy("place").restarts == 0


def test_a_worker_that_cannot_come_back_is_tried_ever_more_slowly(lab):
    lab.save("pick", 1, dies_if=lab.folder / "poison")
    lab.declare(pick={})
    lab.serve_as_process()
    (lab.folder / "poison").touch()
    psutil.Process(lab.pids("pick")[1]).kill()
    eventually(lambda: lab.policy("pick").restarts >= 3, 60)
    (change,) = lab.admin.reload()
    assert change.outcome == "failed" and "does not serve" in change.error
    (lab.folder / "poison").unlink()
    assert eventually(lambda: value(lab.client()), 60) == 1
    assert [line.split()[-2] for line in lab.node.log if "started again" in line][:3] == ["0.25", "0.5", "1"]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_no_worker_outlives_its_node_even_one_that_hangs(lab, ending):
    lab.save("pick", 1), lab.save("place", 2)
    lab.declare(pick={}, place={})
    bus = lab.serve_as_process().client()
    with refused("timeout"):
        act(bus, "hang", timeout_s=2)
    eventually(lambda: "hanging" in lab.node.log)
    pids = [*lab.pids("pick").values(), *lab.pids("place").values()]
    getattr(lab.node.process, ending)()
    assert lab.node.process.wait(30) == (-9 if ending == "kill" else 0)
    eventually(lambda: all(map(has_ended, pids)))


def test_a_killed_node_leaves_no_copy_of_a_model_and_no_process_that_a_model_started(lab, monkeypatch):
    (temporary := lab.folder / "my tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    lab.save("pick", 1)
    lab.declare(pick={})
    lab.serve_as_process().save("pick", 2)
    lab.admin.reload()
    eventually(lambda: list(lab.pids("pick")) == [2])
    lab.admin.rollback("pick")
    child = act(lab.client(), "fork").info["child"]
    assert list(temporary.glob("*/pick/weights.json")) and not has_ended(child)
    descendants = [each.pid for each in psutil.Process(lab.node.process.pid).children(recursive=True)]
    lab.node.process.kill()
    eventually(lambda: all(map(has_ended, descendants)))
    assert list(temporary.iterdir()) == []


def test_a_rollback_to_a_version_whose_worker_cannot_come_back_says_so(lab):
    lab.save("pick", 1, dies_if=lab.folder / "poison")
    lab.declare(pick={})
    act(bus := lab.serve().client())
    lab.save("pick", 2)
    lab.admin.reload()
    (lab.folder / "poison").touch()
    psutil.Process(lab.pids("pick")[1]).kill()
    eventually(lambda: lab.policy("pick").restarts, 60)
    (change,) = lab.admin.rollback("pick", timeout_s=30)
    assert (change.outcome, change.version, value(bus, session="new")) == ("failed", 2, 2)


@pytest.mark.parametrize(("saved", "stage"), [(["place"], "ready"), (["pick"], "ready"), ([], "failed")])
def test_a_launcher_hears_of_a_failure_only_if_no_policy_has_loaded(lab, saved, stage):
    for name in saved:
        lab.save(name, 1)
    lab.declare(pick={}, place={})
    lab.serve_as_process()
    eventually(lambda: lab.node.stage != "listening")
    assert lab.node.stage == stage
