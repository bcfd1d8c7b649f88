"""`--realtime`, as the kernel reports it. Each test sets the robot's starting priority, which it would else inherit."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.robot.test_command import Robot, creeping

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("chrt"), reason="needs Linux")

ORDINARY = ["chrt", "--other", "0"]
ALREADY_REALTIME = ["chrt", "--fifo", "20"]


def unprivileged():
    return ["prlimit", "--rtprio=0", *(["setpriv", "--bounding-set=-sys_nice"] if os.getuid() == 0 else [])]


def skip_unless_permitted(command):
    if subprocess.run([*command, "true"]).returncode:
        pytest.skip(f"`{' '.join(command)}` is not permitted here")


def realtime_priorities(process):
    """By thread id. Any other thread has a priority of 0."""
    threads = [thread.id for thread in psutil.Process(process.pid).threads()]
    return {thread: priority for thread in threads if (priority := os.sched_getparam(thread).sched_priority)}


@pytest.mark.parametrize("is_asked", [False, True])
def test_only_the_control_loop_gets_the_priority_and_only_when_asked(rig, is_asked):
    skip_unless_permitted(ALREADY_REALTIME)
    robot = Robot(rig, creeping().serve(rig), "--start", *["--realtime"] * is_asked, under=ORDINARY)
    robot.does("apply")
    assert realtime_priorities(robot.process) == ({robot.process.pid: 10} if is_asked else {})
    robot.process.terminate()
    assert robot.finish()[0] == 0


def test_a_robot_that_is_realtime_already_keeps_its_priority_and_needs_no_permission(rig):
    skip_unless_permitted(ALREADY_REALTIME)
    robot = Robot(rig, creeping().serve(rig), "--start", "--realtime", under=[*ALREADY_REALTIME, *unprivileged()])
    robot.does("apply")
    assert realtime_priorities(robot.process)[robot.process.pid] == 20
    robot.process.terminate()
    assert robot.finish()[0] == 0


def test_without_permission_it_is_refused_before_the_driver_is_touched(tmp_path):
    skip_unless_permitted(ORDINARY)
    driver = ["--driver=tests.robot.drivers:Logged", f"--set=log={tmp_path / 'log'}", "--profile=so101"]
    command = [*ORDINARY, *unprivileged(), sys.executable, "-m", "nori_bus", "robot", *driver, "--realtime"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "--realtime is not permitted" in done.stderr
    assert "limits.conf" in done.stderr
    assert not (tmp_path / "log").exists()
