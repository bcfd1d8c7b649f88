"""A node that dies, comes back, or comes back as another."""

import numpy as np
import pytest

from nori_bus import BusError
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.preview import dry_run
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
    assert 20 < len(bench.asks()) <= 50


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
