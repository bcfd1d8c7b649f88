"""Who may say what an action means, and who may be sent one that is no position."""

import json
import shutil

import numpy as np
import pytest

from nori_bus.policy.loading import build_adapter, check_settings
from nori_bus.wire.actions import ActionSpace
from tests.support import plain
from tests.support.adapters import KIND, Script
from tests.support.bridges import act_body, http_bridge
from tests.support.bus import eventually, refused
from tests.support.commands import REACH_POLICY

IMPLIED = {"action_kinds": "delta", "implied": ("action_kinds",)}


def meta_of(script, **settings):
    return build_adapter(KIND, {"script": script, **settings}).meta


def test_the_setting_works_for_any_adapter_and_overrules_it():
    script = Script(joints=("x", "base", "yaw"), action_kinds="delta")
    assert meta_of(script).action_kinds == {"*": "delta"}
    meta = meta_of(script, action_kinds="x:delta,base:velocity", rotations="yaw:radians")
    assert ActionSpace.of(meta).kinds == ("delta", "velocity", "absolute")
    assert meta.rotations == {"yaw": "radians"}
    assert meta.checkpoint != meta_of(script).checkpoint
    assert not meta_of(Script(**IMPLIED), action_kinds="delta").implied


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"action_kinds": "wrist:delta"}, "it names wrist, and an action has shoulder_pan"),
        ({"action_kinds": "delta,delta,absolute"}, "it lists 3 kinds, and an action has 6 values"),
        ({"rotations": "gripper:quaternion"}, "must name its values"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(settings, words):
    with refused("bad_setting", words):
        meta_of(Script(), **settings)


def test_a_misspelt_kind_is_refused_before_anything_is_built():
    with refused("bad_setting", "deltas is not one of"):
        check_settings("fake", {"action_kinds": "deltas"})


@pytest.mark.parametrize("kinds", ["elbow:delta", {"elbow": "delta"}, ["absolute", "delta"]])
def test_a_manifest_declares_them(tmp_path, kinds):
    graph = shutil.copy(REACH_POLICY, tmp_path / "reach.onnx")
    manifest = json.loads(REACH_POLICY.with_suffix(".json").read_text())
    (tmp_path / "reach.json").write_text(
        json.dumps({**manifest, "action_kinds": kinds, "rotations": "shoulder:degrees"})
    )
    meta = build_adapter("onnx", {"model": graph}).meta
    assert (ActionSpace.of(meta).kinds, meta.rotations) == (("absolute", "delta"), {"shoulder": "degrees"})


@pytest.fixture
def ask(rig):
    """An `act` with no client of ours, to a policy with this Meta."""

    def start(**meta):
        sock = plain.plain_socket(rig, (node := Script(cameras=(), **meta).serve(rig)).address, rig.bundle("arm1"))
        assert rig.client(node).act(state=np.ones(6)).actions.shape == (4, 6)
        return lambda **fields: plain.ask(sock, "act", timeout_s=20, **fields)

    return start


def test_only_a_caller_that_understands_them_gets_deltas(ask):
    act, state = ask(action_kinds="elbow_flex:delta,gripper:velocity"), {"values": [1] * 6}
    refusal = act(state=state)
    assert (refusal["code"], refusal["retryable"]) == ("unsupported", False)
    assert "deltas for elbow_flex and velocities for gripper" in refusal["message"]
    assert act(state=state, understands=["action_kinds"])["meta"]["action_kinds"]["gripper"] == "velocity"
    assert ask(action_kinds="absolute", rotations="gripper:degrees")(state=state)["op"] == "chunk"


def test_what_only_a_checkpoint_states_is_a_warning_unless_the_caller_may_be_a_robot(ask):
    act = ask(**IMPLIED)
    assert "may take for positions" in act(state={"values": [1] * 6})["warnings"][0]
    assert act()["code"] == "unsupported"


def test_a_bridge_passes_deltas_on_only_when_it_is_told_to(rig):
    node = Script(action_kinds="delta").serve(rig)
    refusal = http_bridge(rig, node).post("/act", json=act_body())
    assert not refusal.is_success
    assert "--any-action-kinds" in refusal.text
    assert eventually(lambda: http_bridge(rig, node, "--any-action-kinds").post("/act", json=act_body()).is_success)
