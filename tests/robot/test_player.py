"""Timing: when chunks are asked for, where they are joined, and at what pace they are played."""

import subprocess
import sys
from functools import partial
from itertools import chain, cycle, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_bus import Guidance, Prediction
from nori_bus.wire.messages import Task
from tests.robot.bench import Bench, policy, ramp


def test_the_arm_never_hitches_between_chunks():
    bench = Bench(latency_s=0.3)
    bench.play_until(lambda tick: bench.report.chunks == 20)
    first = next(at for at, tick in enumerate(bench.ticks) if tick.played)
    assert all(tick.played for tick in bench.ticks[first:])
    np.testing.assert_allclose(np.diff(bench.played()), 1, atol=1e-3)
    assert (bench.report.starved_ticks, bench.report.clamps, bench.said("warning")) == (0, 0, [])


def test_from_standstill_a_chunk_begins_at_row_0_however_late_it_is():
    bench = Bench(latency_s=chain([0.7], repeat(0.3)))
    bench.play(4)
    np.testing.assert_allclose(bench.played(), np.arange(1, len(bench.played()) + 1), atol=1e-3)
    assert bench.said("warning") == []


def test_a_chunk_that_began_from_standstill_is_renewed_at_once_and_the_others_half_way():
    bench = Bench(latency_s=0.1)
    bench.play(2)
    rows = [tick.played[""].row for tick in bench.ticks if tick.calls and tick.played]
    assert rows == pytest.approx([1, 15, 15, 15])


def test_when_overlap_cannot_work_it_says_so_with_both_numbers():
    bench = Bench(policy(partial(ramp, rows=16)), latency_s=0.8)
    bench.play(6)
    assert all(words in bench.said("warning")[0] for words in ("800 ms", "533 ms", "stop-then-move"))
    assert np.diff(bench.sent()).min() >= 0  # it pauses, and never swings back


def test_it_also_says_so_when_expiry_is_what_prevents_overlap():
    bench = Bench(policy(partial(ramp, rows=300)), latency_s=2.0)
    bench.play(7)
    assert all(words in bench.said("warning")[0] for words in ("2000 ms", "3000 ms", "--max-age-s"))


def test_stop_then_move_plays_every_row_of_a_slow_policy():
    bench = Bench(policy(partial(ramp, rows=16)), latency_s=0.8, stop_then_move=True)
    bench.play(6)
    np.testing.assert_allclose(bench.played(), np.arange(1, 65), atol=1e-3)
    assert not any(tick.played and tick.calls for tick in bench.ticks)
    assert bench.said("warning") == bench.said("starved") == []


def guided(seen):
    def act(observation):
        seen.append(continuation := observation.continuation)
        rows = (continuation.actions[0] if continuation else 0) + np.arange(30.0)[:, np.newaxis] * [1, 1]
        return Prediction(rows, model_rows=-rows, guidance=Guidance(applied=True))

    return policy(act, supports_rtc=True)


def test_the_continuation_starts_at_the_cursor():
    bench = Bench(guided(seen := []), latency_s=0.1, replan_s=5 / 30)
    bench.play(2)
    assert seen[0] is None
    assert seen[1].actions[:, 0].tolist() == list(range(5, 30))
    assert (seen[1].model_rows[0, 0], seen[1].delay, seen[1].checkpoint) == (-5, 3, "one")
    np.testing.assert_allclose(np.diff(bench.played()), 1, atol=1e-3)


@pytest.mark.parametrize(("rate_hz", "speed"), [(20, 1), (50, 1), (30, 0.25)])
def test_guided_chunks_join_exactly_between_rows_too(rate_hz, speed):
    bench = Bench(guided([]), latency_s=cycle([0.1, 0.27, 0.18]), rate_hz=rate_hz, speed=speed)
    bench.play(5)
    np.testing.assert_allclose(np.diff(bench.played()), 30 * speed / rate_hz, atol=1e-3)


def test_no_continuation_is_sent_to_a_policy_that_cannot_use_it():
    bench = Bench()
    bench.play(2)
    assert {call.continuation for call in bench.calls()} == {None}


def test_a_lagging_arm_has_its_seams_measured_and_faded_but_not_its_grippers():
    def play(blend_s):
        bench = Bench(latency_s=0.2, toy={"lag_s": 0.1}, blend_s=blend_s)
        bench.play(4)
        return bench

    plain, faded = play(0.0), play(0.2)
    assert np.median(plain.report.seam) == pytest.approx(2.5, abs=0.3)
    assert np.diff(plain.played()).min() < -1
    assert np.diff(faded.played()).min() > 0
    assert np.diff(faded.played("gripper")).min() < -1


