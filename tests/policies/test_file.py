"""The policies file, and what --watch makes of changes."""

import codecs
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nori_bus.node.policies.file import read_policies_file
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.policies.swaps import Plan
from nori_bus.node.policies.watch import STILL_FOR_S, Watch
from tests.support.bus import refused
from tests.support.recordings import run

SAMPLE = Path(__file__).parent / "samples/version-1.yaml"
DEFAULTS = PolicySettings(kind="", link_allowance_s=0.5)


def read(folder, text):
    (folder / "policies.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_policies_file(folder / "policies.yaml", DEFAULTS)


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").replace("shadow_of", "Shadow-Of").encode()],
)
def test_the_frozen_sample(tmp_path, monkeypatch, saved):
    monkeypatch.delenv("GPU", raising=False)
    default, policies = read(tmp_path, saved(SAMPLE.read_text()))
    base = replace(DEFAULTS, kind="lerobot", folder=str(tmp_path))
    assert (default, list(policies)) == ("pick", ["pick", "candidate"])
    assert policies["candidate"] == replace(base, adapter_settings={"model": "outputs/pick-v2"}, shadow_of="pick")
    assert policies["pick"] == replace(
        base,
        adapter_settings={"model": "outputs/pick/checkpoints/last", "chunk_hz": "30", "joints": "shoulder,elbow"},
        cameras={"wrist": "cam0"},
        env={"CUDA_VISIBLE_DEVICES": "1"},
        max_age_s=0.75,
        link_allowance_s=0.0,
        max_skew_s=0.5,
        hang_after_s=60,
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("policies: {a: {kind: fake}}", "start the file with `version: 1`"),
        ("version: 2\npolicies: {}", "reads version 1, not 2"),
        ("version: 1", "name 1 to 64 policies"),
        ("version: 1\npolicies: {a: {kind: fake}, b: {kind: fake}}", "`default:`, one of a, b"),
        ("version: 1\npolicies: {a: {kind: fake}, a: {kind: fake}}", "a is given twice"),
        ("version: 1\npolicies: {a b: {kind: fake}}", "is not a name"),
        ("version: 1\npolicies: {a: fake}", ":2:12: policies.a: expected `key: value` lines"),
        ("version: 1\npolicies: {a: {model: x}}", "give its `kind`"),
        ("version: 1\npolicies: {a: {kind: onx}}", "did you mean onnx"),
        ("version: 1\npolicies: {a: {kind: fake, model: x, set: {model: y}}}", "not both"),
        ("version: 1\npolicies: {a: {kind: fake, max_age_s: .nan}}", "max_age_s"),
        ("version: 1\npolicies: {a: {kind: fake, shadow_of: a}}", "no shadow, not a"),
        ("version: 1\ndefault: b\npolicies: {a: {kind: fake}, b: {kind: fake, shadow_of: a}}", "no shadow, not b"),
        ("version: 1\npolicies: {a: !!python/object:os.system {}}", "means nothing here"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, words):
    with refused("bad_setting", "policies.yaml", words):
        read(tmp_path, text)


@pytest.mark.parametrize("flags", [["--policies=p.yaml", "--kind=fake"], ["--kind=fake", "--watch"]])
def test_flags_that_do_not_go_together(flags):
    with refused("bad_setting", "--policies"):
        run("node", "--insecure", *flags)


def test_watch_tells_of_a_checkpoint_once_and_only_when_it_is_whole(tmp_path):
    (model := tmp_path / "policy.onnx").write_text("1")

    def plan():
        return Plan.of(read(tmp_path, "version: 1\npolicies: {a: {kind: onnx, model: policy.onnx}}"))

    watch, times_s = Watch(plan()), (STILL_FOR_S * step for step in range(1, 100))

    def looks(count=3):
        return [watch.look(plan(), next(times_s)) for _ in range(count)]

    for unrelated in ("policy.log", "other.onnx"):
        (tmp_path / unrelated).write_text("x")
    assert looks() == [None] * 3
    model.write_text("22")
    (unfinished := tmp_path / "policy.onnx.data.tmp").write_text("x")
    assert looks() == [None] * 3
    unfinished.rename(tmp_path / "policy.onnx.data")
    assert looks() == [None, ["a"], None]
    (tmp_path / "policy.json").write_text("{}")
    assert looks() == [None, ["a"], None]


def test_launch_check_reads_the_policies_file_as_the_node_will(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/beside.py").write_text(
        "import nori_bus\nclass Mine(nori_bus.Adapter):\n def __init__(self, gain: int): ..."
    )
    (launch := tmp_path / "launch.yaml").write_text(
        "version: 1\nprocesses: {node: {run: node, env: {GAIN: 2}, flags: {policies: lab/policies.yaml}}}"
    )

    def check(policy, status):
        (tmp_path / "lab/policies.yaml").write_text(f"version: 1\npolicies:\n  pick: {policy}")
        return run("launch", launch, "--check", status=status).stderr

    assert "policies.yaml" in run("launch", launch, "--check", status=1).stderr
    assert check("{kind: 'beside:Mine', set: {gain: $GAIN}}", 0) == ""
    assert "did you mean kind" in check("{knid: fake}", 1)
    assert "policies.yaml:3:37: policies.pick.set.gian" in check("{kind: 'beside:Mine', set: {gian: 1}}", 1)
