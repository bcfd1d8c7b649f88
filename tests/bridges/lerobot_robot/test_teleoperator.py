"""LeRobot's own teleoperator classes. The SO-101 pair is judged from what its servos were told."""

import os
import pty
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
from lerobot.teleoperators.gamepad import GamepadTeleop

from nori_bridges.lerobot_robot.teleoperator import LeRobotTeleoperator
from nori_bus import Driver
from nori_bus.recording.reader import Recording
from nori_bus.recording.runs import read_runs
from nori_bus.robot.config.profile import load_profile
from tests.support.adapters import Script
from tests.support.bus import JOINTS, refused
from tests.support.commands import Child, bus_variables
from tests.support.docs import documented_command
from tests.support.lerobot_sim.servos import Servos

PAN, TICK_S, SERVO_STEP = "shoulder_pan", 1 / 30, 360 / 4095


@pytest.fixture
def arms(tmp_path):
    with closing(Servos()) as follower, closing(Servos()) as leader:
        for servos, part, name in ((follower, "robot", "my_arm"), (leader, "teleop", "my_leader")):
            servos.save_calibration(tmp_path / f"{name}.json")
            servos.flags = [f"--{part}.port={servos.port}", f"--{part}.calibration_dir", tmp_path]
        yield follower, leader


def goals(servos, since_s=0.0, joint=PAN):
    """Their times, and their degrees."""
    writes = [write for write in servos.log if write[1:3] == (joint, "goal") and write.time_s >= since_s]
    return np.array([(write.time_s, write.value) for write in writes]).reshape(-1, 2).T


def fastest(servos, since_s=0.0, joint=PAN, period_s=TICK_S):
    """In degrees a second. A stamp may be 5 ms late, or by as much as the few before it were, on a busy machine."""
    times_s, degrees = goals(servos, since_s, joint)
    gaps_s = np.maximum(np.diff(times_s), period_s)
    allowed_s = period_s + 0.005 + np.convolve(gaps_s - period_s, np.ones(4))[: len(gaps_s)]
    return ((np.abs(np.diff(degrees)) - SERVO_STEP) / np.minimum(allowed_s, 0.1)).max()


# Slow, as LeRobot gives a servo 50 ms to answer, which a loaded machine cannot promise.
@pytest.mark.slow
def test_an_so101_leader_takes_over_and_hands_back_within_the_limits_and_obeys_a_stop(rig, arms, tmp_path):
    follower, leader = arms
    limit = load_profile("so101").limits_of(PAN)
    pose = np.array([20, -10, 10, 5, 0, 40], np.float32)
    script = Script(lambda observation: np.tile(pose, (30, 1)), horizon=30, cameras=(), units="degrees")
    node, (keyboard, terminal) = script.serve(rig), pty.openpty()
    for descriptor in (keyboard, terminal):
        rig.callback(os.close, descriptor)
    admin = rig.client(node, "boss", "admin")
    command = [word for word in documented_command("correct-and-retrain.md", "--teleop.type") if ".port" not in word]
    flags = [*follower.flags, *leader.flags, "--start", "--max-age-s=30", "--resume-within-s=120"]
    leader.move_by_hand(PAN, -60)

    def is_at(servos, degrees):
        return abs(servos.degrees(PAN) - degrees) < 0.3

    def press_space(words, count=1):
        start = len(goals(follower)[0])
        robot.until(lambda: len(goals(follower)[0]) > start + 45)  # presses in quick succession do not count
        os.write(keyboard, b" ")
        robot.wait_for(words, count)

    with Child(*command, *flags, cwd=tmp_path, env=bus_variables(rig, node), stdin=terminal) as robot:
        robot.until(lambda: is_at(follower, 20))
        press_space("paused")
        paused_s = time.monotonic()
        robot.until(lambda: is_at(leader, 20))
        press_space("takes over; ")
        robot.until(lambda: leader.torque == {False})
        assert np.ptp(goals(follower, paused_s)[1]) < 0.3, "the follower waits for the leader"
        assert all(abs(leader.degrees(joint) - follower.degrees(joint)) < 0.3 for joint in JOINTS)
        first_goal = next(write for write in leader.log if write.register == "goal")
        torque_on = next(write for write in leader.log if write[2:] == ("torque", 1))
        assert first_goal.time_s < torque_on.time_s and first_goal.value == pytest.approx(-60, abs=0.2)
        assert fastest(leader, period_s=TICK_S / 2) <= 0.2 * limit.max_speed

        for degrees, reached in ((45, 45), (70, 70), (95, 95), (120, limit.max)):  # flicks, the last past the limit
            leader.move_by_hand(PAN, degrees)
            robot.until(lambda reached=reached: is_at(follower, reached))

        leader.is_unplugged = True
        robot.wait_for("the teleoperator is silent")
        leader.move_by_hand(PAN, -100)
        silent_s, leader.is_unplugged = time.monotonic(), False
        robot.until(lambda: follower.degrees(PAN) < 90)
        assert admin.stop("arm1", timeout_s=60).acknowledged
        stopped_s, leaders_writes = time.monotonic(), len(leader.log)
        robot.until(lambda: len(goals(follower, stopped_s)[1]) > 30)
        assert np.diff(goals(follower, stopped_s)[1]).min() >= 0 and follower.degrees(PAN) > -90
        assert fastest(follower, silent_s) <= 0.2 * limit.max_speed and len(leader.log) == leaders_writes

        held = follower.degrees(PAN)
        assert admin.resume("arm1", timeout_s=60).acknowledged
        robot.until(lambda: is_at(leader, held))
        press_space("takes over; ", 2)
        robot.until(lambda: leader.torque == {False})
        leader.move_by_hand(PAN, held - 20)
        robot.until(lambda: is_at(follower, held - 20))
        calls = len(script.seen)
        press_space("the policy drives again")
        robot.until(lambda: is_at(follower, 20))
        assert script.seen[calls].state[0] == pytest.approx(held - 20, abs=0.3)
        os.write(keyboard, b"q")
        robot.finish()

    assert (follower.torque, leader.torque) == ({False}, {False})
    assert goals(follower)[1].max() <= limit.max + SERVO_STEP
    assert all(fastest(follower, joint=joint) <= limit.max_speed for joint in JOINTS[:5])
    (run,) = read_runs(Recording(tmp_path / "run.mcap"))
    assert (run.robot_type, run.episodes[0].takeovers) == ("so_follower", 2)
    at = next(at for at, stretch in enumerate(run.stretches) if stretch.doing.motion == "stopped")
    stop = next(event for event in run.events if event.kind == "stop")
    assert (run.stretches[at - 1].doing.by, run.stretches[at].start_s) == ("human", stop.time_s)


