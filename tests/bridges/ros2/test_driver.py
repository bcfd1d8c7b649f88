"""`--driver ros2` on real rclpy, against a mock robot that tells what it was really sent."""

import json
import math

import numpy as np
import pytest
import simplejpeg
import yaml

from tests.support.docs import documented_command
from tests.support.ros import ROS_PYTHON, Island, controller, frame, why_no_ros

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

POSE = {"pan": 0.1, "lift": -0.2, "Jaw": 0.5}
ARM, GRIPPER = "/arm_controller/commands", "/gripper_controller/joint_trajectory"
FORWARD = controller("arm_controller", ["lift", "pan"], interface_name="position")
URDF = "<robot name='r'>{}</robot>".format(
    "".join(f"<joint name='{name}' type='revolute'><limit lower='-2' upper='2' velocity='3'/></joint>" for name in POSE)
)
RGB = np.dstack([np.full((24, 30), value, np.uint8) for value in (200, 100, 20)])
WRIST = {"/wrist/image_raw": frame("bgr8", RGB[..., ::-1], padding=6)}
PLAIN = {"version": 1, "state": "/joint_states", "actions": ARM, "urdf": "/robot_description"}
# A busy machine can silence a topic for seconds, and these tests are not about that.
PATIENT = ["--driver-timeout-s", 30, "--max-age-s", 30, "--resume-within-s", 60]


class Cell(Island):
    def __init__(self, folder):
        super().__init__(folder)
        self.folder = folder

    def policy(self, goal, *settings, keys=None):
        pairs = ",".join(f"{name}:{value}" for name, value in goal.items())
        settings = [f"log={self.folder / 'seen'}", f"goal={pairs}", *settings]
        flags = [word for setting in settings for word in ("--set", setting)]
        self.node(
            "--kind", "tests.bridges.ros2.policies:Seeker", "--max-age-s", 30, "--max-skew-s", 30, *flags, keys=keys
        )

    def drive(self, *flags, wait_s=20, **keys):
        (path := self.folder / "map.yaml").write_text(yaml.safe_dump({"silent_after_s": 10, **PLAIN, **keys}))
        return self.robot("--set", f"map={path}", "--set", f"wait_s={wait_s}", *PATIENT, *flags)

    def seen(self):
        path = self.folder / "seen"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def cell(tmp_path):
    if reason := why_no_ros():
        pytest.skip(reason)
    with Cell(tmp_path) as made:
        yield made


def reaches(robot, mock, topic, **wanted):
    robot.until(lambda: mock.heard[topic] and mock.heard[topic][-1]["values"] == pytest.approx(wanted, abs=1e-4))


def moves(robot, mock):
    robot.until(lambda: len({str(command) for command in mock.heard[ARM][-5:]}) == 5)


def stands_still(mock):
    return len({str(command) for command in mock.next(ARM, 20)}) == 1


def diagnosed(robot, mock, text):
    first = len(mock.heard["/diagnostics"])
    return robot.until(lambda: [one for one in mock.heard["/diagnostics"][first:] if text in one["message"]])[0]


def test_a_few_flags_are_enough_and_a_dry_run_sends_nothing(cell):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], cameras=WRIST, urdf=URDF)
    cell.policy({"pan": 0.4, "lift": 0.3}, "cameras=wrist")
    _, *words = documented_command("ros2.md", "--set cameras=")
    dry = cell.run(ROS_PYTHON, "-m", "nori_bus", *words, *PATIENT, "--insecure", "--dry-run", "--json")
    assert dry.returncode == 0, dry.stderr
    assert json.loads(dry.stdout)["sessions"][0]["pose"] == {"pan": 0.1, "lift": -0.2}
    assert cell.seen()[0]["corners"] == {"wrist": pytest.approx(np.array([[200, 100, 20]] * 2), abs=3)}
    assert not mock.heard[ARM]


