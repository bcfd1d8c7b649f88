"""Joints and cameras by name, sessions per arm, and calibration."""

import json

import numpy as np
import pytest

from nori_bus.robot.config.binding import Arm, units_differ
from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import load_profile
from nori_bus.robot.config.settings import parse_arms
from tests.robot.bench import JOINTS, Bench, policy, profile_for, ramp
from tests.support import bus
from tests.support.bus import refused

TWELVE = tuple(f"{side}_{joint}.pos" for side in ("left", "right") for joint in bus.JOINTS)
POSE = {joint: 5.0 * at for at, joint in enumerate(TWELVE, 1)}


def bimanual(runner, arms=(), cameras=()):
    toy = {"joints": TWELVE, "pose": POSE, "cameras": cameras}
    return Bench(runner, arms=arms, profile=load_profile("so101-bimanual"), toy=toy)


def nudging(seen, **meta):
    """Moves each joint by a tenth of its place in the policy's order. What it saw is kept by task."""

    def act(observation):
        first = seen.setdefault(observation.instruction, observation)
        return np.tile(first.state + 0.1 * np.arange(1, len(first.state) + 1), (30, 1))

    return policy(act, **meta)


def test_twelve_joints_follow_one_policy_whose_joints_are_in_alphabetical_order():
    order = sorted(joint.removesuffix(".pos") for joint in TWELVE)
    tick = bimanual(nudging(seen := {}, joints=tuple(order))).play(1)[-1]
    assert seen[""].state.tolist() == [POSE[f"{joint}.pos"] for joint in order]
    expected = {f"{joint}.pos": POSE[f"{joint}.pos"] + 0.1 * at for at, joint in enumerate(order, 1)}
    assert tick.sent == pytest.approx(expected)


def test_twelve_joints_follow_two_sessions_each_with_its_own_task_camera_and_calibration(calibration):
    rows = {"left": {"A": [1] * 6, "B": [0] * 6}, "right": {"A": [-2] * 6, "B": [7] * 6}}
    arms = parse_arms(["left=fold", "right"], "hold", {}, {"right:wrist": "spare"}, calibration(rows))
    runner = nudging(seen := {}, joints=bus.JOINTS, cameras=("wrist",))
    tick = bimanual(runner, arms, ("left_wrist", "right_wrist", "spare")).play(1)[-1]

    pose, nudges = np.array(list(POSE.values())), 0.1 * np.arange(1, 7)
    assert (seen["fold"].state.tolist(), seen["hold"].state.tolist()) == ([*pose[:6]], [*(7 - 2 * pose[6:])])
    assert [round(seen[task].images["wrist"].mean()) for task in ("fold", "hold")] == [40, 120]
    moves = [tick.sent[joint] - POSE[joint] for joint in TWELVE]
    np.testing.assert_allclose(moves, [*nudges, *(nudges / -2)], atol=1e-4)


def two_arms():
    def act(observation):
        observation.memory["calls"] = observation.memory.get("calls", 0) + 1
        calls[observation.instruction] = observation.memory["calls"]
        return ramp(observation, step=np.nan if observation.instruction == "break" else 0.1)

    calls = {}
    bench = bimanual(policy(act, joints=bus.JOINTS), [Arm(name="left", task="a"), Arm(name="right", task="b")])
    bench.play(1)
    return bench, calls


def test_a_task_for_one_arm_leaves_the_other_playing_with_its_own_memory():
    bench, calls = two_arms()
    bench.policy.set_task("left: c")
    ticks = bench.play(0.2)
    assert [list(tick.played) for tick in (ticks[0], ticks[-1])] == [["right"], ["left", "right"]]
    assert calls["c"] < calls["b"]


def test_a_fault_of_one_arm_holds_both():
    bench, _ = two_arms()
    bench.policy.set_task("left: break")
    stopped = bench.play_until(lambda tick: tick.motion == "stopped")
    assert all(tick.sent == stopped.sent for tick in bench.play(1))


def test_a_joint_map_binds_some_joints_and_the_rest_hold():
    arm = Arm(joints={"lift": "right_shoulder_lift", "gripper": "left_gripper.pos"})
    tick = bimanual(nudging({}), [arm]).play(1)[-1]
    assert tick.sent == pytest.approx(POSE | {"right_shoulder_lift.pos": 40.1, "left_gripper.pos": 30.2})


