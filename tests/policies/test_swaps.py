"""Reloads and rollbacks, with real worker processes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from nori_bus.node.policies import routing, watch
from nori_bus.node.workers import model_files
from tests.support.bus import eventually, refused
from tests.support.commands import ROOT
from tests.support.lab import KIND, act, has_ended, value
from tests.support.recordings import run

slow = pytest.mark.slow


def outcomes(changes):
    return [(change.policy, change.outcome, change.version) for change in changes]


def test_a_session_keeps_its_version_until_its_reset_and_then_that_is_freed(lab):
    bus = lab.serve(pick=1).client()
    first, pid = act(bus), lab.pids("pick")[1]
    assert outcomes(lab.admin.reload()) == [("pick", "unchanged", 1)]
    lab.save("pick", 2)
    assert outcomes(lab.admin.reload()) == [("pick", "loaded", 2)]
    assert (value(bus), value(bus, session="new"), act(bus).info["calls"]) == (1, 2, 3)

    assert outcomes(lab.admin.rollback("pick")) == [("pick", "restored", 1)]
    assert (lab.pids("pick")[1], value(bus, session="new"), value(bus, session="newer")) == (pid, 2, 1)
    assert outcomes(lab.admin.rollback("pick")) == [("pick", "restored", 2)]

    assert act(bus, continuation=first.continuation(1, 1)).guidance.applied
    for session in ("", "newer"):
        bus.reset(session)
    chunk = act(bus, continuation=first.continuation(1, 1))
    assert (chunk.version, chunk.guidance.applied, chunk.info["calls"]) == (2, False, 1)
    eventually(lambda: has_ended(pid))


def test_a_rollback_brings_back_weights_that_were_overwritten_and_a_broken_checkpoint_changes_nothing(lab):
    bus = lab.serve(pick=1).client()
    checkpoint, pid = bus.wait_ready().checkpoint, lab.pids("pick")[1]
    (change,) = lab.admin.rollback("pick")
    assert "no earlier version" in change.error
    lab.save("pick", 2)
    lab.admin.reload("pick")
    eventually(lambda: has_ended(pid))

    (lab.folder / "pick/weights.json").write_text('{"val')
    done = run("policy", "reload", "--node", lab.node.address, "--keys", lab.rig.keys.path, status=1)
    assert "JSONDecodeError" in done.stderr and "version 2" in done.stderr
    assert value(bus) == 2 and "JSONDecodeError" in lab.policy("pick").error

    lab.admin.rollback("pick")
    chunk = act(bus, session="new")
    assert (chunk.actions[0, 0], chunk.version, chunk.meta.checkpoint) == (1, 1, checkpoint)


@slow
def test_without_a_copy_a_rollback_follows_a_moved_link_and_refuses_overwritten_files(lab, monkeypatch):
    monkeypatch.setattr(model_files, "MAX_COPY_BYTES", 0)
    lab.save("steps/1", 1), lab.save("steps/2", 2)
    (last := lab.folder / "steps/last").symlink_to("1")
    lab.declare(pick={"model": "steps/last"})
    bus = lab.serve().client()
    last.unlink(), last.symlink_to("2")
    lab.admin.reload()
    eventually(lambda: list(lab.pids("pick")) == [2])
    lab.admin.rollback("pick")
    assert value(bus) == 1
    eventually(lambda: list(lab.pids("pick")) == [1])
    lab.save("steps/2", 3)
    (change,) = lab.admin.rollback("pick")
    assert (change.outcome, change.version) == ("failed", 1) and "has changed since" in change.error


@slow
def test_the_old_version_serves_while_the_new_loads_and_a_later_reload_replaces_one_that_hangs(lab):
    bus, background = lab.serve(pick=1).client(), lab.rig.enter_context(ThreadPoolExecutor())
    lab.save("pick", 2, waits_for=lab.folder / "never")
    stuck = background.submit(lab.admin.reload, timeout_s=120)
    pid = eventually(lambda: lab.pids("pick").get(2))
    assert (value(bus, session="new"), bus.describe().status) == (1, "ready")
    lab.save("pick", 3)
    assert outcomes(lab.admin.reload()) == [("pick", "loaded", 2)]
    assert "replaced" in stuck.result()[0].error
    eventually(lambda: has_ended(pid))


@slow
def test_weights_that_are_written_to_during_the_loading_are_not_served(lab):
    lab.serve(pick=1).save("pick", 2, waits_for=lab.folder / "go")
    reloading = lab.rig.enter_context(ThreadPoolExecutor()).submit(lab.admin.reload)
    eventually(lambda: lab.pids("pick").get(2))
    lab.save("pick", 3)
    (lab.folder / "go").touch()
    assert "written to while" in reloading.result()[0].error


@slow
def test_unload_first_ends_the_old_worker_before_the_new_starts_and_brings_it_back_if_that_fails(lab):
    bus, background = lab.serve(pick=1).client(), lab.rig.enter_context(ThreadPoolExecutor())
    act(bus)
    lab.save("pick", 2, dies_if=lab.folder)
    assert "as it is when memory runs out" in lab.admin.reload(unload_first=True)[0].error
    assert eventually(lambda: value(bus), 60) == 1

    pid = lab.pids("pick")[1]
    lab.save("pick", 3, waits_for=lab.folder / "go")
    reloading = background.submit(lab.admin.reload, unload_first=True)
    eventually(lambda: lab.pids("pick").get(2))
    assert has_ended(pid)
    with refused("loading"):
        act(bus)
    (lab.folder / "go").touch()
    assert (outcomes(reloading.result()), value(bus)) == ([("pick", "loaded", 2)], 3)


@slow
def test_a_reload_adds_removes_and_changes_the_default_and_a_bad_file_changes_nothing(lab):
    bus = lab.serve(pick=1).client()
    act(bus)
    lab.file.write_text("version: 1\npolicies: {pick: {knid: fake}}")
    with refused("bad_setting", "policies.yaml:2", "did you mean kind"):
        lab.admin.reload()
    lab.declare(place={})
    assert outcomes(lab.admin.reload()) == [("place", "failed", 0)]
    assert value(bus, session="new") == 1

    lab.save("place", 2)
    assert outcomes(lab.admin.reload()) == [("place", "loaded", 1), ("place", "default", 1), ("pick", "removed", 0)]
    assert (value(bus), value(bus, session="newer")) == (1, 2)
    with refused("bad_request", "no policy pick"):
        act(bus, session="newest", policy="pick")
    bus.reset(), bus.reset("new")
    assert value(bus) == 2
    eventually(lambda: lab.policy("pick") is None)


@slow
def test_a_client_that_has_left_holds_no_version(lab, monkeypatch):
    monkeypatch.setattr(routing, "DISCONNECTED_KEEPS_S", 0.0)
    with lab.serve(pick=1).client() as bus:
        act(bus)
        lab.save("pick", 2)
        lab.admin.reload()
        assert value(bus) == 1
    eventually(lambda: list(lab.pids("pick")) == [2])


@slow
def test_a_model_that_is_no_file_is_loaded_again_only_by_name_and_a_continuation_stays_with_its_version(lab):
    lab.save("pick", 1, meta={"checkpoint": "always"})
    lab.file.write_text("version: 1\npolicies: {ramp: {kind: fake}}")
    lab.serve()
    assert outcomes(lab.admin.reload() + lab.admin.reload("ramp")) == [("ramp", "unchanged", 1)] * 2
    lab.declare(pick={})
    lab.admin.reload()
    old = act(bus := lab.client())
    assert outcomes(lab.admin.reload(force=True)) == [("pick", "loaded", 2)]
    assert not act(bus, session="new", continuation=old.continuation(1, 1)).guidance.applied


def test_a_node_with_one_kind_reloads_too_even_after_it_failed_to_load(lab, monkeypatch):
    monkeypatch.chdir(lab.rig.folder.parent)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    lab.save("pick", 1)
    lab.node = lab.rig.node(KIND, model=f"{lab.folder.name}/pick")
    bus, admin = lab.client(), lab.client("boss", role="admin")
    checkpoint = act(bus).meta.checkpoint
    assert outcomes(admin.reload("default", force=True)) == [("default", "loaded", 2)]
    bus.reset()
    eventually(lambda: [version.version for version in admin.stats().policies[0].versions] == [2])
    assert outcomes(admin.rollback("default")) == [("default", "restored", 1)]
    assert act(bus).meta.checkpoint == checkpoint

    lab.node = lab.rig.node(KIND, model=str(lab.folder / "later"))
    admin = lab.client("boss", role="admin", ready=False)
    with refused("load_failed"):
        admin.wait_ready()
    lab.save("later", 5)
    assert (outcomes(admin.reload()), value(lab.client())) == ([("default", "loaded", 1)], 5)


@slow
def test_watch_waits_for_the_writer_and_does_not_undo_a_rollback(lab, monkeypatch, caplog):
    monkeypatch.setattr(watch, "STILL_FOR_S", 0.3)
    caplog.set_level("INFO", "nori_bus")
    lab.serve(pick=1, place=1, watches=True)
    with (lab.folder / "pick/weights.json").open("w") as weights:
        print('{"value": 2', end="", file=weights, flush=True)
        eventually(lambda: "weights.json open for writing" in caplog.text, 60)
        assert (lab.policy("pick").error, list(lab.pids("pick"))) == (None, [1])
        weights.write("5}")
    eventually(lambda: lab.policy("pick").version == 2, 60)
    assert value(lab.client()) == 25

    lab.admin.rollback("pick")
    shutil.copytree(lab.folder / "place", lab.folder / "fold")
    lab.declare(pick={}, fold={})
    eventually(lambda: lab.policy("place") is None, 60)
    assert (lab.policy("fold").status, lab.policy("pick").version) == ("ready", 1)
