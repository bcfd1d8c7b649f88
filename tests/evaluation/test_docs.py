"""The commands of docs/evaluate.md and docs/incidents.md, on a real node and robot."""

import json
import shlex
import shutil
from datetime import datetime

import numpy as np
import pytest

from nori_bus import Adapter, Meta
from nori_bus.sim.arm import JOINTS, UNITS
from tests.support.commands import REACH_POLICY, Child, bus_variables
from tests.support.docs import documented_block, documented_command
from tests.support.recordings import recording, run


class Still(Adapter):
    meta = Meta(chunk_hz=10, horizon=16, joints=JOINTS, units=UNITS)

    def act(self, observation):
        return np.tile(observation.state, (16, 1))


@pytest.mark.slow
def test_a_blind_comparison_as_the_robot_the_bus_and_the_docs_have_it(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policies = {
        "old": {"kind": "tests.evaluation.test_docs:Still"},
        "new": {"kind": "onnx", "model": str(REACH_POLICY)},
    }
    (tmp_path / "policies.yaml").write_text(json.dumps({"version": 1, "default": "old", "policies": policies}))
    node = rig.process("--policies", tmp_path / "policies.yaml")
    flags = [*documented_command("evaluate.md", "--compare")[1:], "--episodes", 24, "--json"]
    with (
        recording(rig, node, tmp_path / "bus.mcap"),
        Child("nori-bus", *flags, cwd=tmp_path, env=bus_variables(rig, node)) as robot,
    ):
        said = json.loads(robot.finish().splitlines()[-1])

    found = [
        json.loads(run("results", *files, "--json").stdout)
        for files in (["trials.mcap"], ["bus.mcap"], ["bus.mcap", "trials.mcap"])
    ]
    assert found[0] == found[1] == found[2]
    new, old = found[0]["rows"]
    assert (new["episodes"], old["episodes"], new["successes"] + old["successes"]) == (12, 12, said["successes"])
    assert found[0]["comparisons"][0]["verdict"] == "new is better"

    for name in ("run", "monday", "tuesday"):
        shutil.copy("trials.mcap", f"{name}.mcap")
    for line in documented_block("evaluate.md", "--markdown").splitlines():
        assert "new is better" in run(*shlex.split(line)[1:]).output
    events = json.loads(run(*documented_command("incidents.md", "--events")[1:], "--json").stdout)["events"]
    at = f"{datetime.fromisoformat(events[-1]['time'].replace('Z', '+00:00')):%H:%M}"
    run(*documented_command("incidents.md", "--html")[1:], "--at", at)
    assert (tmp_path / "rates.png").exists() and "episode 24 ends" in (tmp_path / "report.html").read_text()
