"""Poses, the workspace and stop thresholds, on an arm whose kinematics are plain trigonometry."""

import json
import math

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from nori_bus import BusError
from nori_bus.robot.config.profile import Threshold, Workspace, load_profile
from tests.robot.bench import Bench, Toy, policy, profile_for

JOINTS = ("pan", "reach", "lift", "gripper")
POSITION = ("ee.x", "ee.y", "ee.z")
POSE = (*POSITION, "ee.wx", "ee.wy", "ee.wz", "ee.gripper_pos")
ABOVE_TABLE = Workspace(min=(-1, -1, 0.1), max=(1, 1, 1))


class Cylindrical:
    """It pans in degrees, and reaches up to 50 cm."""

    joints, gripper = JOINTS[:3], "gripper"

    def forward(self, positions):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("z", positions[0], degrees=True).as_matrix()
        pose[:3, 3] = pose[:3, :3] @ [positions[1] / 100, 0, positions[2] / 100]
        return pose

    def inverse(self, start, pose, *, with_orientation):
        x, y, z = pose[:3, 3] * 100
        return np.array([math.degrees(math.atan2(y, x)), min(math.hypot(x, y), 50), z])


class Reacher(Toy):
    kinematics = Cylindrical()


def arm(runner, driver=Reacher, lift=20.0, limits=None, **fields):
    profile = replace(profile_for(JOINTS, **(limits or {})), **fields)
    return Bench(runner, driver=driver, toy={"joints": JOINTS, "pose": {"reach": 30.0, "lift": lift}}, profile=profile)


def moving(step, joints=POSITION, rows=30):
    return policy(lambda _: np.tile(step, (rows, 1)), joints=joints, action_kinds="delta")


def tip(run):
    return np.array([Cylindrical().forward(list(tick.sent.values()))[:3, 3] for tick in run.ticks if tick.played])


def test_a_policy_reads_and_gives_poses_and_the_robot_gets_joints():
    def act(seen):
        assert seen.state[2] == pytest.approx(0.2)
        return np.tile([0.2, 0.2, 0.2, 0, 0, math.pi / 4, 60], (30, 1))

    run = arm(policy(act, joints=POSE))
    assert run.play(3)[-1].sent == pytest.approx({"pan": 45, "reach": 800**0.5, "lift": 20, "gripper": 60}, abs=1e-4)
    assert run.said("approach")


def test_deltas_of_a_position_make_a_straight_line():
    run = arm(moving([0, 0.005, 0]))
    run.play(1.5)
    assert tip(run) == pytest.approx(np.array([[0.3, 0.005 * (at + 1), 0.2] for at in range(len(tip(run)))]))


@pytest.mark.parametrize(
    ("pose", "limits", "problem"),
    [
        ([0.6, 0, 0.2, 0, 0, 0, 0], {}, "ee.x in row 0 is out of the arm's reach by 0.1"),
        ([0.3, 0, 0.2, 1, 0, 0, 0], {}, "ee.wx in row 0 is out of the arm's reach by 1"),
        ([0, 0.3, 0.2, 0, 0, math.pi / 2, 0], {"max": 60}, "pan in row 0 has position 90"),
        ([0.3, 0, 0.05, 0, 0, 0, 0], {}, "ee.z in row 0 has position 0.05, past the limit of 0.1"),
    ],
)
def test_a_pose_that_cannot_or_may_not_be_taken_moves_nothing(pose, limits, problem):
    run = arm(policy(lambda _: [pose], joints=POSE), limits=limits, workspace=ABOVE_TABLE)
    run.play(1)
    assert problem in run.said("fault")[0]
    assert set(run.sent("lift")) == {20}


def test_kinematics_that_raise_reject_the_chunk(monkeypatch):
    monkeypatch.setattr(Cylindrical, "inverse", lambda *_, **__: 1 / 0)
    run = arm(moving([0, 0.005, 0]))
    run.play(1)
    assert "the driver's kinematics failed: ZeroDivisionError" in run.said("fault")[0]