def test_a_map_joins_several_topics_and_controllers_in_the_policys_units(cell):
    jpeg = simplejpeg.encode_jpeg(RGB[..., [1, 2, 0]].copy())
    mock = cell.mock(
        pose=POSE,
        urdf=URDF,
        state={"/joint_states": ["pan", "lift"], "/gripper/joint_states": ["Jaw"]},
        controllers=[FORWARD, controller("gripper_controller", ["Jaw"], "JointTrajectory", qos="best_effort")],
        cameras={
            **WRIST,
            "/top/image_raw/compressed": frame("rgb8; jpeg compressed bgr8", jpeg),
            "/wrist/depth": frame("32FC1", np.full((24, 30), 0.4321, np.float32)),
        },
        qos={"/wrist/image_raw": "best_effort", "/joint_states": "best_effort"},
    )
    cell.policy({"pan": 30, "lift": -45, "gripper": 75}, "cameras=wrist,top", "depths=wrist", "units=degrees")
    robot = cell.drive(
        *("--start", "--encoding", "raw", "--rate-hz", 20),
        units="degrees",
        cameras={"wrist": "/wrist/image_raw", "top": "/top/image_raw/compressed"},
        depth={"wrist": "/wrist/depth"},
        state=["/joint_states", "/gripper/joint_states"],
        actions=[ARM, GRIPPER],
        joints={"gripper": {"ros": "Jaw", "ros_range": [0, 2], "range": [0, 100]}},
    )
    reaches(robot, mock, ARM, pan=math.radians(30), lift=math.radians(-45))
    reaches(robot, mock, GRIPPER, Jaw=1.5)

    first, last = cell.seen()[0], mock.next(GRIPPER, 30)[-1]
    assert first["state"] == pytest.approx({"pan": math.degrees(0.1), "lift": math.degrees(-0.2), "gripper": 25})
    assert first["corners"]["wrist"] == [[200, 100, 20]] * 2 and first["depths"] == {"wrist": 432}
    assert first["corners"]["top"][0] == simplejpeg.decode_jpeg(jpeg)[0, 0].tolist()
    assert mock.heard[ARM][0]["values"] == pytest.approx({"pan": 0.1, "lift": -0.2}, abs=0.05)
    assert (last["stamp"], last["velocities"]) == (0, []) and 0.04 < last["reach_s"] <= 0.2
    robot.stop()
    assert "torque is left on" in robot.log and "Traceback" not in robot.log


@pytest.mark.parametrize("topic", ["/joint_states", "/wrist/image_raw"])
def test_a_silent_topic_is_a_hold_until_a_resume(cell, topic):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], cameras=WRIST, urdf=URDF)
    cell.policy({"pan": 0, "lift": 0}, "cameras=wrist")
    robot = cell.drive("--start", "--task", "creep", cameras=["/wrist/image_raw"], silent_after_s=2)
    moves(robot, mock)

    mock.do("silence", topics=[topic])
    assert diagnosed(robot, mock, "stopped: the driver's observe() failed")["level"] == 2
    assert f"{topic} has said nothing for" in robot.log and stands_still(mock)
    mock.do("silence", topics=[])
    assert stands_still(mock)
    robot.until(lambda: mock.call("/nori_bus/resume")["success"])
    moves(robot, mock)


def test_services_stop_and_resume_and_a_topic_sets_the_task(cell):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], urdf=URDF)
    cell.policy({"pan": 0.4, "lift": 0.3})
    robot = cell.drive("--task", "creep")
    diagnosed(robot, mock, "started without --start")
    assert not any(command["values"] != {"pan": 0.1, "lift": -0.2} for command in mock.heard[ARM])
    robot.until(lambda: mock.call("/nori_bus/resume")["success"])
    moves(robot, mock)

    # A resume that was sent before anyone could know of the stop does not end it, in whichever order they come.
    robot.until(lambda: mock.call("/nori_bus/stop")["success"] and mock.call("/nori_bus/resume"))
    assert mock.heard["/nori_bus/stop"][-1] == {"success": True, "message": "stopped"}
    assert "too new to have been seen" in mock.heard["/nori_bus/resume"][-1]["message"]
    assert "/nori_bus/stop was called" in diagnosed(robot, mock, "stopped")["stop"] and stands_still(mock)

    assert cell.run(ROS_PYTHON, "-m", "nori_bus", "resume", "--insecure", "--timeout-s", 30).returncode == 0
    for _ in range(3):
        mock.do("set_task", text="go there")
    reaches(robot, mock, ARM, pan=0.4, lift=0.3)
    assert cell.seen()[-1]["task"] == "go there" and robot.log.count("new task") == 1
    assert diagnosed(robot, mock, "playing")["task"] == "go there"


def test_a_controller_that_goes_away_is_a_fault_and_a_stop_is_not_acknowledged(cell):
    onlooker = {**FORWARD, "name": "rosbag2_recorder"}
    mock = cell.mock(pose=POSE, controllers=[FORWARD, onlooker], urdf=URDF)
    cell.policy({"pan": 0.4, "lift": 0.3})
    robot = cell.drive("--start")
    reaches(robot, mock, ARM, pan=0.4, lift=0.3)
    mock.do("unload", name="arm_controller")
    diagnosed(robot, mock, "stopped: the driver's")
    assert f"no controller is listening to {ARM}" in robot.log
    assert mock.call("/nori_bus/stop")["success"] is False


