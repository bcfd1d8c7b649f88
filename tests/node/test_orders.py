"""Stop, resume and task."""

import json
import os
import pty
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nori_bus.client.latch import Latch
from nori_bus.keys.access import Identity
from nori_bus.node.orders import OrderBook
from nori_bus.wire.messages import Command
from tests.support.adapters import Script
from tests.support.bus import eventually, free_port, refused, solid
from tests.support.commands import nori_bus
from tests.support.relay import Relay

INLINE = {"images": [solid()], "state": np.zeros(6)}


def obedient(rig, node, name="arm1"):
    bus = rig.client(node, name)
    latch = bus.obey()
    bus.wait_ready()
    return bus, latch


def test_a_stop_passes_a_stuck_model_and_names_who_acknowledged(rig):
    script = Script()
    node = script.serve(rig)
    (bus, latch), deaf = obedient(rig, node), rig.client(node, "arm2")
    deaf.act(**INLINE)
    script.hold()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bus.act, **INLINE)
        eventually(lambda: len(script.seen) == 2)
        receipt = rig.client(node, "guest", "viewer").stop(reason="hand in the way")
        with refused("stopped", "guest", "hand in the way"):
            running.result()
    assert (receipt.acknowledged, receipt.silent, latch.stop.by) == (["arm1"], ["arm2"], "guest")
    for robot in (deaf, rig.client(node, "latecomer")):
        with refused("stopped"):
            robot.act(**INLINE)


def test_one_robot_is_resumed_and_the_rest_stay_stopped(rig):
    node = rig.node()
    (one, one_latch), (two, two_latch) = obedient(rig, node), obedient(rig, node, "arm2")
    admin = rig.client(node, "ops", "admin")
    assert admin.stop(timeout_s=20).acknowledged == ["arm1", "arm2"]
    assert one.resume(timeout_s=20).acknowledged == ["arm1"]
    assert (one_latch.stop, two_latch.stop.by) == (None, "ops")
    one.act(**INLINE)
    with refused("stopped"):
        two.act(**INLINE)


def test_a_stop_outlives_the_node(rig):
    node = rig.node()
    bus, latch = obedient(rig, node)
    admin = rig.client(node, "ops", "admin")
    admin.stop("arm1", timeout_s=20)
    node.close()
    eventually(lambda: bus.description is None)
    rig.node(port=node.port)
    bus.wait_ready()
    assert latch.stop.by == "ops"
    with refused("stopped", "ops"):
        bus.act(**INLINE)
    assert admin.resume("arm1", timeout_s=20).acknowledged == ["arm1"]
    assert latch.stop is None


def test_a_granted_service_sets_the_task(rig):
    node = rig.node()
    _, latch = obedient(rig, node)
    planner = rig.client(node, "planner", "service", robots=["arm1"])
    assert planner.set_task("open the drawer", "arm1", timeout_s=20).acknowledged == ["arm1"]
    assert latch.task.text == "open the drawer"


EVENTS = ["stop", "resume", "stop here", "resume here", "restart", "report", "deliver", "lose"]


@given(st.lists(st.sampled_from(EVENTS), max_size=30))
def test_only_a_resume_clears_a_latch_and_both_sides_come_to_agree(events):
    admin, book, latch, in_flight, resumes = Identity("ops", "admin"), OrderBook(), Latch(), [], 0
    for event in [*events, *["report", *["deliver"] * 31] * 3]:
        was_stopped = latch.stop is not None
        if event in ("stop", "resume"):
            book.command(admin, Command(action=event, robots=["arm"]), 0)
            in_flight.append(book.orders("arm"))
        elif event == "stop here":
            latch.stop_here("key")
        elif event == "resume here":
            latch.resume_here()
        elif event == "report":
            book.hear("arm", latch.report("arm", 0), 0)
            in_flight.append(book.orders("arm"))
        elif event == "deliver" and in_flight:
            latch.apply(in_flight.pop(0), is_new_task=False)
        elif event in ("restart", "lose"):
            book, in_flight = OrderBook() if event == "restart" else book, []
        resumes += event.startswith("resume")
        if was_stopped and latch.stop is None:
            resumes -= 1
            assert resumes >= 0
    assert latch.stop == book.orders("arm").stop


def test_a_stop_is_acknowledged_only_once_the_motors_are_held(rig):
    node = rig.node()
    bus, admin = rig.client(node), rig.client(node, "ops", "admin")
    latch = bus.obey(Latch(confirms=True))
    bus.wait_ready()
    receipt = eventually(lambda: (receipt := admin.stop("arm1", "away", timeout_s=1)).unconfirmed and receipt)
    assert (receipt.acknowledged, receipt.silent, receipt.absent) == ([], ["arm1", "away"], ["away"])
    assert receipt.unconfirmed == ["arm1"]
    latch.confirm(earlier := latch.stop)
    assert not admin.stop("arm1", timeout_s=1).acknowledged  # the loop may have hung since
    eventually(lambda: latch.stop != earlier)
    latch.on_change(lambda: latch.confirm(latch.stop))
    assert admin.stop("arm1", timeout_s=20).acknowledged == ["arm1"]


