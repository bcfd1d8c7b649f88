import numpy as np
import pytest

from nori_bus import Adapter, BusError, Meta, Prediction
from nori_bus.policy.health import FAILURES_IN_A_ROW, Health
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner


class Guided(Adapter):
    meta = Meta(horizon=8, dof=2, supports_rtc=True)
    max_batch = 3

    def __init__(self):
        self.calls = []

    def act(self, observation):
        self.calls.append(observation.continuation)
        return Prediction(np.ones((8, 2)), model_rows=np.ones((8, 5)))

    def act_batch(self, observations):
        self.calls.append([observation.continuation for observation in observations])
        raise MemoryError


def test_the_warm_up_makes_a_guided_call_and_a_full_batch_and_survives_the_batch(caplog):
    runner = Runner(build_adapter(f"{__name__}:Guided", {}))
    runner.warm_up()
    first, second, guided, batch = runner.adapter.calls
    assert (first, second, guided.actions.shape, guided.model_rows.shape) == (None, None, (4, 2), (4, 5))
    assert guided.delay > 0 and guided.checkpoint == runner.meta.checkpoint
    assert [each is guided for each in batch] == [True] * 3
    assert "MemoryError" in caplog.text


def failing(error):
    def probe():
        raise error

    return probe


def test_only_the_models_own_failures_count_and_only_in_a_row():
    health, failure = Health(failing(RuntimeError("assert")), runs_alone=True), BusError("model_error", "")
    almost = [failure] * (FAILURES_IN_A_ROW - 1)
    assert health.judge([*almost, "a chunk", *almost, *[BusError("bad_input", "")] * 9]) is None
    assert health.judge([failure]).message == "RuntimeError: assert"


@pytest.mark.parametrize(
    ("error", "runs_alone", "is_fatal"),
    [(MemoryError(), True, True), (MemoryError(), False, False), (BusError("unreachable", "a remote"), True, False)],
)
def test_a_probe_that_may_have_failed_for_anothers_sake_proves_nothing(error, runs_alone, is_fatal):
    verdict = Health(failing(error), runs_alone=runs_alone).judge([BusError("model_error", "")] * FAILURES_IN_A_ROW)
    assert (verdict is not None) == is_fatal