def test_a_controller_that_is_loaded_again_gets_nothing_until_its_order_is_the_same(cell):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], urdf=URDF)
    cell.policy({"pan": 0.4, "lift": 0.3})
    robot = cell.drive("--start")
    reaches(robot, mock, ARM, pan=0.4, lift=0.3)
    for joints in (["pan", "lift"], ["lift", "pan"]):
        mock.do("unload", name="arm_controller")
        diagnosed(robot, mock, "stopped")
        mock.do("add_controller", **{**FORWARD, "joints": joints})
        sent = len(mock.heard[ARM])
        mock.next("/diagnostics", 16)
        assert joints == FORWARD["joints"] or len(mock.heard[ARM]) == sent
    assert mock.next(ARM)[0]["values"] == pytest.approx({"pan": 0.4, "lift": 0.3}, abs=1e-4)


def test_the_launch_file_waits_for_the_resume_service_and_then_moves(cell, rig):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], cameras=WRIST, urdf=URDF)
    cell.policy({"pan": 0.4, "lift": 0.3}, "cameras=wrist", keys=rig.keys.path)
    variables = ["NORI_BUS_NODE=127.0.0.1", f"NORI_BUS_KEYS={rig.bundle('arm1')}", "TASK=reach"]
    launcher = cell.start(*variables, ROS_PYTHON, "-m", "nori_bus", "launch", "launch/ros2.yaml")
    launcher.wait_for("stopped by the robot")
    assert stands_still(mock)
    launcher.until(lambda: mock.call("/nori_bus/resume")["success"] and mock.next(ARM, 10)[-1]["values"]["pan"] > 0.39)
    assert cell.seen()[-1]["task"] == "reach"


def test_a_base_a_wheel_and_a_cartesian_controller(cell):
    mock = cell.mock(
        pose={"wheel": 0.0},
        tool=[0.3, 0.0, 0.2, 0.0, 0.0, 0.0, 1.0],
        controllers=[
            {"name": "base", "topic": "/cmd_vel", "kind": "TwistStamped"},
            {"name": "cartesian", "topic": "/cartesian/target_frame", "kind": "PoseStamped"},
            controller("wheel_controller", ["wheel"], interface_name="velocity"),
        ],
    )
    pose = {"ee.x": 0.35, "ee.y": 0.1, "ee.z": 0.2, "ee.wx": 0, "ee.wy": 0, "ee.wz": 0.5}
    goal = {**pose, "x.vel": 0.25, "theta.vel": -0.5, "wheel.vel": 0.75}
    cell.policy(goal, "reads=wrench.fz", "rotations=ee.wx+ee.wy+ee.wz:vector")
    robot = cell.drive(
        "--start",
        urdf=None,
        state=["/tool/pose", "/tool/wrench"],
        actions=[
            "/cartesian/target_frame",
            {"topic": "/cmd_vel", "joints": ["x.vel", "theta.vel"]},
            "/wheel_controller/commands",
        ],
        limits={name: {"min": -4, "max": 4, "max_speed": 5} for name in goal},
    )
    reaches(robot, mock, "/cmd_vel", forward=0.25, left=0, turn=-0.5)
    reaches(robot, mock, "/wheel_controller/commands", wheel=0.75)
    wanted, heard = [0.35, 0.1, 0.2, 0, 0, math.sin(0.25), math.cos(0.25)], mock.heard["/cartesian/target_frame"]
    robot.until(lambda: heard[-1]["values"]["tool"] == pytest.approx(wanted, abs=1e-4))
    assert heard[-1]["frame"] == "base_link" and cell.seen()[0]["state"]["wrench.fz"] == -4.5

    robot.stop()
    mock.until(lambda: mock.heard["/cmd_vel"][-1]["values"] == {"forward": 0, "left": 0, "turn": 0})
    mock.until(lambda: mock.heard["/wheel_controller/commands"][-1]["values"] == {"wheel": 0})


@pytest.mark.parametrize(
    ("clock", "warning"),
    [
        ({}, None),
        ({"clock_offset_s": -3600}, "s behind our clock"),
        ({"clock_offset_s": 90}, "s ahead of our clock"),
        ({"sim_pace": 0.5}, "simulated time runs at 0."),
    ],
)
def test_any_clock_will_do_and_old_stamps_are_a_hold(cell, clock, warning):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], urdf=URDF, **clock)
    cell.policy({"pan": 0, "lift": 0})
    robot = cell.drive("--start", "--task", "creep", silent_after_s=3)
    moves(robot, mock)
    assert diagnosed(robot, mock, warning or "playing")["level"] == bool(warning)

    mock.do("delay", topic="/joint_states", late_s=10)
    diagnosed(robot, mock, "s old by its stamps")
    assert stands_still(mock)


