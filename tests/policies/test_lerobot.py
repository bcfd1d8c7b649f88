"""A real model class, in the folders that LeRobot's trainer writes."""

import shutil

import numpy as np
import pytest

pytest.importorskip("lerobot")

from tests.support import checkpoints
from tests.support.bus import eventually, solid


@pytest.mark.slow
def test_the_last_link_moves_on_and_a_rollback_outlives_the_old_step(lab, tmp_path_factory):
    steps = lab.folder / "outputs/pick/checkpoints"
    for seed in (1, 2):
        built = checkpoints.build("act", tmp_path_factory.mktemp("act"), seed=seed)
        shutil.copytree(built, steps / f"00000{seed}/pretrained_model")
    (steps / "last").symlink_to("000001")
    lab.file.write_text(
        "version: 1\npolicies:\n  pick: {kind: lerobot, model: outputs/pick/checkpoints/last, set: {chunk_hz: 30}}"
    )
    bus = lab.serve().client()

    def fresh():
        bus.reset()
        return bus.act(images=[solid()] * len(checkpoints.CAMERAS), state=checkpoints.MEAN, seed=0, timeout_s=60)

    first = fresh()
    (steps / "last").unlink(), (steps / "last").symlink_to("000002")
    shutil.rmtree(steps / "000001")
    assert lab.admin.reload()[0].outcome == "loaded"
    assert not np.allclose(fresh().actions, first.actions)
    eventually(lambda: list(lab.pids("pick")) == [2])
    assert lab.admin.rollback("pick")[0].error is None
    assert np.array_equal((again := fresh()).actions, first.actions) and again.meta.checkpoint == first.meta.checkpoint