def test_a_pose_a_little_outside_the_workspace_is_clamped_to_it():
    run = arm(moving([0, 0, -0.001], rows=15), workspace=ABOVE_TABLE)
    run.play(6)
    assert tip(run)[:, 2].min() == pytest.approx(0.1)
    assert not run.report.faults


def test_the_workspace_also_holds_for_a_policy_of_joints():
    run = arm(moving([0, 0, -0.5, 0], JOINTS, rows=10), workspace=ABOVE_TABLE)
    run.play(3)
    assert "ee.z in row" in run.said("rejected")[0]
    assert 0.08 <= tip(run)[:, 2].min() < 0.15


def test_an_arm_may_come_into_the_workspace_and_stops_if_it_is_found_to_leave():
    run = arm(policy(lambda _: np.tile([0.3, 0, 0.15], (30, 1)), joints=POSITION), lift=0.0, workspace=ABOVE_TABLE)
    assert run.play(2)[-1].sent["lift"] == pytest.approx(15)
    run.toy.stuck = {"lift": 5.0}
    run.play(0.1)
    assert run.said("fault") == ["ee.z reads 0.05, outside the workspace of 0.1 to 1"]


@pytest.mark.parametrize(
    ("joints", "driver", "fields", "problem"),
    [
        (POSE, Toy, {}, "give a LeRobot arm --set urdf=FILE"),
        (JOINTS, Toy, {"workspace": ABOVE_TABLE}, "the profile has a workspace, and the state has no ee.x"),
        (JOINTS, Toy, {"thresholds": {"force": Threshold(max=1)}}, "a threshold on force, and the state has pan"),
        (POSE[1:], Reacher, {}, "without ee.x"),
        (POSE[:5], Reacher, {}, "only a part of the rotation"),
        ((*POSE, "pan"), Reacher, {}, "drives pan both by name and through the end effector"),
    ],
)
def test_what_cannot_be_done_or_enforced_is_refused_before_motion(joints, driver, fields, problem):
    with pytest.raises(BusError, match=problem):
        arm(policy(joints=joints), driver, **fields)


class Sensing(Toy):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.stuck = {"force": 0.0}


@pytest.mark.parametrize("reading", [21.0, -6.0, math.nan])
def test_a_state_value_past_its_threshold_stops_the_robot_in_that_tick(reading):
    run = arm(policy(joints=JOINTS), Sensing, thresholds={"force": Threshold(min=-5, max=20)})
    before = run.play(1)[-1].sent
    run.toy.stuck["force"] = reading
    assert all(tick.motion == "stopped" and tick.sent == before for tick in run.play(0.2))
    assert run.said("fault") == [f"force reads {reading:g}, and the profile's threshold is at least -5 and at most 20"]
    run.latch.resume_here()
    assert run.play(0.5)[-1].sent == before
    run.toy.stuck["force"] = 0.0
    run.latch.resume_here()
    assert run.play(0.5)[-1].motion == "playing"


def test_a_threshold_can_let_a_spike_pass():
    run = arm(policy(joints=JOINTS), Sensing, thresholds={"force": Threshold(max=20, for_s=0.2)})
    for force, duration_s, faults in ((30, 0.1, 0), (0, 0.1, 0), (30, 0.2, 0), (30, 0.04, 1)):
        run.toy.stuck["force"] = force
        run.play(duration_s)
        assert run.report.faults == faults


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"thresholds": {"force": {}}}, "threshold on force in .* needs a min, a max, or both"),
        ({"thresholds": {"force": {"above": 3}}}, "threshold on force in .* unknown field `above`"),
        ({"thresholds": {"force": {"min": 3, "max": 1}}}, "must be below max"),
        ({"workspace": {"min": [0, 0], "max": [1, 1]}}, "length 3"),
        ({"workspace": {"min": [0, 0, 1], "max": [1, 1, 0]}}, "each value of min must be below"),
    ],
)
def test_a_fault_in_the_profiles_keys_is_named(tmp_path, fields, problem):
    joints = {"a": {"min": 0, "max": 1, "max_speed": 1}}
    (path := tmp_path / "profile.json").write_text(json.dumps({"version": 2, "joints": joints, **fields}))
    with pytest.raises(BusError, match=problem):
        load_profile(path)
