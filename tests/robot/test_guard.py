"""What the guard lets through to the motors, and what it does instead."""

from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nori_bus.robot.control.guard import APPROACH_SPEED
from nori_bus.robot.control.limits import Limits
from nori_bus.wire.messages import Task
from tests.robot.bench import JOINTS, Bench, policy, profile_for, ramp
from tests.support.bus import refused

NARROW = profile_for(JOINTS, min=-100, max=100)
LIMITS = Limits.of(NARROW, JOINTS)


def chunk_with(row, value, column=0):
    rows = np.zeros((30, 2))
    rows[row:, column] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        (chunk_with(7, np.nan), "lift in row 7 is nan"),
        (chunk_with(29, -np.inf, column=1), "gripper in row 29 is -inf"),
        (chunk_with(12, 90), "lift in row 12 has speed 2700, past the limit of 300"),
        (chunk_with(0, 111), "lift in row 0 has position 111, past the limit of 100"),
    ],
)
def test_one_bad_row_rejects_the_whole_chunk_and_three_such_chunks_are_a_fault(rows, named):
    bench = Bench(profile=NARROW)
    bench.nodes.tamper = lambda chunk: setattr(chunk, "actions", rows)  # past the node, which checks too
    bench.play(1)
    assert bench.said("rejected") == [f"a chunk was rejected: {named}"] * 3
    assert named in bench.latch.stop.reason
    assert bench.toy.commands == [("hold", {"lift": 0, "gripper": 0})] * 30


def test_one_rejected_chunk_leaves_the_last_one_playing():
    bad = cycle([False, False, True])
    bench = Bench(policy(lambda observation: ramp(observation) * (np.nan if next(bad) else 1)))
    bench.play(5)
    assert bench.report.rejected_chunks >= 3
    assert (bench.report.starved_ticks, bench.latch.stop) == (0, None)


def test_a_small_excess_is_clamped_and_every_clamp_is_reported():
    verdict = LIMITS.check([[95, 0], [103, 0], [85, 0], [85, 0]], rate_hz=30)
    assert verdict.actions[:, 0].tolist() == [95, 100, 90, 85]
    assert [(each.row, each.kind) for each in verdict.violations] == [(1, "position"), (2, "speed")]

    bench = Bench(policy(lambda observation: np.full((30, 2), [103, 0])), profile=NARROW, toy={"pose": {"lift": 99}})
    bench.play_until(lambda tick: tick.played)
    assert (bench.sent()[-1], bench.report.clamps) == (100, 30)
    assert "30 clamped" in bench.said("clamped")[0]


def test_a_gripper_that_snaps_shut_is_slowed_and_not_rejected():
    assert LIMITS.check(chunk_with(3, 90, column=1), 30).actions[2:6, 1].tolist() == [0, 10, 20, 30]


def test_a_chunk_is_judged_at_the_speed_at_which_it_is_played():
    def rejected(speed):
        bench = Bench(policy(lambda observation: ramp(observation, step=25)), speed=speed)
        bench.play(0.2)
        return bench.report.rejected_chunks

    assert (rejected(1), rejected(0.25)) == (1, 0)


def test_a_distant_first_target_is_approached_slowly_and_no_row_is_lost():
    bench = Bench(policy(lambda observation: 60 + np.arange(30)[:, np.newaxis] * [3, 0]), stop_then_move=True)
    bench.play_until(lambda tick: tick.sent["lift"] > 146)
    sent = bench.played()
    assert np.diff(sent[sent <= 60]).max() == pytest.approx(300 * APPROACH_SPEED / 30)
    np.testing.assert_allclose(sent[sent > 59.9], 60 + 3 * np.arange(30), atol=1e-3)
    assert bench.said("approach")


def test_a_wide_gap_in_mid_motion_is_approached_slowly_too():
    offsets = iter([0, 0, 80, *[0] * 9])
    bench = Bench(policy(lambda observation: ramp(observation) + next(offsets)))
    bench.play(3)
    assert bench.sent()[-1] > 110
    assert np.diff(bench.sent()).max() <= 2.001


