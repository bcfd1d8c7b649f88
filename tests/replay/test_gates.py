"""The user's thresholds, for a checkpoint that differs by design."""

import json

import numpy as np
import pytest

from nori_bus import Chunk, Meta
from nori_bus.replay.comparison import compare
from nori_bus.replay.sources import Case
from nori_bus.wire.messages import Call, Timing
from tests.support.bus import refused
from tests.support.commands import REACH_POLICY
from tests.support.recordings import HEEDFUL, run


def findings(path, *flags, shift=2):
    result = check(path, "--set", f"shift={shift}", "--set", "shift_from=13", *flags)
    return [(found["gate"], found["act"], found["joint"]) for found in result["findings"]]


def check(path, *flags):
    result = run("replay", path, "--kind", HEEDFUL, "--json", *flags, status=None)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["passed"] else 1)
    return report


@pytest.fixture
def profile(tmp_path):
    joints = {"shoulder": {"min": 0, "max": 90, "max_speed": 900}, "elbow": {"min": 0, "max": 60, "max_speed": 900}}
    (path := tmp_path / "profile.json").write_text(json.dumps({"version": 1, "units": "degrees", "joints": joints}))
    return path


def test_error_limits_are_per_joint(heedful_run):
    assert findings(heedful_run, "--max-error", 2.5) == []
    assert findings(heedful_run, "--max-error", 1.5) == [("max_error", 4, "elbow")]
    assert findings(heedful_run, "--max-error", 0, "--max-error", "elbow.pos=2.5") == []
    assert findings(heedful_run, "--max-mean-error", 1) == []
    assert findings(heedful_run, "--max-mean-error", "elbow=0.5") == [("max_mean_error", None, "elbow")]
    with refused("bad_setting", "did you mean elbow"):
        findings(heedful_run, "--max-error", "elbo=1")


def test_the_guard_counts_chunks_that_it_would_clamp_or_reject(heedful_run, profile, tmp_path):
    assert findings(heedful_run, "--profile", profile) == []
    assert findings(heedful_run, "--profile", profile, shift=30) == [("max_violations", 4, "elbow")]
    assert findings(heedful_run, "--profile", profile, "--max-violations", 2, shift=30) == [
        ("max_violations", 6, "elbow")
    ]
    assert findings(heedful_run, "--profile", profile, "--max-violations", 3, shift=30) == []
    assert check(heedful_run, "--profile", profile, "--set", "shift=30")["guard"] == {"clamped": 0, "rejected": 6}

    (calibration := tmp_path / "c.json").write_text('{"version": 1, "joints": {"elbow": {"offset": -10}}}')
    report = check(heedful_run, "--profile", profile, "--calibration", calibration)
    assert report["guard"] == {"clamped": 6, "rejected": 0}


def test_a_guard_that_does_not_fit_is_refused(heedful_run, profile):
    with refused("bad_setting", "no limits for shoulder"):
        findings(heedful_run, "--profile", "so101")
    with refused("bad_setting", "--profile"):
        findings(heedful_run, "--max-violations", 1)
    profile.write_text(profile.read_text().replace("degrees", "radians"))
    with refused("bad_setting", "radians"):
        findings(heedful_run, "--profile", profile)


def test_a_new_checkpoint_is_guided_by_the_recorded_motion(heedful_run, tmp_path):
    assert findings(heedful_run, "--max-seam", 0) == []
    run("cut", heedful_run, one := tmp_path / "one.mcap", "--acts", 1)
    assert findings(one, "--max-seam", 100) == [("max_seam", None, None)]  # nothing measured is no pass


def test_the_seam_gate_names_the_act(demo_run):
    result = run("replay", demo_run, "--kind", "onnx", "--model", REACH_POLICY, "--max-seam", 0, status=1)
    assert "jumps at the seam" in result.stdout


def compared(time_s, new, recorded=None, previous=None, new_hz=10, meaning=(), **fields):
    """One joint, whose rows are given."""
    new, recorded = (np.array(rows, np.float32)[:, None] for rows in (new, recorded or new))
    call, timing = Call(timeout_s=1), Timing(queue_ms=0, decode_ms=0, compute_ms=0)
    case = Case(time_s=time_s, where="", call=call, expected=recorded, meta=Meta(dof=1, chunk_hz=10), **fields)
    chunk = Chunk(meta=Meta(dof=1, chunk_hz=new_hz, **dict(meaning)), seed=0, timing=timing, actions=new)
    return compare(1, case, call, chunk, previous)


def test_a_seam_is_the_jump_at_the_moment_of_taking_over():
    first = compared(0, [0, 1, 2, 3, 4, 5])
    assert first.seam is None
    assert compared(0.3, [2, 3, 4], previous=first, latency_s=0.1).seam == pytest.approx([0])
    assert compared(0.35, [2, 10, 11], previous=first, latency_s=0.1).seam == pytest.approx([6.5])
    assert compared(2, [7, 8], previous=first, latency_s=0.1).seam == pytest.approx([2])  # from standstill
    assert compared(2, [7, 8], previous=first, waits_for_chunks=False).seam is None


def test_chunks_at_other_rates_are_compared_at_the_same_times():
    assert compared(0, [0, 0.5, 1, 1.5, 2, 9], recorded=[0, 1, 2], new_hz=20).error.tolist() == [[0]] * 5
    assert compared(0, [0, 2, 5], recorded=[0, 1, 2, 3, 4], new_hz=5).error.tolist() == [[0], [0], [1]]


def test_angles_are_compared_by_the_shortest_way():
    angle = {"rotations": {"0": "degrees"}}
    first = compared(0, [179, -179, -177], recorded=[-179, 179, -177], meaning=angle)
    assert first.error.tolist() == [[2], [2], [0]]
    assert compared(0.05, [-179], previous=first, meaning=angle).seam == pytest.approx([1])
    assert compared(0, [170, 180, 190], recorded=[170, -170], new_hz=20, meaning=angle).error.tolist() == [[0]] * 3


def test_deltas_at_another_rate_are_compared_by_their_sums():
    deltas = {"action_kinds": {"*": "delta"}}
    assert compared(0, [3, 7, 9], recorded=[1, 2, 3, 4], new_hz=5, meaning=deltas).error.tolist() == [[0]] * 2
    assert compared(0, [1, 1, 2, 2], recorded=[2, 4], new_hz=20, meaning=deltas).error.tolist() == [[0]] * 4


def test_the_guard_adds_deltas_up_from_the_recorded_state(heedful_run, profile):
    report = check(heedful_run, "--set", "action_kinds=delta", "--profile", profile)
    assert "past the limit" in report["findings"][0]["message"]