@pytest.mark.parametrize(
    ("meta", "arms", "named"),
    [
        ({"joints": ("lift", "claw")}, [], "the robot lacks claw"),
        ({"joints": (), "dof": 2}, [], "--set joints="),
        ({"state_dim": 5}, [], "--set state_names="),
        ({"state_names": ("lift", "load")}, [], "the robot lacks load"),
        ({"chunk_hz": None}, [], "--set chunk_hz="),
        ({"units": "radians"}, [], "it works in radians, and the robot in degrees"),
        ({}, [Arm(joints={"elbow": "lift"})], "--joint names elbow"),
        ({}, [Arm(joints={"gripper": "lift"})], "two of its names are mapped to one"),
        ({}, [Arm(cameras={"top": "front"})], "the camera map names top"),
        ({}, [Arm(name="left")], "the robot lacks left_lift, left_gripper"),
        ({}, [Arm(name=name, joints={joint: joint for joint in JOINTS}) for name in "ab"], "cannot both drive"),
    ],
)
def test_a_misfit_is_refused_by_name(meta, arms, named):
    with refused("bad_setting", named):
        Bench(policy(**meta), arms=arms, profile=profile_for(JOINTS, units="degrees"))


@pytest.mark.parametrize(
    ("names", "joints", "named"), [(["left", "left=x"], {}, "given twice"), (["left"], {"rihgt:a": "b"}, "rihgt:a")]
)
def test_a_mistake_in_the_arms_is_named(names, joints, named):
    with refused("bad_setting", named):
        parse_arms(names, "", joints, {}, None)


@pytest.fixture
def calibration(tmp_path):
    def load(fields):
        (path := tmp_path / "calibration.json").write_text(json.dumps(fields))
        return load_calibration(path)

    return load


def test_calibration_is_applied_to_the_state_and_inverted_on_the_actions(calibration):
    scales = calibration({"version": 1, "joints": {"lift": {"gain": -0.5, "offset": 21}}})
    bench = Bench(nudging(seen := {}), arms=[Arm(calibration=scales)], toy={"pose": {"lift": 10, "gripper": 3}})
    tick = bench.play(1)[-1]
    assert seen[""].state.tolist() == [16, 3]
    assert tick.sent == pytest.approx({"lift": 9.8, "gripper": 3.2})
    assert tick.played[""].model == pytest.approx({"lift": 16.1, "gripper": 3.2})
    assert bench.nodes.bus.states["state"][0] == pytest.approx(tick.sent)  # the robot's own reading is kept


def test_the_guard_judges_a_chunk_after_calibration(calibration):
    scales = calibration({"version": 1, "joints": {"lift": {"gain": 0.001}}})
    bench = Bench(policy(lambda observation: np.full((5, 2), 2)), arms=[Arm(calibration=scales)])
    bench.play(0.2)
    assert "position 2000" in bench.said("rejected")[0]


def test_the_laptops_rows_go_by_its_order_whatever_the_policys_with_their_own_inverses(calibration):
    rows = {"A": [1, 2, 3, 4, 5, 6], "B": [0] * 6, "A_inverse": [10] * 6, "B_inverse": [1] * 6, "saved": "today"}
    order = sorted(bus.JOINTS)
    tick = bimanual(nudging(seen := {}, joints=tuple(order)), [Arm(name="left", calibration=calibration(rows))]).play(2)
    state = [(bus.JOINTS.index(joint) + 1) * POSE[f"left_{joint}.pos"] for joint in order]
    assert seen[""].state.tolist() == state
    expected = [(value + 0.1 * at - 1) / 10 for at, value in enumerate(state, 1)]
    assert [tick[-1].sent[f"left_{joint}.pos"] for joint in order] == pytest.approx(expected)


ROWS = {"A": [1] * 6, "B": [0] * 6}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"A": [1] * 5, "B": [0] * 6}, "length >= 6"),
        ({"A": [1] * 6}, "`B`"),
        ({**ROWS, "A_inverse": [1, 1, 0, 1, 1, 1]}, "elbow_flex has a gain of zero"),
        ({"A": [1] * 6, "B": [float("nan")] * 6}, "$.B[0]"),
        ({"left": ROWS}, "it has rows for left, and right_shoulder_pan.pos"),
        ({"version": 1, "joints": {"knee": {"gain": 2}}}, "it names knee"),
        ({"version": 1, "joints": {"right_gripper": {"gian": 2}}}, "gian"),
        ({"version": 2, "joints": {"right_gripper": {}}}, "version"),
        ([], "one JSON object"),
    ],
)
def test_a_bad_calibration_is_an_error(calibration, fields, named):
    with refused("bad_setting", named):
        bimanual(policy(joints=bus.JOINTS), [Arm(name="right", calibration=calibration(fields))])


def test_a_calibration_of_other_joints_does_not_excuse_other_units(calibration):
    scales = calibration({"version": 1, "joints": {"left_gripper": {"gain": 2}}})
    with refused("bad_setting", "it works in radians"):
        bimanual(policy(joints=bus.JOINTS, units="radians"), [Arm(name="right", calibration=scales)])


def test_one_unit_has_several_spellings():
    pairs = [("deg", "Degrees"), (" rad", "radians, gripper 0..1"), ("deg", "rad"), ("m", "mm")]
    assert [units_differ(*pair) for pair in pairs] == [False, False, True, True]
