"""A lab's week, by the commands of docs/correct-and-retrain.md: fail, correct, export, merge, train, swap, compare."""

import json
import re

import numpy as np
import pytest

from nori_bus.sim.arm import JOINTS
from nori_bus.sim.camera import CAMERA, SIZE_PX
from tests.support.commands import REACH_POLICY, Child
from tests.support.datasets import column, load
from tests.support.docs import documented_command
from tests.support.moved_goal import Arm, towards_goal

PAGE = "correct-and-retrain.md"
ARM = ("--driver=tests.support.moved_goal:Arm", "--task=reach", "--max-age-s=60", "--resume-within-s=120")
SMALL_ACT = {
    "device": "cpu",
    "pretrained_backbone_weights": "null",
    "chunk_size": 20,
    "n_action_steps": 20,
    "dim_model": 64,
    "n_heads": 2,
    "dim_feedforward": 128,
    "n_encoder_layers": 1,
    "use_vae": "false",
    "dropout": 0,
    "optimizer_lr": 1e-3,
}
SHORT_TRAINING = ("--steps=200", "--batch_size=8", "--num_workers=0", "--seed=0")


def demonstrate(folder, seeds):
    """The lab's own dataset, by LeRobot's own writer."""
    from lerobot.datasets import LeRobotDataset
    from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features

    joints = dict.fromkeys(JOINTS, float)
    features = hw_to_dataset_features(joints, "action")
    features |= hw_to_dataset_features(joints | {CAMERA: (SIZE_PX, SIZE_PX, 3)}, "observation", use_video=False)
    dataset = LeRobotDataset.create("lab/demos", 30, features, folder, robot_type=Arm.robot_type, use_videos=False)
    for arm in map(Arm, seeds):
        while (reading := arm.observe()).success is None:
            arm.apply(action := towards_goal(reading.state))
            frame = build_dataset_frame(features, {**reading.state, **reading.images}, "observation")
            dataset.add_frame({**frame, **build_dataset_frame(features, action, "action"), "task": "reach"})
        dataset.save_episode()
    dataset.finalize()
    return dataset.meta.total_frames


@pytest.mark.slow
@pytest.mark.timeout(1800)  # three minutes of CPU, on a machine that may be busy
def test_a_weak_policy_is_corrected_and_its_successor_wins_a_blind_comparison(rig, tmp_path):
    policies = {"old": {"kind": "onnx", "model": str(REACH_POLICY)}}

    def write_policies():
        (tmp_path / "policies.yaml").write_text(json.dumps({"version": 1, "default": "old", "policies": policies}))

    def run(*command, role="robot"):
        keys = rig.bundle("arm1" if role == "robot" else "boss", role)
        env = {"NORI_BUS_NODE": node.address, "NORI_BUS_KEYS": keys, "OMP_NUM_THREADS": 1}
        with Child(*command, cwd=tmp_path, env=env) as child:
            assert child.process.wait(900) == 0, child.log[-4000:]
            return child.log

    def episodes(name):
        return json.loads(run("nori-bus", "results", name, "--episodes", "--json").splitlines()[-1])["episodes"]

    write_policies()
    node = rig.process("--policies", tmp_path / "policies.yaml", "--max-age-s=60")
    run("nori-bus", "robot", *ARM, "--teleop=tests.support.moved_goal:Corrector", "--episodes=7", "--record=run.mcap")
    outcomes = [(one["outcome"], one["takeovers"]) for one in episodes("run.mcap")]
    assert outcomes == [("failure", 0), *[("success", 1)] * 6]

    demonstrated = demonstrate(tmp_path / "demos", seeds=[100])
    run(*documented_command(PAGE, "nori-bus export"))
    merged = load(tmp_path / "round2")
    assert (merged.fps, merged.num_episodes, merged.meta.robot_type) == (30, 7, "nori_sim")
    assert np.count_nonzero(~column(merged, "intervention")) == demonstrated < len(merged) / 2

    small = [f"--policy.{name}={value}" for name, value in SMALL_ACT.items()]
    run(*documented_command(PAGE, "lerobot-train"), *small, *SHORT_TRAINING)
    policies["new"] = {"kind": "lerobot", "model": "outputs/round2/checkpoints/last"}
    write_policies()
    run(*documented_command(PAGE, "policy reload"), role="admin")

    screen = run(*documented_command(PAGE, "--compare"), *ARM)
    assert not re.search(r"\b(old|new)\b", screen)
    trials = episodes("trials.mcap")
    assert len({(one["policy"], one["checkpoint"]) for one in trials}) == 2 and len(trials) == 20
    assert "new is better" in run(*documented_command(PAGE, "nori-bus results"))
