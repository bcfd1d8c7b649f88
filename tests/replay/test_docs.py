"""The examples of docs/replay.md, on a recorded run of the demo's arm and policy."""

import shutil

import onnx
import pytest
from onnx import numpy_helper

from tests.support.commands import REACH_POLICY, Child, bus_variables
from tests.support.docs import documented_block, documented_command
from tests.support.recordings import run


@pytest.fixture
def folder(demo_run, tmp_path, monkeypatch):
    """The current one, with the files that the page names."""
    shutil.copy(demo_run, tmp_path / "run.mcap")
    model = onnx.load(REACH_POLICY)
    for name in ("policy", "retrained"):
        onnx.save(model, tmp_path / f"{name}.onnx")
        shutil.copy(REACH_POLICY.with_suffix(".json"), tmp_path / f"{name}.json")
        weights = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize())
        weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.002, weights.name))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def documented(marker, **options):
    return run(*documented_command("replay.md", marker)[1:], **options).stdout


def test_the_demo_run_passes_and_a_changed_checkpoint_passes_only_its_gates(folder, rig, monkeypatch):
    verdict = documented("with no node").splitlines()[-1].split()
    assert (verdict[0], verdict[1]) == ("PASSED:", verdict[3])
    assert int(verdict[1]) >= 3
    assert "act 1 " in run("replay", "run.mcap", "--kind", "onnx", "--model", "retrained.onnx", status=1).stdout
    assert "0 with identical actions" in documented("--max-mean-error 3")

    for name, value in bus_variables(rig, rig.node("onnx", model="policy.onnx")).items():
        monkeypatch.setenv(name, value)
    assert documented("against the node").splitlines()[-1].split() == verdict


def test_the_regression_tests_pass_and_catch_a_changed_policy(folder):
    documented("cut run.mcap")
    caught = (
        '\n\ndef test_changed(nori_replay):\n    nori_replay("fixture.mcap", kind="onnx", model="retrained.onnx")\n'
    )
    (folder / "test_policy.py").write_text(documented_block("replay.md", "def test_") + caught)
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "", "PYTEST_ADDOPTS": "-p nori_bus"}
    with Child("pytest", "-q", cwd=folder, env=only_ours) as child:
        output = child.finish(1)
    assert "1 failed, 2 passed" in output
    assert "act 1 (arm1/calls at" in output