def test_importing_the_robot_side_leaves_logging_alone_and_loads_no_torch():
    code = (
        "import logging, sys, nori_bus.robot.app, nori_bus.sim.demo; root = logging.getLogger();"
        "assert (root.handlers, root.level) == ([], logging.WARNING) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("rate_hz", "speed"), [(7, 1), (15, 1), (20, 1), (30, 1), (50, 1), (30, 0.25)])
def test_a_chunk_takes_its_own_time_at_any_rate_and_ends_on_its_last_row(rate_hz, speed):
    bench = Bench(latency_s=chain([0.1], repeat(9)), rate_hz=rate_hz, speed=speed, max_age_s=10)
    bench.play(1.5 / speed)
    times_s = np.array([tick.now_s for tick in bench.ticks if tick.played])
    np.testing.assert_allclose(bench.played(), np.minimum(30, 1 + 30 * speed * (times_s - times_s[0])), atol=1e-3)
    assert bench.played()[-1] == pytest.approx(30)


def by_task(observation):
    return ramp(observation, step={"up": 1.0, "down": -1.0}[observation.instruction or "up"])


def test_a_new_task_drops_the_queue_and_the_reply_in_flight():
    bench = Bench(policy(by_task), latency_s=0.3)
    bench.play(1)
    bench.play_until(lambda tick: tick.calls)
    bench.play(0.2)
    bench.latch.task = Task(id="1", text="down")
    before, after = bench.sent()[-1], bench.play(2)
    assert np.diff([before, *bench.sent(ticks=after)]).max() <= 0 < before - bench.sent()[-1]
    assert (after[0].calls[0].reset_first, after[0].calls[0].task) == (True, "down")
    assert [call.reset_first for call in bench.calls()].count(True) == 2


def test_after_a_stall_motion_goes_on_from_where_it_was():
    bench = Bench()
    bench.play(1.1)
    bench.clock.sleep(0.6)
    bench.play(1)
    assert np.diff(bench.played()).max() <= 3.001
    assert bench.report.late_ticks == 1


def test_it_reports_and_publishes_what_it_did():
    bench = Bench(latency_s=0.2)
    bench.play(3.1)
    topics = bench.nodes.bus.data
    assert topics["actions"] == [targets for _, targets in bench.toy.commands]
    report = topics["player"][-1]
    assert report["latency_ms"] == {"median": 200, "p99": 200}
    assert 200 <= report["observation_age_ms"]["median"] <= report["observation_age_ms"]["p99"] <= 700
    assert (report["starved_ticks"], report["clamps"], report["seam"]["p99"]) == (0, 0, 0)


rates_hz = st.sampled_from([10, 15, 30, 50])


@settings(max_examples=25)
@given(rates_hz, st.floats(0.01, 0.5), st.lists(st.floats(0.85, 1), min_size=1, max_size=6), st.sampled_from([1, 0.5]))
def test_no_tick_starves_while_a_chunk_outlasts_two_waits(rate_hz, latency_s, shares, speed):
    latencies_s = cycle([latency_s * share for share in shares])
    bench = Bench(policy(partial(ramp, rows=45)), latencies_s, rate_hz=rate_hz, speed=speed)
    bench.play(5)
    assert bench.report.chunks > 2 and bench.report.starved_ticks == 0


@settings(max_examples=25)
@given(st.lists(st.floats(0, 2), min_size=1, max_size=8), st.integers(1, 60), st.booleans())
def test_at_any_latency_no_row_is_skipped_or_played_twice(latencies_s, rows, stop_then_move):
    bench = Bench(policy(partial(ramp, rows=rows)), cycle(latencies_s), stop_then_move=stop_then_move)
    bench.play(5)
    np.testing.assert_allclose(np.diff(bench.played()), 1, atol=1e-3)


def test_the_reset_before_the_first_act_is_not_expected_of_later_ones():
    bench = Bench(guided(seen := []), latency_s=chain([0.4], repeat(0.2)))

    def observed_after_the_reset(chunk):
        chunk.sources[0].captured_s += 0.2 * (len(seen) == 1)

    bench.nodes.tamper = observed_after_the_reset
    bench.play(1)
    assert seen[1].delay == 6
