"""`--realtime`, as the kernel reports it."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.robot.test_command import Robot, creeping

pytestmark = pytest.mark.skipif(not shutil.which("chrt"), reason="needs Linux")


def realtime_threads(process):
    policies = {thread.id: os.sched_getscheduler(thread.id) for thread in psutil.Process(process.pid).threads()}
    return [thread for thread, policy in policies.items() if policy & os.SCHED_FIFO]


@pytest.mark.parametrize("flags", [(), ("--realtime",)])
def test_only_the_control_loop_gets_the_priority_and_only_when_asked(rig, flags):
    if subprocess.run(["chrt", "--fifo", "10", "true"]).returncode:
        pytest.skip("real-time priority is not permitted here")
    robot = Robot(rig, creeping().serve(rig), "--start", *flags)
    robot.does("apply")
    assert realtime_threads(robot.process) == [robot.process.pid] * len(flags)
    robot.process.terminate()
    assert robot.finish()[0] == 0


def test_without_permission_it_is_refused_before_the_driver_is_touched(tmp_path):
    unprivileged = ["prlimit", "--rtprio=0", *(["setpriv", "--bounding-set=-sys_nice"] if os.getuid() == 0 else [])]
    driver = ["--driver=tests.robot.drivers:Logged", f"--set=log={tmp_path / 'log'}", "--profile=so101"]
    command = [*unprivileged, sys.executable, "-m", "nori_bus", "robot", *driver, "--realtime"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "--realtime is not permitted" in done.stderr
    assert "limits.conf" in done.stderr
    assert not (tmp_path / "log").exists()
