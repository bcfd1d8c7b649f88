"""A node that dies, comes back, or comes back as another."""

import time

import numpy as np
import pytest

from nori_bus import BusError
from nori_bus.robot.control.clock import Clock
from nori_bus.robot.control.source import HOLD
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.preview import dry_run
from nori_bus.wire.messages import Task
from tests.robot.bench import Bench, policy, ramp
from tests.support.bus import refused


def killed_in_mid_motion(outage_s, successor, **playback):
    bench = Bench(**playback)
    bench.play(1.2)
    bench.nodes.runner = None
    bench.play(outage_s)
    bench.nodes.runner = successor
    return bench


def test_the_robot_holds_then_goes_on_by_itself_without_a_jump():
    bench = killed_in_mid_motion(3, policy())
    held = bench.sent()[-30:]
    assert len(set(held)) == 1 and bench.said("outage")
    bench.play(1)
    assert bench.sent()[-1] > held[0] + 20
    np.testing.assert_allclose(np.diff(bench.played()), 1, atol=1e-3)
    assert bench.report.faults == 0


@pytest.mark.parametrize("max_age_s", [3, 60])  # also the time for which one call may go on dialling
def test_after_a_longer_outage_it_waits_for_a_resume(max_age_s):
    bench = killed_in_mid_motion(6, policy(), max_age_s=max_age_s)
    assert {tick.motion for tick in bench.play(3)} == {"stopped"}
    assert "for 5 s" in bench.latch.stop.reason
    bench.latch.resume_here()
    assert bench.play(1)[-1].motion == "playing"


@pytest.mark.parametrize("played_s", [0.04, 1])
def test_a_loop_that_was_itself_paused_for_that_long_waits_too(played_s):
    bench = Bench()
    bench.play(played_s)
    bench.clock.sleep(6)
    assert {tick.motion for tick in bench.play(1)} == {"stopped"}
    assert "own loop was paused" in bench.latch.stop.reason


def test_the_limit_is_a_setting():
    assert killed_in_mid_motion(8, policy(), resume_within_s=10).play(1)[-1].motion == "playing"


@pytest.mark.parametrize(
    ("change", "named"), [({"checkpoint": "two"}, "is now two, not one"), ({"chunk_hz": 10}, "contract of one")]
)
def test_another_policy_plays_only_after_a_resume(change, named):
    bench = killed_in_mid_motion(2, policy(**change))
    assert not any(tick.played for tick in bench.play(2))
    assert named in bench.latch.stop.reason
    bench.latch.resume_here()
    assert bench.play(1)[-1].motion == "playing"


def test_a_resume_does_not_accept_a_policy_that_does_not_fit():
    bench = killed_in_mid_motion(6, policy(joints=("hip", "gripper")))
    bench.latch.resume_here()
    assert not any(tick.played for tick in bench.play(1))
    assert "the robot lacks hip" in bench.latch.stop.reason


def failing(code, times):
    failures = iter(range(times))

    def act(observation):
        if next(failures, None) is not None:
            raise BusError(code, "not now")
        return ramp(observation)

    return policy(act)


@pytest.mark.parametrize(("code", "motion"), [("loading", "playing"), ("load_failed", "stopped")])
def test_a_loading_node_is_retried_and_a_failed_one_is_not(code, motion):
    bench = killed_in_mid_motion(0.1, failing(code, 5))
    assert bench.play(3)[-1].motion == motion


def test_retries_are_spaced():
    bench = Bench(failing("busy", 1000), latency_s=0)
    bench.play(10)
    assert 20 < len(bench.calls()) <= 50


def test_the_first_call_outlasts_a_restart_and_checks_the_new_contract():
    bench = Bench(failing("loading", 1000))
    reversed_joints = policy(lambda observation: np.full((5, 2), [1, 2]), joints=("gripper", "lift"))
    bench.loop.listeners.append(lambda tick: tick.now_s > 20 and setattr(bench.nodes, "runner", reversed_joints))
    (result,) = dry_run(bench.loop, bench.policy, Console())
    assert result["first_target"] == {"gripper": 1, "lift": 2}
    assert bench.toy.commands == []


def test_a_missing_camera_is_not_waited_for_that_long():
    bench = Bench(failing("missing_input", 1000))
    with refused("missing_input"):
        dry_run(bench.loop, bench.policy, Console())
    assert bench.clock() < 4


def new_task(bench):
    bench.latch.task = Task(id=str(bench.clock()), text="next")


@pytest.mark.parametrize("restart", [new_task, lambda bench: bench.loop.restart(), lambda bench: bench.loop.reset()])
@pytest.mark.parametrize("trouble", [("nodes", "runner", None), (None, "latency_s", np.inf)], ids=["dead", "hung"])
def test_only_a_resume_clears_an_outages_time_limit(restart, trouble):
    bench, (part, name, value) = Bench(), trouble
    bench.play(1)
    setattr(getattr(bench, part) if part else bench, name, value)
    for _ in range(7):
        bench.play(1)
        restart(bench)
    assert "no usable chunk for 5 s" in bench.latch.stop.reason
    bench.nodes.runner, bench.latency_s = policy(), 0.1
    bench.latch.resume_here()
    assert bench.play(1)[-1].motion == "playing"


def test_an_ask_that_is_dropped_long_before_the_next_is_no_outage():
    bench = Bench()
    bench.play_until(lambda tick: tick.played and tick.calls)
    bench.loop.restart()
    while bench.loop.follow(HOLD).now_s < 20:
        pass
    assert (bench.play(1)[-1].motion, bench.report.faults) == ("playing", 0)


def test_a_new_task_does_not_hide_a_pause_of_the_loop():
    bench = Bench()
    bench.play(1)
    bench.clock.sleep(6)
    new_task(bench)
    assert {tick.motion for tick in bench.play(1)} == {"stopped"}


def test_on_waking_from_a_suspend_nothing_that_was_queued_is_played():
    bench = Bench()
    before = bench.play(1)[-1].sent
    bench.clock.asleep_s = 2.0
    assert all(tick.sent == before for tick in bench.play(1))
    assert "suspended for 2.0 s" in bench.latch.stop.reason
    bench.latch.resume_here()
    assert bench.play_until(lambda tick: tick.played).played[""].observed_s > 1.9


@pytest.mark.skipif(not hasattr(time, "CLOCK_BOOTTIME"), reason="it fakes Linux's clock")
def test_the_real_clock_sees_a_suspend_once_and_ignores_the_wall_clock(monkeypatch):
    clock, read = Clock(), time.clock_gettime
    monkeypatch.setattr(time, "time", lambda: 0.0)
    assert clock.suspended_s() + clock.suspended_s() < 1e-6
    monkeypatch.setattr(time, "clock_gettime", lambda which: read(which) + 600 * (which == time.CLOCK_BOOTTIME))
    assert [clock.suspended_s(), clock.suspended_s()] == pytest.approx([600, 0], abs=1)


@pytest.mark.parametrize(("times", "motion"), [(2, "playing"), (3, "stopped")])
def test_a_frame_that_the_node_cannot_decode_is_retried_with_the_next(times, motion):
    assert killed_in_mid_motion(0.1, failing("bad_input", times)).play(2)[-1].motion == motion


def test_no_tick_starves_as_the_round_trip_rises_to_500_ms_and_falls():
    bench = Bench(policy(lambda observation: ramp(observation, rows=48, step=0.1)), latency_s=0.01)
    for bench.latency_s in (0.01, 0.55, 0.01, 0.3, 0.55, 0.75, 0.01):
        bench.play(4)
    assert (bench.report.starved_ticks, bench.report.faults) == (0, 0)
