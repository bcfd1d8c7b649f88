"""The commands of docs/new-checkpoint.md, with the demo's arm at work throughout."""

import re
import shutil

import onnx
import pytest
from onnx import numpy_helper

from tests.support.commands import REACH_POLICY, Child, nori_bus
from tests.support.docs import documented_block, documented_command

PAGE = "new-checkpoint.md"


@pytest.mark.slow
def test_put_a_new_checkpoint_in_service(rig, monkeypatch):
    model, file = onnx.load(REACH_POLICY), rig.folder / "policies.yaml"
    for name in ("pick", "pick-v2"):
        (folder := rig.folder / "outputs" / name).mkdir(parents=True)
        onnx.save(model, folder / "policy.onnx")
        shutil.copy(REACH_POLICY.with_suffix(".json"), folder / "policy.json")
        weights = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize())
        weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.002, weights.name))
    file.write_text(first := documented_block(PAGE, "default: pick"))
    monkeypatch.setenv("NORI_BUS_KEYS", str(rig.keys.path))
    command = [*documented_command(PAGE, "--policies"), "--max-age-s=30", "--max-skew-s=30"]
    node = rig.enter_context(Child(*command, cwd=rig.folder, env={"NORI_BUS_BIND": "tcp://127.0.0.1:0"}))
    monkeypatch.setenv("NORI_BUS_NODE", node.url)
    patient = ("--max-age-s=30", "--resume-within-s=60")
    robot = rig.enter_context(Child("nori-bus", "robot", "--driver=sim", f"--keys={rig.bundle('arm1')}", *patient))

    def documented(marker):
        done = nori_bus(*documented_command(PAGE, marker)[1:])
        assert done.returncode == 0, done.stderr
        return done.stdout

    def plays(version):
        robot.until(lambda: re.search(rf"^arm1 .* pick v{version}", nori_bus("status").stdout, re.MULTILINE))

    plays(1)
    file.write_text(first + documented_block(PAGE, "shadow_of"))
    assert "candidate: version 1 (sha256:" in documented("reload candidate")
    difference = robot.until(lambda: re.search(r"^elbow +(\S+)", documented("policy list"), re.MULTILINE))
    assert 0 < float(difference[1]) < 5

    file.write_text(first.replace("outputs/pick", "outputs/pick-v2"))
    assert re.match(r"pick: version 2 .* is in service\ncandidate: removed", documented("every policy"))
    plays(2)
    assert "pick: back to version 1" in documented("rollback pick")
    plays(1)
    assert "fault" not in robot.log
