import pickle

import numpy as np
import pytest

from nori_adapters.ray.messages import to_call
from nori_bus import Depth, Image
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.wire.messages import Call, Inputs, State
from tests.support.adapters import KIND, Script
from tests.support.bus import rough_depth, solid


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_replica_gets_the_history_without_its_padding(steps):
    script = Script(history=4)
    runner = Runner(build_adapter(KIND, {"script": script}))
    sensed = [{"images": [Image.of(solid())], "state": State(values=np.full(6, at, np.float32))} for at in range(4)]
    runner.run(runner.arrange(Call(timeout_s=9, **sensed[3], past=[Inputs(**step) for step in sensed[:steps]])), {})
    assert [step.state.values[0] for step in to_call("act", script.seen[-1]).past] == [*range(steps)]


def test_a_replica_gets_depth():
    script = Script(cameras=(), depths=("wrist",), state_dim=0, act=lambda observation: np.zeros((1, 6)))
    runner = Runner(build_adapter(KIND, {"script": script}))
    runner.run(runner.arrange(Call(timeout_s=9, depths={"wrist": Depth.of(rough_depth())})), {})
    runner.run(pickle.loads(pickle.dumps(to_call("act", script.seen[0]))), {})
    np.testing.assert_array_equal(script.seen[1].depths["wrist"], rough_depth())
