"""`nori-bus robot` with LeRobot's robots: a plug-in around our simulator, its own simulator, and its SO-101."""

import gc
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("lerobot")

import zmq
from lerobot.cameras.zmq.image_server import encode_image

from nori_bus.robot.driver import build_driver
from tests.support.adapters import Script
from tests.support.bus import JOINTS, eventually, refused, solid
from tests.support.commands import REACH_POLICY, ROOT, Child, bus_variables
from tests.support.docs import documented_command
from tests.support.lerobot_sim.servos import Servos


@pytest.mark.slow
def test_a_plug_in_robot_reaches_the_target(rig, arm, tmp_path):
    """It is found as LeRobot finds an installed one: by the name of its distribution."""
    (tmp_path / "lerobot_robot_ours.py").write_text("import tests.support.lerobot_sim")
    (tmp_path / "lerobot_robot_ours-1.dist-info").mkdir()
    (tmp_path / "lerobot_robot_ours-1.dist-info/METADATA").write_text("Name: lerobot_robot_ours\nVersion: 1\n")
    env = {**bus_variables(rig, rig.node("onnx", model=REACH_POLICY)), "PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}"}
    with Child("nori-bus", "robot", *arm.own_flags, "--profile=sim", "--start", env=env) as robot:
        robot.until(arm.has_reached_the_target)
        robot.process.send_signal(signal.SIGTERM)
        robot.process.wait(60)
        assert "torque is left on" in robot.log
    assert arm.events("disconnect") == [{"event": "disconnect", "torque": True}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "words"), [("--robot.camera=side", "no frames from camera top"), ("--robot.prefix=left_", "lacks")]
)
def test_a_mismatch_is_reported_before_any_motion(rig, arm, tmp_path, flag, words):
    limits = {"min": -180, "max": 180, "max_speed": 180}
    prefix = "left_" if "prefix" in flag else ""
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"version": 1, "joints": {f"{prefix}shoulder": limits, f"{prefix}elbow": limits}}))
    env = bus_variables(rig, rig.node("onnx", model=REACH_POLICY))
    with Child("nori-bus", "robot", *arm.flags, flag, "--profile", profile, "--start", env=env) as robot:
        assert words in robot.finish(status=1)
    assert not arm.events("action")


def test_names_come_from_the_features_and_nothing_connects_early(arm):
    driver = build_driver("lerobot", {}, arm.flags)
    assert (driver.joints, driver.cameras, driver.is_real) == (("elbow.pos", "shoulder.pos"), ("spare", "top"), True)
    assert not arm.events("connect")


@pytest.mark.parametrize(
    ("may_release", "flags", "keeps_torque"),
    [(True, [], False), (False, [], True), (True, ["--robot.disable_torque_on_disconnect=false"], True)],
)
def test_torque_goes_only_when_the_loop_and_the_user_agree(arm, may_release, flags, keeps_torque):
    driver = build_driver("lerobot", {}, [*arm.flags, *flags])
    driver.connect()
    driver.close(release_torque=may_release)
    assert [event["torque"] for event in arm.events("disconnect")] == [keeps_torque]


def test_torque_stays_when_the_robot_is_only_collected(arm):
    build_driver("lerobot", {}, arm.flags).connect()
    gc.collect()
    assert [event["torque"] for event in arm.events("disconnect")] == [True]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "give --robot.type"),
        (["--robot.type=so101_folower"], "did you mean so101_follower"),
        (["--robot.type=so101_follower"], "port"),
        (["--robot.type=so101_follower", "--robot.port=x", "--robot.prot=y"], "prot"),
        (["--robot.type=so101_follower", "--robot.port=x", "--robot.cameras={a: {type: nope}}"], "nope"),
        (["--robot.discover_packages_path=no_such_package"], "no_such_package"),
    ],
)
def test_bad_flags_are_refused_by_name(flags, words):
    with refused("bad_setting", words):
        build_driver("lerobot", {}, flags)


def test_the_so_arms_bring_their_profiles(tmp_path):
    folder = f"--robot.calibration_dir={tmp_path}"
    one = ["--robot.type=so101_follower", f"--robot.port={tmp_path}/absent", folder]
    two = ["--robot.type=bi_so_follower", "--robot.left_arm_config.port=a", "--robot.right_arm_config.port=b", folder]
    assert build_driver("lerobot", {}, two).profile == "so101-bimanual"
    assert build_driver("lerobot", {}, [*one, "--robot.use_degrees=false"]).profile is None
    driver = build_driver("lerobot", {}, one)
    assert (driver.profile, driver.units) == ("so101", "degrees")
    with refused("bad_setting", "could not connect", "absent"):
        driver.connect()
    driver.close(release_torque=False)


def test_a_mobile_base_is_driven_by_velocities(tmp_path):
    driver = build_driver("lerobot", {}, ["--robot.type=lekiwi", f"--robot.calibration_dir={tmp_path}"])
    assert driver.velocity_joints == ("x.vel", "y.vel", "theta.vel")


