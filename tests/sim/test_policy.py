"""The shipped policy in closed loop through the player, on an injected clock."""

import numpy as np
import onnxruntime
import PIL.Image
import pytest

from benchmarks import player
from benchmarks.virtual import Clock, VirtualNodes
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.sources.player import Playback
from nori_bus.sim import POLICY
from nori_bus.sim.demo import play_episode
from nori_bus.sim.driver import SimDriver
from nori_bus.sim.episode import Episode
from nori_bus.sim.film import FilmedDriver, write_gif


@pytest.fixture(scope="module")
def runner():
    return Runner(build_adapter("onnx", {"model": str(POLICY), "threads": 1}))


def robot_for(runner, driver):
    driver.clock = Clock()
    return VirtualNodes(runner, driver.clock, lambda: 0.01).robot(driver, [Arm()], Playback())


def success_times_s(runner, driver, episodes):
    robot = robot_for(runner, driver)
    return [time_s for _ in range(episodes) if (time_s := play_episode(robot, driver))]


def test_the_policy_reaches_unseen_targets(runner):
    assert len(success_times_s(runner, SimDriver(), 50)) >= 45


def test_it_fails_when_the_camera_shows_another_target(runner):
    assert len(success_times_s(runner, SimDriver(wrong_target=True), 20)) <= 3


def test_300_ms_of_delay_costs_the_player_time_but_no_success_and_no_starved_tick(runner):
    prompt, late = (player.measure(runner, "player", delay_ms, episodes=30) for delay_ms in (0, 300))
    assert prompt.success_percent >= 90 and late.success_percent >= prompt.success_percent - 5
    assert late.starved_percent == 0
    assert late.time_to_target_s > prompt.time_to_target_s + 0.2
    assert player.measure(runner, "stop-then-move", 300, episodes=4).starved_percent > 0
    assert player.measure(runner, "replace-the-queue", 300, episodes=4).jolt_deg > 2 * late.jolt_deg


def test_an_endless_episode_outlasts_its_success_and_its_time_limit(runner):
    robot = robot_for(runner, driver := SimDriver(target="drifting", endless=True))
    assert {robot.play().reading.success for _ in range(240)} == {None}
    assert driver.episode.error_m(driver.clock()) < 0.02


def test_the_policy_is_small_takes_batches_and_plans_far_enough(runner):
    assert POLICY.stat().st_size <= 2_000_000
    assert runner.meta.horizon / runner.meta.chunk_hz >= 1.5
    session = onnxruntime.InferenceSession(POLICY)
    images = np.stack([Episode(seed, 0.0).image(0.0) for seed in range(5)])
    states = np.full((5, 2), 60, np.float32)
    (together,) = session.run(None, {"image": images, "state": states})
    (alone,) = session.run(None, {"image": images[3:4], "state": states[3:4]})
    np.testing.assert_allclose(together[3], alone[0], atol=1e-3)


def test_the_film_shows_what_happened_at_true_speed(runner, tmp_path):
    episode = (driver := FilmedDriver()).episode
    (success_s,) = success_times_s(runner, driver, 1)
    pictures, durations_ms = zip(*episode.frames("title"), strict=True)
    assert sum(durations_ms[:-1]) / 1e3 == pytest.approx(success_s, abs=0.06)
    write_gif([episode], tmp_path / "film.gif")
    with PIL.Image.open(tmp_path / "film.gif") as gif:
        gif.seek(gif.n_frames - 1)
        assert np.abs(np.asarray(gif.convert("RGB"), float) - np.asarray(pictures[-1])).mean() < 2
