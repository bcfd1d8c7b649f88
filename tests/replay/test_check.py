"""`replay --check`: the same policy passes exactly, and any other is caught by act and joint."""

import json
from datetime import datetime

import numpy as np
import pytest
from msgspec.structs import replace

from nori_bus.recording.reader import Recording
from nori_bus.recording.summary import summarise
from tests.support import checkpoints
from tests.support.bus import refused, solid
from tests.support.checkpoints.editing import edited_tensors
from tests.support.checkpoints.reference import scene
from tests.support.recordings import HEEDFUL, SAMPLE, Heedful, drive, read, recording, run, write
from tests.support.runs import FIRST_RELEASE_FLIGHT


class Mirrored(Heedful):
    """The same policy, with its joints the other way round and another name for its camera."""

    def __init__(self):
        super().__init__()
        self.meta = replace(self.meta, joints=("elbow.pos", "shoulder.pos"), cameras=("head",), checkpoint="mirrored")

    def act(self, observation):
        return np.tile(observation.state, (8, 1))


def check(path, *flags, kind=HEEDFUL, status=0):
    policy = ["--kind", kind] if kind else []
    return json.loads(run("replay", path, "--check", "--json", *policy, *flags, status=status).stdout)


def test_inputs_history_continuation_seed_and_resets_are_all_repeated(heedful_run):
    report = check(heedful_run, "--tolerance", 0)
    assert (report["passed"], report["acts"], report["identical_acts"], report["findings"]) == (True, 6, 6, [])


def test_a_node_gives_the_same_and_leaves_live_sessions_alone(heedful_run, rig):
    node = rig.node(HEEDFUL)
    bus, inputs = rig.client(node), {"images": [solid()], "state": [0, 0], "seed": 0}
    before = bus.act(**inputs).actions
    for _ in range(2):
        assert (
            check(heedful_run, "--node", node.address, "--keys", rig.bundle("arm1"), kind=None)["identical_acts"] == 6
        )
    np.testing.assert_allclose(bus.act(**inputs).actions, before + 0.1, atol=1e-5)  # its second call


def test_acts_on_topics_through_a_camera_map_are_repeated(rig, tmp_path):
    node = rig.node(HEEDFUL, cameras={"top": "head"}, chunk_hz=0.5)
    bus = rig.client(node)
    with recording(rig, node, path := tmp_path / "run.mcap"):
        for step in range(4):
            bus.publish_image("head", solid((50 * step, 0, 0)))
            bus.publish_state({"elbow": step, "shoulder": 0})
            bus.act(session=str(step % 2))
    assert check(path, "--set", "chunk_hz=0.5")["identical_acts"] == 4
    assert check(path, "--node", node.address, "--keys", rig.keys.path, kind=None)["identical_acts"] == 4


def test_the_first_act_and_joint_that_differ_are_named(heedful_run):
    changed = ["--set", "shift=2", "--set", "shift_from=13"]
    report = check(heedful_run, *changed, status=1)
    (finding,) = report["findings"]
    assert [finding[key] for key in ("gate", "act", "joint", "row", "acts")] == ["tolerance", 4, "elbow", 0, 3]
    assert report["identical_acts"] == 3
    assert report["joints"]["elbow"]["max_error"] == pytest.approx(2, abs=1e-4)
    assert report["joints"]["shoulder"]["max_error"] == 0
    text = run("replay", heedful_run, "--kind", HEEDFUL, *changed, status=1).stdout
    assert all(words in text for words in ("FAILED", "act 4 (arm1/calls at", "joint elbow", "is heedful+2.0"))
    assert check(heedful_run, *changed, "--tolerance", 2.1)["passed"]


def test_a_shorter_chunk_is_a_difference(heedful_run):
    assert check(heedful_run, "--set", "horizon=7", status=1)["findings"][0]["gate"] == "rows"


def test_a_model_that_fails_an_act_fails_the_check(heedful_run, tmp_path):
    for fail_from, act in ((14, 5), (1, 1)):
        flags = ["--set", f"fail_from={fail_from}", "--html", tmp_path / "r.html"]
        (finding,) = check(heedful_run, *flags, status=1)["findings"]
        assert (finding["gate"], finding["act"], finding["acts"]) == ("answer", act, 7 - act)


def test_joints_and_cameras_are_matched_by_name(heedful_run):
    kind = f"{__name__}:Mirrored"
    with refused("bad_input", "act 1", "head"):
        check(heedful_run, kind=kind)
    assert check(heedful_run, "--camera", "head=top", "--max-error", 3, kind=kind)["passed"]  # 50 and 10, not swapped
    with refused("bad_input", "knee"):
        check(heedful_run, "--set", "joints=shoulder,knee")
    with refused("bad_input", "degrees", "radians"):
        check(heedful_run, "--set", "units=radians")


