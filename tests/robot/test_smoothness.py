"""No command breaks the limits on speed and acceleration, or trusts a bad reading. Judged from the driver's own log."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_bus.robot.config.profile import load_profile, shipped_profiles
from nori_bus.robot.control.guard import Guard
from nori_bus.robot.control.limits import Limits
from tests.robot.bench import JOINTS, Bench, policy, profile_for, ramp

SMOOTH = profile_for(JOINTS, max_acceleration=900)


def lifts(bench, since=0):
    return np.array([targets["lift"] for _, targets in bench.toy.commands[since:]])


def quick(observation):
    return ramp(observation, step=4.0)


@pytest.mark.parametrize("rate_hz", [30, 200])
@pytest.mark.parametrize("stop_then_move", [False, True])
def test_setting_off_seams_running_out_and_going_on_are_within_the_acceleration_limit(rate_hz, stop_then_move):
    offsets = iter([0, 8, -8] * 9)
    runner = policy(lambda observation: quick(observation) + next(offsets))
    bench = Bench(runner, profile=SMOOTH, rate_hz=rate_hz, stop_then_move=stop_then_move, blend_s=0)
    for bench.nodes.runner, duration_s in ((runner, 2), (None, 2), (runner, 1)):
        bench.play(duration_s)
    assert np.abs(np.diff(lifts(bench), 2)).max() * rate_hz**2 == pytest.approx(900)
    assert lifts(bench)[-1] > 250 and (bench.report.faults, bench.report.clamps) == (0, 0)


def test_when_actions_run_out_it_brakes_without_passing_the_last_row():
    bench = Bench(policy(quick), profile=SMOOTH)
    bench.play_until(lambda tick: tick.played)
    bench.nodes.runner = None
    bench.play(2)
    assert 119 <= lifts(bench).max() <= 120.001
    assert bench.toy.commands[-15:] == [("hold", bench.ticks[-1].sent)] * 15


def test_a_stop_advances_no_further_eases_back_to_a_lagging_arm_and_resumes_gently():
    bench = Bench(policy(quick), profile=SMOOTH, toy={"lag_s": 0.1})
    bench.play(0.6)
    last = len(bench.toy.commands) - 1
    bench.latch.stop_here("test")
    bench.play(1)
    steps = np.diff(lifts(bench, last))
    assert np.diff(lifts(bench))[last - 1] > 3 and {kind for kind, _ in bench.toy.commands[last + 1 :]} == {"hold"}
    assert steps[0] == pytest.approx(-1) and -2.001 <= steps.min() <= steps.max() <= 0 and not steps[8:].any()
    assert np.diff([tick.reading.state["lift"] for tick in bench.ticks]).min() >= 0  # the arm itself never turns back
    bench.latch.resume_here()
    bench.play(1)
    assert np.abs(np.diff(lifts(bench, last + 20), 2)).max() * 30**2 == pytest.approx(900)


def test_with_no_acceleration_limit_a_stop_is_still_within_the_speed_limit():
    bench = Bench(policy(lambda observation: ramp(observation, step=9.0)), toy={"lag_s": 0.08})
    bench.play(0.6)
    bench.latch.stop_here("test")
    bench.play(1)
    assert np.diff(lifts(bench)).min() == pytest.approx(-10)


@pytest.mark.parametrize("error", [-330, 330, 45])
def test_an_encoder_that_leaps_is_never_followed_not_even_after_a_resume(error):
    bench = Bench()
    before = bench.play(1)[-1].sent
    bench.toy.stuck = {"lift": before["lift"] + error}
    for _ in range(2):
        assert all(tick.sent == before and not tick.calls for tick in bench.play(1))
        assert "has been over 30 away" in bench.latch.stop.reason
        bench.latch.resume_here()
    bench.toy.stuck = {}
    assert bench.play(1)[-1].sent["lift"] > before["lift"] + 20


def test_a_chunk_that_may_have_seen_one_wrong_reading_is_not_played():
    bench = Bench()
    bench.play_until(lambda tick: tick.played and tick.calls)
    bench.toy.stuck = {"lift": -300}
    bench.loop.follow(bench.policy)
    bench.toy.stuck = {}
    leapt_s = bench.clock()
    assert bench.play_until(lambda tick: tick.played).played[""].observed_s > leapt_s
    assert bench.report.faults == 0


def test_a_reading_that_drifts_away_from_a_still_arm_does_not_move_it():
    bench = Bench(policy(lambda observation: np.zeros((30, 2))))
    for drift in range(100):
        bench.toy.stuck = {"lift": drift}
        bench.loop.follow(bench.policy)
    assert bench.latch.stop and set(lifts(bench)) == {0}


def test_a_wrong_reading_at_the_tick_of_a_stop_is_not_held():
    bench = Bench()
    before = bench.play(1)[-1].sent["lift"]
    bench.toy.stuck = {"lift": before + 25}
    bench.latch.stop_here("test")
    assert set(bench.sent(ticks=bench.play(1))) == {before}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([10, 30, 200]))
def test_whatever_the_targets_and_readings_every_limit_holds_and_a_stop_only_retraces(seed, rate_hz):
    random, limits = (
        np.random.default_rng(seed),
        Limits.of(profile_for(JOINTS, min=-50, max=50, max_acceleration=900), JOINTS),
    )
    guard = Guard(limits, np.zeros(2))
    commands, targets = [guard.command], np.zeros(2)
    for is_stopped in [False] * 60 + [True] * 20:
        guard.sense(guard.command + random.normal(0, random.choice([0, 3, 80]), 2), 1 / rate_hz)
        if len(commands) == 61:
            guard.stop(was_moving=True)
        if random.random() < 0.2:
            targets = np.where(random.random(2) < 0.2, np.nan, random.uniform(-70, 70, 2))
        guard.step_stopped(1 / rate_hz) if is_stopped else guard.step(targets, random.random(2) < 0.1, 1 / rate_hz)
        commands.append(guard.command)
    commands = np.array(commands)
    moving, stopped = commands[:61], commands[60:]
    assert np.abs(commands).max() <= 50 and np.abs(np.diff(commands, axis=0)).max() * rate_hz <= 300.001
    assert np.abs(np.diff(moving, 2, axis=0)).max() * rate_hz**2 <= 900.01
    assert (moving.min(axis=0) <= stopped).all() and (stopped <= moving.max(axis=0)).all()


@pytest.mark.parametrize("name", shipped_profiles())
def test_the_shipped_profiles_limit_acceleration(name):
    assert all(limits.max_acceleration for limits in load_profile(name).joints.values())
