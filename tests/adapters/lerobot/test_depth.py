"""A checkpoint with a one-channel input, against LeRobot's own loop on what its loader gives to training."""

import json

import numpy as np
import pytest

from tests.support.bus import refused, rough_depth
from tests.support.checkpoints.policies import build
from tests.support.checkpoints.reference import load_lerobot


@pytest.mark.parametrize(("unit", "unit_mm"), [("mm", 1), ("m", 1000)])
def test_the_policy_gets_depth_in_the_unit_that_it_was_trained_on(rig, tmp_path, unit, unit_mm):
    import torch
    from lerobot.configs import FeatureType, PolicyFeature

    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
        "observation.image": PolicyFeature(FeatureType.VISUAL, (1, 64, 64)),
    }
    folder = build("tdmpc", tmp_path, input_features=inputs)
    (folder / "train_config.json").write_text(json.dumps({"dataset": {"depth_output_unit": unit}}))
    bus = rig.client(rig.node("lerobot", model=str(folder), cameras={"image": "wrist"}))
    assert (bus.description.meta.cameras, bus.description.meta.depth_sizes) == ((), {"image": (64, 64)})

    def in_process(millimetres):
        policy, before, after = load_lerobot(folder)
        depth = torch.from_numpy(np.float32(millimetres) / unit_mm)[None, None]
        torch.manual_seed(3)
        with torch.inference_mode():
            return after(
                policy.select_action(before({"observation.image": depth, "observation.state": torch.ones(1, 6)}))
            )[0]

    with refused("missing_input", "no depth from camera wrist"):
        bus.act(state=np.ones(6))
    bus.publish_depth("wrist", depth := rough_depth(0, 64, 64) % 3000)
    action = bus.act(state=np.ones(6), seed=3).actions[0]
    np.testing.assert_array_equal(action, in_process(depth))
    assert not np.array_equal(action, in_process(depth / 1000 if unit == "mm" else depth * 1000.0))