def robot_with(*joints):
    (driver := Driver()).joints = joints
    return driver


@pytest.mark.slow
def test_a_leader_with_no_calibration_is_refused_with_the_command_that_makes_one(arms, tmp_path):
    teleoperator = LeRobotTeleoperator(("--teleop.type=so101_leader", "--teleop.id=new", *map(str, arms[1].flags)))
    with closing(teleoperator), refused("bad_setting", "lerobot-calibrate --teleop.type=so101_leader"):
        teleoperator.connect(robot_with(*JOINTS))


def test_flags_that_lerobot_does_not_know_are_refused_by_name():
    with refused("bad_setting", "no teleop so101_leeder", "so101_leader"):
        LeRobotTeleoperator(("--teleop.type=so101_leeder",))
    with refused("bad_setting", "--teleop flags", "prot"):
        LeRobotTeleoperator(("--teleop.type=so101_leader", "--teleop.port=x", "--teleop.prot=y"))


@dataclass
class Sticks:
    """The hardware under LeRobot's gamepad class."""

    deltas: tuple = (0.5, 0.0, -1.0)

    def get_deltas(self):
        return self.deltas

    def gripper_command(self):
        return "close"

    def update(self):
        pass

    stop = update


@pytest.mark.parametrize(
    ("flags", "joints", "expected"),
    [
        (["type=gamepad"], ["ee.x", "ee.y", "ee.z", "ee.gripper_pos"], [0.5, 0, -1, -1]),
        (
            ["type=composite", "base.type=gamepad", "base.use_gripper=false"],
            ["x.vel", "y.vel", "theta.vel"],
            [0.15, 0, -40],
        ),
    ],
)
def test_a_gamepad_jogs_an_end_effector_or_drives_a_base(monkeypatch, tmp_path, flags, joints, expected):
    monkeypatch.setattr(GamepadTeleop, "connect", lambda self, calibrate=True: setattr(self, "gamepad", Sticks()))
    with closing(LeRobotTeleoperator(tuple(f"--teleop.{flag}" for flag in flags))) as teleoperator:
        teleoperator.connect(robot_with(*joints))
        assert teleoperator.read(None) == pytest.approx(dict(zip(joints, expected, strict=True)))
        assert (list(teleoperator.joints), teleoperator.is_relative) == (joints, flags == ["type=gamepad"])