def test_a_camera_that_comes_back_with_another_qos_is_heard(cell):
    mock = cell.mock(pose=POSE, controllers=[FORWARD], cameras=WRIST, urdf=URDF)
    cell.policy({"pan": 0, "lift": 0}, "cameras=wrist")
    robot = cell.drive("--start", "--task", "creep", "--encoding", "raw", cameras=["/wrist/image_raw"])
    moves(robot, mock)
    mock.do("republish", topic="/wrist/image_raw", qos="best_effort")
    mock.do("set_frame", topic="/wrist/image_raw", **frame("mono8", RGB[..., 0].copy()))
    robot.until(lambda: cell.seen()[-1]["corners"]["wrist"][0] == [200, 200, 200])


def test_what_is_wrong_is_named_before_any_motion(cell):
    mock = cell.mock(
        pose=POSE,
        urdf=URDF.replace("'Jaw' type='revolute'", "'Jaw' type='prismatic'"),
        unnamed_order=["lift", "pan"],
        cameras={**WRIST, "/odd/image_raw": frame("8UC3", RGB)},
        controllers=[
            FORWARD,
            controller("mute", []),
            controller("latched", ["pan"], qos="latched"),
            controller("torque", ["pan"], interface_name="effort"),
            controller("stranger", ["elbow"]),
            controller("whole", ["pan", "lift"], "JointTrajectory"),
            controller("rosbag2_recorder", ["pan"], topic="/idle/commands"),
        ],
    )
    cases = {
        "nobody publishes /wrist/image; did you mean /wrist/image_raw?": {"cameras": ["/wrist/image"]},
        "no controller is listening to /idle/commands": {"actions": "/idle/commands"},
        "the QoS of /latched does not match": {"actions": "/latched/commands"},
        "/mute does not tell its `joints` parameter": {"actions": "/mute/commands"},
        "are pan, lift, and /arm_controller has lift, pan": {"actions": {"topic": ARM, "joints": ["pan", "lift"]}},
        "are pan, and /whole has pan, lift": {"actions": {"topic": "/whole/joint_trajectory", "joints": ["pan"]}},
        "/torque commands effort": {"actions": "/torque/commands"},
        "no `state` topic tells where elbow is": {"actions": "/stranger/commands"},
        "pan is on both": {"actions": [ARM, "/whole/joint_trajectory"]},
        "8UC3 does not say whether red or blue": {"cameras": ["/odd/image_raw"]},
        "is a sensor_msgs/msg/Image, and `state` takes": {"state": "/wrist/image_raw"},
        "Jaw slides, so it has no degrees": {"units": "degrees"},
        "names jaw, which no topic has; did you mean Jaw?": {"joints": {"gripper": "jaw"}},
        "real hardware does not move without limits": {"urdf": None},
    }
    for words, keys in cases.items():
        log = cell.drive("--start", wait_s=6, **keys).finish(1)
        assert words in log and "Traceback" not in log, log
    assert not [topic for topic, heard in mock.heard.items() if heard and topic != "ready"]

    cell.policy({"pan": 0.4, "lift": 0.3})
    robot = cell.drive("--start", actions={"topic": "/mute/commands", "joints": ["lift", "pan"]})
    reaches(robot, mock, "/mute/commands", pan=0.4, lift=0.3)


def test_with_no_map_it_prints_one_that_works(cell):
    command = [ROS_PYTHON, "-m", "nori_bus", "robot", "--driver", "ros2"]
    assert "no ROS topic was seen" in cell.run(*command, "--set", "wait_s=1").stderr

    depth = {"/wrist/depth/image_rect_raw": frame("16UC1", np.ones((4, 4), np.uint16))}
    mock = cell.mock(pose=POSE, controllers=[FORWARD], cameras=WRIST | depth, urdf=URDF)
    done = cell.run(*command, "--set", "wait_s=20")
    assert done.returncode == 1 and "--set map=FILE" in done.stderr
    assert "/joint_states" in done.stdout and "sensor_msgs/msg/JointState" in done.stdout
    printed = yaml.safe_load(done.stdout)
    assert printed == {
        "version": 1,
        "units": "radians",
        "cameras": {"wrist": "/wrist/image_raw"},
        "depth": {"wrist": "/wrist/depth/image_rect_raw"},
        "state": ["/joint_states"],
        "actions": [{"topic": ARM, "joints": ["lift", "pan"]}],
        "urdf": "/robot_description",
    }
    cell.policy({"pan": 0.4, "lift": 0.3}, "cameras=wrist", "depths=wrist")
    reaches(cell.drive("--start", **printed), mock, ARM, pan=0.4, lift=0.3)