def test_sustained_tracking_error_is_a_fault_and_the_arm_stops_pressing():
    bench = Bench(policy(lambda observation: np.full((30, 2), 80)), stop_then_move=True)
    bench.toy.stuck = {"lift": 5}
    tick = bench.play_until(lambda tick: tick.motion == "stopped")
    assert "lift is at 5" in tick.save and tick.save == bench.latch.stop.reason
    way_back = bench.sent(ticks=[bench.ticks[-2], tick, *bench.play(1.5)])
    assert -2.001 <= np.diff(way_back).min() <= np.diff(way_back).max() <= 0
    assert set(bench.sent(ticks=bench.play(1))) == {5}


def test_a_brief_error_and_a_gripper_stalled_on_its_object_are_no_fault():
    bench = Bench(policy(lambda observation: np.full((30, 2), [0, 80])))
    bench.toy.stuck = {"gripper": 20}
    bench.play(2)
    for _ in range(3):
        bench.toy.stuck["lift"] = 50
        bench.play(0.4)
        del bench.toy.stuck["lift"]
        bench.play(0.1)
    assert bench.latch.stop is None
    bench.latch.stop_here("test")
    assert set(bench.sent("gripper", bench.play(1))) == {80}  # the grip is the target, not the reading


@pytest.mark.parametrize(("reading", "named"), [(np.nan, "lift reads nan"), (4000, "lift reads 4000, far outside")])
def test_an_unbelievable_reading_is_a_fault_and_never_becomes_a_target(reading, named):
    bench = Bench()
    before = bench.play(1)[-1].sent
    bench.toy.stuck = {"lift": reading}
    assert all(tick.sent == before for tick in bench.play(1))
    assert named in bench.latch.stop.reason


def test_a_robot_that_reads_in_other_units_than_its_profile_does_not_start():
    bench = Bench(profile=NARROW, toy={"pose": {"lift": 2048}})
    with refused("bad_input", "lift reads 2048", "-100 to 100"):
        bench.play(1)
    assert bench.toy.commands == []


def test_a_robot_parked_just_outside_its_limits_comes_in_gently():
    bench = Bench(policy(lambda observation: np.full((30, 2), [90, 0])), profile=NARROW, toy={"pose": {"lift": 108}})
    bench.play(1)
    assert (bench.sent()[0], bench.sent()[-1]) == (108, 90)
    assert np.abs(np.diff(bench.sent())).max() <= 2.001


def rolling(**options):
    joints = (*JOINTS, "wheel")
    runner = policy(lambda observation: ramp(observation) * [1, 1, 0] + [0, 0, 8], joints=joints)
    bench = Bench(runner, toy={"joints": joints, "velocity_joints": ("wheel",), "lag_s": 0.1}, **options)
    bench.play(1)
    return bench


def test_a_stop_freezes_one_target_where_the_arm_is_keeps_the_grip_and_zeroes_velocities():
    bench = rolling()
    moving = bench.ticks[-1].sent
    bench.latch.stop_here("test")
    ticks = bench.play(10)
    frozen = {"lift": ticks[0].reading.state["lift"], "gripper": moving["gripper"], "wheel": 0}
    assert moving["wheel"] == 8
    assert bench.toy.commands[-300:] == [("hold", frozen)] * 300
    assert not any(tick.calls for tick in ticks)
    assert [tick.save for tick in ticks if tick.save] == ["stopped by the robot: test"]


def test_a_resume_starts_from_a_fresh_observation():
    bench = Bench(latency_s=0.3)
    bench.play(1)
    bench.play_until(lambda tick: tick.calls)
    bench.latch.stop_here("test")
    bench.play(0.1)
    bench.latch.resume_here()
    ticks = bench.play(1)
    assert [bool(tick.played) for tick in ticks].index(True) == 9
    assert np.diff(bench.sent()).max() <= 1.001


def test_slow_playback_slows_velocities_as_well():
    assert rolling(speed=0.25).ticks[-1].sent["wheel"] == 2