def test_what_was_not_checked_is_counted(heedful_run, tmp_path):
    assert check(SAMPLE, kind="fake")["skipped"] == {"failed when recorded": 1}
    calls = read(heedful_run, "arm1/calls")
    del calls[2]
    assert check(write(tmp_path / "gap.mcap", calls))["skipped"] == {"missing from the recording": 1}
    for flags in (["--topic", "arm2/*"], ["--from-s", 1000]):
        with refused("bad_input", "no act to check"):
            check(heedful_run, *flags)


def test_a_cut_is_small_and_can_still_be_checked(rig, tmp_path):
    node = rig.node(HEEDFUL)
    bus = rig.client(node)
    with recording(rig, node, path := tmp_path / "run.mcap"):
        bus.publish_image("top", np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), encoding="raw")
        drive(bus)
    assert "4 acts to check" in run("cut", path, cut := tmp_path / "cut.mcap", "--acts", 4).stdout
    assert cut.stat().st_size < path.stat().st_size / 5
    assert list(summarise(Recording(cut)).topics) == ["arm1/calls"]
    assert check(cut)["identical_acts"] == 4

    times_s = [entry.time_s for entry in Recording(path).entries() if entry.message.call]
    run("cut", path, second := tmp_path / "second.mcap", "--from-s", (times_s[2] + times_s[3]) / 2)
    assert check(second)["identical_acts"] == 3
    with refused("bad_input", "nothing on those topics"):
        run("cut", path, tmp_path / "none.mcap", "--topic", "arm2/*")
    assert not (tmp_path / "none.mcap").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--check", "--loop"], "for playing"),
        (["--kind", "fake", "--node", "tcp://127.0.0.1:1"], "not both"),
        (["--model", "x"], "need --kind"),
        (["--max-error", "elbow=nan"], "finite"),
        (["--tolerance", "-1"], "range"),
    ],
)
def test_flags_that_make_no_sense_are_refused(flags, words):
    assert words in run("replay", SAMPLE, *flags, status=2).stderr


def test_a_sampling_policy_with_guidance_is_repeated_exactly(rig, tmp_path):
    folder = checkpoints.build("smolvla", tmp_path)
    node = rig.node("lerobot", model=str(folder))
    bus, chunks = rig.client(node), []
    with recording(rig, node, path := tmp_path / "run.mcap"):
        for step in range(3):
            continuation = chunks[-1].continuation(4, 3) if chunks else None
            chunks.append(scene(step).act(bus, seed=None, encoding="jpeg", continuation=continuation))
    assert chunks[2].guidance.applied
    assert not np.array_equal(scene(0).act(bus, seed=None, encoding="jpeg").actions, chunks[0].actions)

    assert check(path, "--model", folder, kind="lerobot")["identical_acts"] == 3
    assert check(path, "--node", node.address, "--keys", rig.keys.path, kind=None)["identical_acts"] == 3
    with edited_tensors(folder / "model.safetensors") as tensors:
        tensors["model.action_out_proj.bias"][1] += 0.05
    report = check(path, "--model", folder, kind="lerobot", status=1)
    assert (report["identical_acts"], report["findings"][0]["act"]) == (0, 1)
    assert report["recorded"]["checkpoint"] != report["replayed"]["checkpoint"]


def test_a_recording_that_changes_checkpoint_says_where(rig, heedful_run, tmp_path):
    node = rig.node(HEEDFUL, shift=2.0)
    with recording(rig, node, retrained := tmp_path / "retrained.mcap"):
        drive(rig.client(node), episodes=1)
    path = write(tmp_path / "both.mcap", read(heedful_run) + read(retrained))
    report = check(path, status=1)
    parts = [(part["checkpoint"], part["first_act"], part["acts"]) for part in report["recorded_checkpoints"]]
    assert parts == [("heedful+0.0", 1, 6), ("heedful+2.0", 7, 3)]
    assert report["findings"][0]["message"].endswith("this act is of heedful+2.0")
    said = run("replay", path, "--kind", HEEDFUL, status=1).stdout
    assert "the recording changes checkpoint at act 7" in said and "from heedful+0.0 to heedful+2.0" in said
    change = datetime.fromtimestamp(read(retrained)[0].captured_s - 0.001).isoformat()
    assert check(path, "--to", change)["identical_acts"] == 6


def test_a_robots_own_recording_is_refused_with_the_reason():
    with refused("bad_input", "no act to check", "only `nori-bus record` stores calls"):
        check(FIRST_RELEASE_FLIGHT)