def test_lerobots_own_simulator_steps_only_on_an_action(monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    flags = ["--robot.type=sim", "--robot.env.type=pusht", "--robot.env.episode_length=3"]
    driver = build_driver("lerobot", {}, [*flags, f"--robot.calibration_dir={tmp_path}"])
    driver.connect()
    targets, before = dict.fromkeys(driver.joints, 256.0), driver.observe()
    driver.hold(targets)
    assert driver.observe().state == before.state and not driver.is_real
    for _ in range(3):
        assert driver.observe().success is None
        driver.apply(targets)
    assert driver.observe().state != before.state and driver.observe().success is False
    assert driver.reset() and driver.observe().success is None
    driver.close(release_torque=True)


@pytest.fixture
def so101(tmp_path):
    with closing(Servos()) as servos:
        servos.save_calibration(tmp_path / "my_arm.json")
        servos.flags = [f"--robot.port={servos.port}", f"--robot.calibration_dir={tmp_path}"]
        yield servos


# Slow, as LeRobot gives a servo 50 ms to answer, which a loaded machine cannot promise.
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["normal", "signal"])
def test_the_documented_so101_command_moves_servos_and_minds_their_torque(rig, so101, ending):
    pose = np.array([20, -10, 10, 5, 0, 40], np.float32)
    script = Script(lambda observation: np.tile(pose, (30, 1)), horizon=30, cameras=(), units="degrees")
    command = documented_command("lerobot.md", "nori-bus robot")
    command = [word for word in command if not word.startswith(("--robot.port", "--robot.cameras"))]
    flags = [*so101.flags, "--start", *(["--episodes=1", "--episode-s=4"] if ending == "normal" else [])]
    with Child(*command, *flags, env=bus_variables(rig, script.serve(rig))) as robot:
        robot.until(lambda: all(abs(so101.degrees(joint) - pose[at]) < 0.5 for at, joint in enumerate(JOINTS[:5])))
        if ending == "signal":
            robot.process.send_signal(signal.SIGINT)
        robot.process.wait(100)
        assert so101.torque == {ending == "signal"}, robot.log
    assert so101.degrees("shoulder_lift") == pytest.approx(-10 if ending == "signal" else -100, abs=0.5)
    assert script.seen[-1].instruction == "pick up the cup"


@pytest.mark.slow
@pytest.mark.parametrize("has_file", [False, True])
def test_an_arm_that_is_not_calibrated_is_refused_with_its_torque_on(so101, tmp_path, has_file):
    if has_file:
        (file := tmp_path / "my_arm.json").write_text(file.read_text().replace('"range_min": 0', '"range_min": 9'))
    so101.turn_torque_on()
    flags = ["--robot.type=so101_follower", f"--robot.id={'my_arm' if has_file else 'new'}", *so101.flags]
    driver = build_driver("lerobot", {}, flags)
    with refused("bad_setting", f"lerobot-calibrate {' '.join(flags)}"):
        driver.connect()
    driver.close(release_torque=False)
    assert so101.torque == {True}


@pytest.mark.slow
def test_the_action_that_lerobot_clipped_is_the_one_reported(so101):
    flags = ["--robot.type=so101_follower", "--robot.id=my_arm", "--robot.max_relative_target=5.0", *so101.flags]
    driver = build_driver("lerobot", {}, flags)
    driver.connect()
    sent = driver.apply({**driver.observe().state, "elbow_flex.pos": 40.0})
    driver.close(release_torque=False)
    assert sent["elbow_flex.pos"] == pytest.approx(5, abs=0.2)
    eventually(lambda: abs(so101.degrees("elbow_flex") - 5) < 0.2)


@pytest.mark.slow
def test_a_cameras_frame_is_sent_once_with_its_capture_time(so101):
    with zmq.Context() as context, context.socket(zmq.XPUB) as feed, ThreadPoolExecutor(1) as pool:
        port = feed.bind_to_random_port("tcp://127.0.0.1")
        camera = f"type: zmq, server_address: 127.0.0.1, port: {port}, camera_name: a, width: 32, height: 24, fps: 30"
        flags = ["--robot.type=so101_follower", "--robot.id=my_arm", f"--robot.cameras={{wrist: {{{camera}}}}}"]
        driver = build_driver("lerobot", {}, [*flags, *so101.flags])
        message = {"timestamps": {"a": 0}, "images": {"a": encode_image(solid((255, 0, 0)))}}
        connecting = pool.submit(driver.connect)
        eventually(lambda: feed.send_json(message) or connecting.done())
        connecting.result()
        feed.send_json(message)
        time.sleep(0.2)
        reading = driver.observe()
        assert time.monotonic() - reading.captured_s["wrist"] > 0.1
        assert reading.images["wrist"][0, 0].argmax() == 0
        assert not driver.observe().images
        driver.close(release_torque=False)  # on a feed that is now silent
    assert not so101.goals_written
