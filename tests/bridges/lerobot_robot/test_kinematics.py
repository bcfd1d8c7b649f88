"""An end-effector policy on LeRobot's SO-101, through its kinematics. MuJoCo's model says where the gripper went."""

import json
import os
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.adapters import Script
from tests.support.bus import JOINTS
from tests.support.commands import ROOT, Child, bus_variables
from tests.support.lerobot_sim.servos import Servos

pytestmark = pytest.mark.slow
mujoco = pytest.importorskip("mujoco")

POSE = ("ee.x", "ee.y", "ee.z", "ee.wx", "ee.wy", "ee.wz", "ee.gripper_pos")
MODELS = Path(find_spec("so101_nexus").origin).parent / "assets/SO101"
URDF = MODELS / "so101_new_calib.urdf"


@pytest.fixture
def servos(tmp_path):
    with closing(Servos()) as servos:
        servos.save_calibration(tmp_path / "my_arm.json")
        for joint, degrees in zip(JOINTS, (0, -30, 30, 40), strict=False):
            servos.move_by_hand(joint, degrees)
        yield servos


@pytest.fixture
def robot(rig, servos, tmp_path):
    if not (placo := ROOT / ".placo").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test-slow` creates .placo")
    (tmp_path / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(placo)!r})")

    def start(script, *flags, urdf=URDF):
        env = {**bus_variables(rig, script.serve(rig)), "PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}"}
        arm = ["--robot.type=so101_follower", "--robot.id=my_arm", f"--robot.calibration_dir={tmp_path}"]
        return Child("nori-bus", "robot", *arm, f"--robot.port={servos.port}", f"--set=urdf={urdf}", *flags, env=env)

    return start


def gripper_path(goals):
    """Of the goals that the servos were sent, by a model that shares no code with LeRobot's kinematics."""
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(MODELS / "so101_new_calib.xml")))
    points = []
    for write in goals:
        data.joint(write.joint).qpos = np.radians(write.value)
        if write.joint == JOINTS[-1]:
            mujoco.mj_kinematics(model, data)
            points.append(data.site("gripperframe").xpos.copy())
    return np.array(points)


def pose_script(act, joints=POSE, **meta):
    return Script(act, joints=joints, cameras=(), horizon=30, **meta)


def test_deltas_move_the_gripper_straight_down_to_the_floor_of_its_workspace(robot, servos, tmp_path):
    profile = json.loads((ROOT / "nori_bus/robot/config/profiles/so101.json").read_text())
    profile["workspace"] = {"min": [0, -0.3, 0.05], "max": [0.5, 0.3, 0.5], "tolerance": 0.05}
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    script = pose_script(lambda _: np.tile([0, 0, -0.001], (30, 1)), POSE[:3], action_kinds="delta")
    with robot(script, "--start", "--profile", tmp_path / "profile.json") as child:
        child.until(lambda: sum(seen.state[2] < 0.052 for seen in script.seen) > 3)
        path = gripper_path([write for write in servos.log if write.register == "goal"])
    assert path[0] == pytest.approx(script.seen[0].state, abs=0.003)
    assert path[0, 2] > 0.1
    assert path[:, 2].min() == pytest.approx(0.05, abs=0.003)
    assert np.ptp(path[:, :2], axis=0).max() < 0.01


def test_a_whole_pose_is_reached_with_its_gripper(robot, servos):
    """The pose is one that the arm can take: its own, with the base turned by 30 degrees."""

    def act(_):
        start, turn, axis = script.seen[0].state, Rotation.from_euler("z", -30, degrees=True), [0.0388, 0, 0]
        turned = turn * Rotation.from_rotvec(start[3:6])
        return np.tile([*(axis + turn.apply(start[:3] - axis)), *turned.as_rotvec(), 80], (30, 1))

    script = pose_script(act, units="metres")
    with robot(script, "--start") as child:
        child.until(lambda: abs(servos.degrees("shoulder_pan") - 30) < 0.5 and script.seen[-1].state[6] > 79)
    assert [servos.degrees(joint) for joint in JOINTS[1:5]] == pytest.approx([-30, 30, 40, 0], abs=1)


def test_a_pose_out_of_reach_shows_in_a_dry_run(robot, servos):
    with robot(pose_script(lambda _: [[0.9, 0, 0.2]], POSE[:3]), "--dry-run") as child:
        assert "ee.x in row 0 is out of the arm's reach" in child.finish(status=1)
    assert not servos.goals_written


@pytest.mark.parametrize(
    ("flags", "urdf", "words"),
    [
        (["--set=ee_frame=gripper_frame"], URDF, "Frame with name gripper_frame not found"),
        (["--robot.use_degrees=false"], URDF, "needs joints in degrees"),
        ([], "nowhere.urdf", "there is no URDF file"),
        ([], __file__, "LeRobot could not read"),
    ],
)
def test_kinematics_that_cannot_work_are_refused(robot, flags, urdf, words):
    with robot(pose_script(None), *flags, urdf=urdf) as child:
        assert words in (log := child.finish(status=1))
    assert "Traceback" not in log