def test_every_program_under_a_name_must_acknowledge_but_one_that_has_left(rig):
    node = rig.node()
    admin, hung = rig.client(node, "ops", "admin"), rig.client(node)
    obedient(rig, node)
    hung.obey(Latch(confirms=True))
    hung.wait_ready()
    assert admin.stop(timeout_s=1).silent == ["arm1"]
    hung.close()
    eventually(lambda: admin.stop(timeout_s=1).acknowledged == ["arm1"], timeout_s=8)


def test_a_resume_that_failed_does_not_end_a_later_stop(rig):
    node = rig.node()
    relay, admin = rig.enter_context(Relay(node.port)), rig.client(node, "ops", "admin")
    bus, latch = obedient(rig, relay.address)
    admin.stop("arm1", timeout_s=20)
    with relay.cut():
        assert admin.resume("arm1", timeout_s=1.0).silent == ["arm1"]
        latch.stop_here("a hand in the cell")
    eventually(lambda: [robot.stopped_by for robot in admin.stats().robots] == ["the robot"])
    assert latch.stop.reason == "a hand in the cell"
    assert admin.resume("arm1", timeout_s=20).acknowledged == ["arm1"]
    bus.act(**INLINE)


def test_the_task_that_was_set_last_stands_on_whichever_node(rig):
    first, second = rig.node(), rig.node()
    on_second = rig.client(second, "ops", "admin")
    on_second.set_task("from yesterday", "arm1", timeout_s=1.0)
    (latch := Latch()).set_task_here("from the command line")
    for bus in (rig.client(first), rig.client(second)):
        bus.obey(latch)
        bus.wait_ready()
    assert latch.task.text == "from the command line"
    assert on_second.set_task("a new one", "arm1", timeout_s=20).acknowledged == ["arm1"]
    assert latch.task.text == "a new one"


def test_status_shows_a_stop_of_all_and_a_robots_own_task_and_warnings(rig):
    node = rig.node()
    (bus, latch), admin = obedient(rig, node), rig.client(node, "ops", "admin")
    bus.act(**INLINE)
    latch.set_task_here("fold it")
    latch.set_warnings(["the wrist camera is frozen\x1b[2J"])
    admin.stop(reason="lunch", timeout_s=20)
    admin.resume("arm1", timeout_s=20)
    flags = "--node", node.address, "--keys", rig.keys.path
    shown = nori_bus("status", *flags).stdout
    assert "ALL ROBOTS are STOPPED by ops (lunch)" in shown
    assert "fold it" in shown
    assert "arm1: WARNING: the wrist camera is frozen\\x1b[2J" in shown
    admin.resume(timeout_s=20)
    assert "STOPPED" not in nori_bus("status", *flags).stdout


def test_an_order_goes_to_every_node_even_if_one_is_away(rig):
    first, second = rig.node(), rig.node()
    latches = [obedient(rig, first)[1], obedient(rig, second, "arm2")[1]]
    flags = "--node", first.address, "--node", second.address, "--keys", rig.keys.path
    done = nori_bus("stop", "arm1", "arm2", "--json", "--timeout-s", 3, *flags)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"acknowledged": ["arm1", "arm2"], "silent": []})
    assert all(latch.stop for latch in latches)
    away = f"tcp://127.0.0.1:{free_port()}"
    done = nori_bus("resume", "--node", away, *flags)
    assert (done.returncode, [latch.stop for latch in latches]) == (1, [None, None])
    assert away in done.stderr
    assert "arm2 acknowledged the resume" in done.stdout


def test_a_stop_passes_a_node_whose_terminal_is_paused(rig):
    terminal, screen = pty.openpty()
    address = f"tcp://127.0.0.1:{free_port()}"
    command = sys.executable, "-m", "nori_bus", "node", "--kind", "fake", "--keys", rig.keys.path, "--bind", address
    with subprocess.Popen(command, stdout=screen, stderr=screen) as node:
        try:
            os.write(terminal, b"\x13")  # Ctrl-S
            obedient(rig, address)
            admin = rig.client(address, "ops", "admin")
            for _ in range(3):
                assert admin.stop("arm1", timeout_s=20).acknowledged == ["arm1"]
            os.write(terminal, b"\x11")
            shown = bytearray()
            eventually(lambda: shown.extend(os.read(terminal, 2**16)) or shown.count(b"stop from ops") == 3)
            os.write(terminal, b"\x13")
            node.terminate()
            assert node.wait(30) == 0
        finally:
            node.kill()
            os.close(terminal)
            os.close(screen)


@pytest.mark.parametrize("robots", [["arm1"], []])
def test_a_resume_that_is_held_up_on_its_way_does_not_end_a_later_stop(rig, robots):
    node = rig.node()
    (_, latch), near = obedient(rig, node), rig.client(node, "ops", "admin")
    relay = rig.enter_context(Relay(node.port))
    far = rig.client(relay.address, "ops", "admin")
    relay.pause()
    with ThreadPoolExecutor() as pool:
        resume = pool.submit(far.resume, *robots, timeout_s=3)
        time.sleep(0.3)
        near.stop(*robots, reason="after the resume", timeout_s=20)
        time.sleep(0.5)
        relay.flow()
        assert resume.result().unconfirmed == ["arm1"]
    assert latch.stop.reason == "after the resume"
    assert bool(near.stats().stop_of_all) == (not robots)
