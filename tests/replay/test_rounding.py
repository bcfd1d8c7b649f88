"""`replay --check` says when a difference may be rounding, and only then."""

import json
from dataclasses import replace

import pytest

from nori_bus.policy.runner import Runner
from tests.support.recordings import HEEDFUL, Heedful, drive, recording, run


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_batch_is_named_as_a_cause(batch_size, rig, tmp_path, monkeypatch):
    answer = Runner._answer

    def as_if_shared(runner, prepared, output, timing):
        timing.batch_size = batch_size
        return answer(runner, prepared, output, timing)

    with monkeypatch.context() as patched:
        patched.setattr(Runner, "_answer", as_if_shared)
        node = rig.node(HEEDFUL)
        with recording(rig, node, path := tmp_path / "run.mcap"):
            drive(rig.client(node), episodes=1)
    act = Heedful.act
    monkeypatch.setattr(Heedful, "act", lambda *call: replace(usual := act(*call), actions=usual.actions + 0.01))
    report = json.loads(run("replay", path, "--check", "--json", "--kind", HEEDFUL, status=1).stdout)

    cause = "it may be rounding: it was recorded in a batch of 3 and replayed in one of 1 (--set max_batch=1"
    assert (cause in report["findings"][0]["message"]) == (batch_size == 3)
