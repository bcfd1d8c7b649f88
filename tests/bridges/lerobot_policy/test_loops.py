"""The real `lerobot-rollout` and `lerobot-eval`, as the docs run them, against a node."""

import json
import signal
from argparse import Namespace
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from nori_bus import Guidance, Prediction
from tests.support.adapters import Script
from tests.support.commands import REACH_POLICY, Child, bus_variables
from tests.support.docs import documented_command

pytest.importorskip("lerobot")


@contextmanager
def rollout(rig, node, arm, *flags):
    command = [word for word in documented_command("lerobot.md", "lerobot-rollout") if not word.startswith("--robot.")]
    with Child(*command, *arm.flags, *flags, env=bus_variables(rig, node)) as child:
        yield child


def creeping(observation):
    """A degree a second from where the shoulder is, so that playing differs from holding."""
    rows = observation.state + np.outer(np.arange(1, 31) / 30, [1, 0])
    return Prediction(rows, guidance=observation.continuation and Guidance(applied=True))


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["sync", "rtc"])
def test_rollout_reaches_the_target(rig, arm, inference):
    with rollout(rig, rig.node("onnx", model=REACH_POLICY), arm, f"--inference.type={inference}") as child:
        child.until(arm.has_reached_the_target)
        child.process.send_signal(signal.SIGINT)
        child.finish()


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["sync", "rtc"])
def test_rollout_obeys_stop_resume_and_task(rig, arm, inference):
    script = Script(creeping, joints=("shoulder", "elbow"), cameras=("top",), horizon=30, supports_rtc=True)
    node = script.serve(rig)
    admin = rig.client(node, "boss", "admin")

    def spread(count):
        return np.ptp(arm.goals("shoulder")[-count:])

    with rollout(rig, node, arm, f"--inference.type={inference}") as child:
        child.until(lambda: len(arm.goals("shoulder")) > 45)
        assert script.seen[0].instruction == "pick up the cup"
        assert any(seen.continuation for seen in script.seen) == (inference == "rtc")

        assert admin.stop("arm1", timeout_s=30).acknowledged == ["arm1"]
        stopped_at = len(arm.goals("shoulder"))
        child.until(lambda: len(arm.goals("shoulder")) > stopped_at + 40)
        assert spread(25) == 0

        admin.set_task("wave", "arm1", timeout_s=30)
        admin.resume("arm1", timeout_s=30)
        child.until(lambda: spread(25) > 0.1)
        assert script.seen[-1].instruction == "wave"
    assert np.abs(np.diff(arm.goals("shoulder"))).max() < 1


@pytest.mark.slow
def test_rollout_does_not_acknowledge_a_stop_that_it_may_move_under(rig, arm):
    node = Script(creeping, joints=("shoulder", "elbow"), cameras=("top",), horizon=30).serve(rig)
    with rollout(rig, node, arm, "--return_to_initial_position=true") as child:
        child.until(lambda: len(arm.goals("shoulder")) > 10)
        receipt = rig.client(node, "boss", "admin").stop("arm1", timeout_s=4)
        assert (receipt.acknowledged, receipt.unconfirmed) == ([], ["arm1"])
        assert np.ptp(arm.goals("shoulder")[-10:]) == 0


def test_of_lerobots_strategies_only_those_that_never_command_the_robot_themselves_are_trusted():
    from lerobot.rollout import strategies
    from lerobot.rollout.configs import RolloutStrategyConfig

    from nori_bridges.lerobot_policy.receipts import why_unknown

    for name in RolloutStrategyConfig.get_known_choices():
        source = Path(strategies.__file__).with_name(f"{name}.py").read_text()
        config = Namespace(strategy=Namespace(type=name), interactive=False, return_to_initial_position=False)
        assert bool(why_unknown(config)) == ("send_action(" in source), name


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "words"), [("--fps=15", "pass --fps=30"), ("--robot.prefix=left_", "left_elbow")])
def test_rollout_refuses_a_misfit_before_it_connects(rig, arm, flag, words):
    with rollout(rig, rig.node("onnx", model=REACH_POLICY), arm, flag) as child:
        assert words in child.finish(status=1)
    assert not arm.events("connect")


@pytest.mark.slow
def test_eval_runs_each_environment_as_a_session(rig, tmp_path):
    def to_the_corner(observation):
        observation.memory.setdefault("start", observation.state.tolist())
        return np.full((8, 2), 30.0)

    script = Script(to_the_corner, joints=("x", "y"), cameras=("image",), horizon=8, chunk_hz=10, history=2)
    flags = ["--eval.n_episodes=2", "--eval.batch_size=2", "--eval.use_async_envs=false", "--env.episode_length=24"]
    command = documented_command("lerobot.md", "lerobot-eval")
    with Child(*command, *flags, f"--output_dir={tmp_path}/out", env=bus_variables(rig, script.serve(rig))) as child:
        child.finish()

    assert json.loads((tmp_path / "out/eval_info.json").read_text())["overall"]["n_episodes"] == 2
    assert len(script.seen) == 6
    first, second, *_, last = script.seen
    assert first.memory["start"] != second.memory["start"]
    assert first.frames["image"].encoding == "raw"
    assert np.allclose(last.state, 30, atol=3)
    assert not np.array_equal(script.seen[2].past[0].state, script.seen[2].state)
