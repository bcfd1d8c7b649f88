"""`nori-bus robot`, `stop`, `resume` and `task` as users run them: real processes, keys, terminals and signals."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
from types import SimpleNamespace

import numpy as np
import pytest

from nori_bus import Latch
from nori_bus.robot.operator.console import Console
from tests.robot.bench import ramp
from tests.support.adapters import Script
from tests.support.bus import JOINTS, ROOT, eventually, refused
from tests.support.commands import nori_bus

PATIENT = ("--max-age-s=30", "--resume-within-s=120")  # a busy machine must not look like an outage


def creeping(**meta):
    return Script(lambda observation: ramp(observation, step=0.01), horizon=30, **meta)


class Robot:
    def __init__(self, rig, node, *flags, terminal=False, profile="so101", driver="Logged", under=()):
        self._log, self._errors = rig.folder / "commands.jsonl", rig.folder / "errors.txt"
        self._log.write_text("")
        self.keyboard, stdin = pty.openpty() if terminal else (None, subprocess.DEVNULL)
        for descriptor in (self.keyboard, stdin) if terminal else ():
            rig.callback(os.close, descriptor)
        driver = (f"--driver=tests.robot.drivers:{driver}", f"--set=log={self._log}", f"--profile={profile}")
        bus = (f"--node={node.address}", f"--keys={rig.bundle('arm1')}")
        command = [*under, sys.executable, "-m", "nori_bus", "robot", *driver, *bus, *PATIENT, *flags]
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=errors, cwd=ROOT)
        rig.enter_context(self.process)
        rig.callback(self.process.kill)

    @property
    def commands(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    @property
    def errors(self):
        return self._errors.read_text()

    def says(self, words):
        eventually(lambda: words in self.errors, 60)

    def does(self, kind, ticks=5):
        """Waits for this many new commands in a row to be of one kind, and returns their targets."""
        start = len(self.commands)
        eventually(lambda: [done for done, _ in self.commands[start:][-ticks:]] == [kind] * ticks, 60)
        return [targets for _, targets in self.commands[-ticks:]]

    def finish(self):
        out = self.process.communicate(timeout=60)[0].decode()
        assert "Traceback" not in self.errors, self.errors
        return self.process.returncode, out


def order(rig, node, *arguments, keys=None):
    return nori_bus(*arguments, "--node", node.address, "--keys", keys or rig.keys.path)


def test_enter_starts_it_a_key_stops_it_with_the_node_dead_and_sigterm_leaves_torque_on(rig):
    node = creeping().serve(rig)
    robot = Robot(rig, node, terminal=True)
    robot.says("Enter starts")
    assert robot.commands == []
    os.write(robot.keyboard, b"\n")
    robot.does("apply")
    node.close()
    os.write(robot.keyboard, b" ")
    robot.says("stopped by the robot: a key was pressed")
    robot.process.terminate()
    assert robot.finish()[0] == 0
    assert [robot.commands[-2][0], robot.commands[-1]] == ["hold", ["close", False]]
    assert "torque is left on" in robot.errors


def test_a_normal_exit_rests_the_arm_and_releases_torque(rig):
    rest = {joint: {"min": -50, "max": 50, "max_speed": 200, "rest": -3} for joint in JOINTS}
    (profile := rig.folder / "arm.json").write_text(json.dumps({"version": 1, "joints": rest}))
    robot = Robot(rig, creeping().serve(rig), "--start", "--episodes=1", "--episode-s=0.5", "--json", profile=profile)
    status, out = robot.finish()
    assert (status, json.loads(out)["episodes"], json.loads(out)["faults"]) == (0, 1, 0)
    assert robot.commands[-2:] == [["apply", dict.fromkeys(JOINTS, -3)], ["close", True]]


def test_with_no_terminal_it_is_held_until_resumed_and_then_follows_orders(rig):
    node = (script := creeping()).serve(rig)
    robot = Robot(rig, node, "--task=first", f"--flight-recorder={rig.folder / 'flights'}")
    robot.says("without --start or a terminal; holding until `nori-bus resume`")
    robot.does("hold")
    assert {kind for kind, _ in robot.commands} == {"hold"}
    admin, viewer = rig.client(node, "boss", "admin"), rig.client(node, "watcher", "viewer")
    actions = viewer.subscribe("arm1/actions")
    eventually(lambda: admin.resume("arm1", timeout_s=20).acknowledged and robot.commands[-1][0] == "apply")
    assert list(actions.get(timeout_s=20).data) == list(JOINTS)

    assert "arm1 acknowledged the task" in order(rig, node, "task", "second", "arm1", "--timeout-s=20").stdout
    eventually(lambda: script.seen[-1].instruction == "second")

    saved = set((rig.folder / "flights").glob("*.mcap"))
    script.hold()  # a stop does not queue behind the model
    stop = order(rig, node, "stop", "--reason=a cat", "--timeout-s=20", keys=rig.bundle("watcher"))
    assert (stop.returncode, stop.stdout) == (0, "arm1 acknowledged the stop\n")
    robot.says("stopped by watcher: a cat")
    eventually(lambda: set((rig.folder / "flights").glob("*.mcap")) - saved)
    with refused("forbidden"):
        viewer.resume("arm1")

    script.may_finish.set()
    node.close()
    script.serve(rig, port=node.port)
    eventually(lambda: admin.stop(timeout_s=20).acknowledged)  # the robot is back
    frozen = robot.does("hold", ticks=15)
    assert frozen == frozen[:1] * 15
    assert order(rig, node, "resume", "--timeout-s=20").returncode == 0
    robot.does("apply")

    robot.process.send_signal(signal.SIGUSR1)
    robot.says("stopped by the robot: SIGUSR1")
    robot.process.send_signal(signal.SIGINT)
    assert (robot.finish()[0], robot.commands[-1]) == (0, ["close", False])


def test_a_stop_that_is_not_acknowledged_is_a_failure_and_holds_the_robot_when_it_comes(rig):
    node = creeping().serve(rig)
    stop = order(rig, node, "stop", "arm1", "--json", "--timeout-s=4")
    assert (stop.returncode, json.loads(stop.stdout)) == (1, {"acknowledged": [], "silent": ["arm1"]})
    robot = Robot(rig, node, "--start")
    robot.does("hold")
    robot.says("stopped by admin")
    assert {kind for kind, _ in robot.commands} == {"hold"}
    assert "name the robots" in order(rig, node, "task", "fold it", "--timeout-s=20").stderr


def test_with_the_node_killed_in_mid_motion_it_holds_then_goes_on_without_a_jump(rig):
    arguments = ("--kind=fake", f"--set=joints={','.join(JOINTS)}", "--max-age-s=30")
    node = rig.process(*arguments)
    robot = Robot(rig, node, "--start")
    robot.does("apply")
    node.process.kill()
    robot.says("away")
    held = robot.does("hold", ticks=20)
    assert held[-10:] == held[-1:] * 10
    rig.process(*arguments, f"--bind={node.address}")
    assert robot.does("apply")[-1]["shoulder_pan"] > held[-1]["shoulder_pan"]
    steps = np.diff([targets["shoulder_pan"] for _, targets in robot.commands])
    assert np.abs(steps).max() < 0.5  # a whole chunk's travel
    assert "resume" not in robot.errors


def test_a_dry_run_prints_the_pose_the_target_and_the_verdict_and_sends_nothing(rig):
    node = Script(lambda observation: np.full((4, 6), 50.0)).serve(rig)
    status, out = (robot := Robot(rig, node, "--dry-run")).finish()
    assert (status, robot.commands) == (0, [["close", False]])
    assert out.splitlines()[2].split() == ["shoulder_lift", "1.000", "50.000"]
    assert "accepted; the first target would be approached slowly" in out


def test_frames_are_scaled_down_on_request(rig):
    script = creeping()
    assert Robot(rig, script.serve(rig), "--dry-run", "--max-side-px=2").finish()[0] == 0
    assert max(script.seen[0].images["wrist"].shape[:2]) == 2


def test_a_dry_run_of_two_arms_fails_if_the_guard_would_reject_either(rig):
    node = Script(lambda observation: np.tile(observation.state * 20, (4, 1))).serve(rig)
    joints = ",".join(f"{side}_{joint}" for side in ("left", "right") for joint in JOINTS)
    flags = ("--dry-run", "--json", "--arm=left", "--arm=right", f"--set=joints={joints}")
    status, out = Robot(rig, node, *flags, profile="so101-bimanual").finish()
    left, right = json.loads(out)["sessions"]
    assert (status, left["accepted"], right["accepted"]) == (1, True, False)
    assert [*left["first_target"].values(), *right["first_target"].values()] == list(range(0, 240, 20))


@pytest.mark.parametrize(
    ("meta", "flag", "named"),
    [
        ({"cameras": ("top",)}, "--start", "top"),
        ({}, "--strat", "--strat"),
        ({}, "--speed=nan", "nan is not"),
    ],
)
def test_a_mistake_is_named_before_any_motion(rig, meta, flag, named):
    robot = Robot(rig, creeping(**meta).serve(rig), flag)
    assert robot.finish()[0] != 0
    assert named in robot.errors.splitlines()[-1]
    assert robot.commands in ([], [["close", False]])


@pytest.mark.parametrize("method", ["observe", pytest.param("apply", marks=pytest.mark.slow)])
def test_a_driver_that_hangs_is_located_zeroed_not_acknowledged_and_resumed_once_it_returns(rig, method):
    robot = Robot(rig, node := creeping().serve(rig), "--start", "--task=roll", driver="Hanging")
    admin = rig.client(node, "boss", "admin")
    assert robot.does("apply")[-1]["gripper"] > 0
    (hang := rig.folder / f"commands.{method}").touch()
    robot.says(f"{method}() has not returned in 1 s: it hangs at drivers.py")
    eventually(lambda: robot.commands[-1][1]["gripper"] == 0)
    assert admin.stop("arm1", timeout_s=1.0).acknowledged == []
    admin.resume("arm1", timeout_s=1.0)
    eventually(lambda: robot.errors.count("s; holding until") == 2)  # a resume during the hang is a fault again
    hang.unlink()
    robot.does("hold")
    eventually(lambda: admin.resume("arm1", timeout_s=20).acknowledged)
    robot.does("apply")
    assert admin.stats().robots[0].task == "roll"


@pytest.mark.parametrize("method", ["observe", pytest.param("close", marks=pytest.mark.slow)])
def test_sigterm_ends_a_process_whose_driver_hangs_in_c(rig, method):
    flags = ("--start", "--set=in_c=true", f"--flight-recorder={rig.folder / 'flights'}")
    robot = Robot(rig, creeping().serve(rig), *flags, driver="Hanging", terminal=True)
    robot.does("apply")
    (rig.folder / f"commands.{method}").touch()
    if method == "observe":
        robot.says("saved the flight record")
    robot.process.terminate()
    assert robot.finish()[0] == 1 and "torque is left on" in robot.errors
    assert robot.commands[-1][1]["gripper"] == 0
    assert termios.tcgetattr(robot.keyboard)[3] & termios.ECHO


@pytest.mark.slow
def test_it_says_how_frames_are_sent_and_status_shows_a_frozen_camera(rig):
    node = creeping().serve(rig)
    robot = Robot(rig, node, "--held", "--encoding=RAW", "--max-age-s=0.5")
    robot.says("frames are sent raw")
    robot.says("camera wrist has given the very same frame")
    assert rig.client(node, "ops", "viewer").subscribe("arm1/camera/wrist").get(20).image.encoding == "raw"
    eventually(lambda: "may be frozen" in order(rig, node, "status").stdout)


@pytest.mark.slow
def test_a_second_robot_under_one_name_says_so_and_never_moves(rig):
    first = rig.client(node := creeping().serve(rig))
    first.publish_state(pose := dict.fromkeys(JOINTS, 0.0))
    robot = Robot(rig, node, "--start")
    eventually(lambda: first.publish_state(pose) and robot.process.poll() is not None, 60)
    assert (robot.finish()[0], robot.commands) == (1, [["close", False]])
    assert "another sender" in robot.errors.splitlines()[-1]


@pytest.mark.slow
def test_a_simulation_whose_policy_fails_ends_each_episode_and_exits(rig):
    flags = ("robot", "--driver=sim", "--episodes=2", "--json")
    calls = iter(range(10**6))
    node = Script(
        lambda seen: ramp(seen) * (np.nan if next(calls) > 1 else 1), joints=("elbow",), cameras=("top",), horizon=30
    ).serve(rig)
    done = order(rig, node, *flags, keys=rig.bundle("arm1"))
    assert (done.returncode, *map(json.loads(done.stdout).get, ("episodes", "successes", "faults"))) == (0, 2, 0, 2)


def test_on_windows_the_console_says_that_it_reads_no_keys(monkeypatch):
    said = []
    monkeypatch.setattr("nori_bus.robot.operator.console.log.warning", said.append)
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
        with Console().attached(Latch()) as console:
            assert console.keys() == ""
    assert len(said) == 1 and "not read on Windows" in said[0]
