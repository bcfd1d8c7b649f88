"""docs/adapters.md and docs/serve-a-checkpoint.md, followed step by step."""

import hashlib
import json
import os
import runpy

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support import checkpoints
from tests.support.bus import solid
from tests.support.commands import bus_variables, nori_bus
from tests.support.docs import documented_block, documented_command


@pytest.fixture
def reacher(tmp_path, monkeypatch):
    """The page's module, after it has written its weights to the working folder."""
    monkeypatch.chdir(tmp_path)
    _, script = documented_command("adapters.md", "python reacher.py")
    (tmp_path / script).write_text(documented_block("adapters.md", "class Reacher"))
    return runpy.run_path(script, run_name="__main__")


def test_the_adapters_graph_gives_what_its_network_does(rig, reacher, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    weights = tmp_path / "reacher.safetensors"
    bus = rig.client(rig.node("reacher:Reacher", model=str(weights), graphs=True))
    frame = solid((9, 90, 200), 480, 640)
    inputs = {"images": {"wrist": frame}, "state": {"elbow": 5, "shoulder": 1}, "encoding": "raw"}
    first, again, other = (bus.act(seed=seed, **inputs) for seed in (5, 5, 6))

    net = reacher["Net"]()
    net.load_state_dict(safetensors.torch.load_file(weights))
    torch.manual_seed(5)
    np.testing.assert_allclose(first.actions, net(torch.tensor(frame), torch.tensor([1.0, 5.0])).detach(), atol=1e-5)
    assert first.meta.runtime == {"graphs": "cpu"} and first.info["graph"]
    assert np.array_equal(first.actions, again.actions) and not np.array_equal(first.actions, other.actions)
    assert hashlib.sha256(weights.read_bytes()).hexdigest()[:16] == first.meta.checkpoint


@pytest.mark.slow
@pytest.mark.parametrize("by_entry_point", [False, True])
def test_the_adapters_commands(rig, reacher, tmp_path, by_entry_point):
    _, _, *arguments = documented_command("adapters.md", "nori-bus node")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)} if by_entry_point else os.environ
    if by_entry_point:
        (info := tmp_path / "reacher-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: reacher\nVersion: 1\n")
        declared = documented_block("adapters.md", "entry-points").replace("project.entry-points.", "")
        (info / "entry_points.txt").write_text(declared.replace('"', ""))
        arguments[1] = "reacher"
    variables = {**os.environ, **bus_variables(rig, rig.process(*arguments, cwd=tmp_path, env=env))}
    act = [*documented_command("adapters.md", "nori-bus act")[1:], "--json"]
    first, again = (json.loads(nori_bus(*act, env=variables).stdout) for _ in range(2))

    assert np.shape(first["actions"]) == (10, 2) and first["actions"] == again["actions"]


@pytest.mark.slow
def test_a_trained_checkpoint_gives_its_first_chunk(rig, tmp_path, monkeypatch, capsys):
    page = "serve-a-checkpoint.md"
    _, _, *arguments = documented_command(page, "nori-bus node")
    (last := tmp_path / arguments[-1]).mkdir(parents=True)
    (last / "pretrained_model").symlink_to(checkpoints.build("smolvla", tmp_path / "built"))
    for name, value in bus_variables(rig, rig.process(*arguments, cwd=tmp_path)).items():
        monkeypatch.setenv(name, value)

    printed = nori_bus(*documented_command(page, "nori-bus act")[1:], "--json").stdout
    assert np.shape(json.loads(printed)["actions"]) == (50, 6)
    exec(documented_block(page, "with Client"), {})
    assert capsys.readouterr().out.splitlines()[-1] == "(50, 6)"