def test_when_replies_are_swallowed_actions_expire_and_then_it_is_a_fault():
    bench = rolling()
    bench.latency_s = np.inf
    starved = bench.play_until(lambda tick: not tick.played, limit_s=1.5)
    fault = bench.play_until(lambda tick: tick.motion == "stopped", limit_s=5)
    assert starved.sent["wheel"] == 0
    assert all(tick.sent == starved.sent for tick in bench.ticks if tick.now_s >= starved.now_s)
    assert "no usable chunk for 5 s" in fault.save
    assert bench.report.starved_ticks == round((fault.now_s - starved.now_s) * 30)


def test_a_long_chunk_expires_before_it_runs_out():
    bench = Bench(policy(lambda observation: ramp(observation, rows=300)), max_age_s=1.0)
    bench.play_until(lambda tick: tick.played)
    bench.latency_s = np.inf
    assert bench.play_until(lambda tick: not tick.played).now_s == pytest.approx(1.0)


def test_a_chunk_is_as_old_as_its_oldest_camera():
    bench = Bench(max_age_s=1.0)

    def add_old_frame(chunk):
        (state,) = chunk.sources
        chunk.sources.append(type(state)(topic="robot/camera/top", sender="", seq=0, captured_s=-1e6, age_s=0.95))

    bench.nodes.tamper = add_old_frame
    assert not any(tick.played for tick in bench.play(1))
    assert "1.05 s after its observation" in bench.said("outage")[0]


@given(arrays(float, st.tuples(st.integers(1, 8), st.just(2)), elements=st.floats(-115, 115) | st.floats()))
def test_whatever_is_accepted_is_within_the_limits(rows):
    verdict = LIMITS.check(rows, rate_hz=3)
    if verdict.actions is not None:
        assert np.abs(verdict.actions).max() <= 100
        assert np.abs(np.diff(verdict.actions, axis=0)).max(initial=0) <= 100.001
        assert bool(verdict.violations) or np.allclose(verdict.actions, rows, atol=1e-3)
    assert str(verdict).startswith("rejected") == (verdict.actions is None)


@settings(max_examples=30)
@given(
    st.integers(0, 2**32),
    st.sampled_from([10, 30, 50]),
    st.lists(st.sampled_from(["play", "stop", "resume", "task", "stall", "kill", "revive"]), max_size=12),
)
def test_whatever_happens_each_command_is_fresh_and_within_the_limits(seed, rate_hz, happenings):
    random = np.random.default_rng(seed)

    def wander(observation):
        steps = random.normal(0, random.choice([1, 6, 30]), (random.integers(1, 90), 2))
        return observation.state + random.normal(0, 15, 2) + np.cumsum(steps, axis=0)

    runner, latencies_s = policy(wander), cycle(random.exponential(0.2, 7))
    bench = Bench(runner, latencies_s, profile=NARROW, rate_hz=rate_hz, max_age_s=1.0)
    for happening in ["play", *happenings]:
        {
            "play": lambda: bench.play(1),
            "stop": lambda: bench.latch.stop_here("test"),
            "resume": bench.latch.resume_here,
            "task": lambda: setattr(bench.latch, "task", Task(id=str(bench.clock()), text="next")),
            "stall": lambda: bench.clock.sleep(random.exponential(1)),
            "kill": lambda: setattr(bench.nodes, "runner", None),
            "revive": lambda: setattr(bench.nodes, "runner", runner),
        }[happening]()
        is_stopped, ticks = bool(bench.latch.stop), bench.play(0.3)
        assert not is_stopped or all(tick.motion == "stopped" for tick in ticks)

    for before, tick in zip(bench.ticks, bench.ticks[1:], strict=False):
        sent, step = np.array([*tick.sent.values()]), np.subtract([*tick.sent.values()], [*before.sent.values()])
        assert np.abs(sent).max() <= 100
        assert np.abs(step).max() <= 300 * min(tick.now_s - before.now_s, 0.2) + 1e-6
        assert all(tick.now_s - played.observed_s < 1.0 for played in tick.played.values())
        assert tick.played or np.abs(step).max() < 1e-9
