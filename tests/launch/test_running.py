"""The real launcher, with outside commands: signals, process trees and logs."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.bus import eventually, free_port
from tests.support.commands import nori_bus
from tests.support.launch import Launcher, is_gone, launch_file

# Takes argv[2] seconds over its clean-up, and prints far more than a pipe holds while it does.
TIDY = """
import sys, time
def note(event):
    with open("events", "a") as events:
        print(sys.argv[1], event, file=events)
try:
    print("up")
    time.sleep(600)
except KeyboardInterrupt:
    note("told")
    print("parking\\n" * 20000)
    time.sleep(float(sys.argv[2]))
    note("done")
"""
# Heeds no polite signal, and leaves a daemon in a session of its own.
STUBBORN = """
import os, signal, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    print("up")
time.sleep(600)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tidy.py").write_text(TIDY)
    (tmp_path / "stubborn.py").write_text(STUBBORN)
    return tmp_path


def all_gone(processes):
    return eventually(lambda: all(map(is_gone, processes)), 60)


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGKILL, pytest.param(signal.SIGTSTP, marks=pytest.mark.slow)]
)
def test_the_robot_has_parked_before_the_rest_is_told_however_the_launcher_ends(folder, number):
    path = launch_file(
        folder,
        """
        arm: {command: python tidy.py arm 0.2, robot: true, ready: {log: up}}
        node: {command: [sh, -c, python tidy.py node 0; true], after: arm, ready: {log: up}}
        """,
    )
    with Launcher(path) as launcher:
        launcher.wait_for("everything has started")
        descendants = launcher.descendants()
        assert launcher.stop(number) == (-9 if number == signal.SIGKILL else 0)
        assert all_gone(descendants)
    assert (folder / "events").read_text().splitlines() == ["arm told", "arm done", "node told", "node done"]


def test_a_stubborn_child_and_its_daemon_do_not_outlive_kill_9(folder):
    with Launcher(launch_file(folder, "p: {command: python stubborn.py, stop-within-s: 0.1}")) as launcher:
        launcher.wait_for(r"^p +\| up")
        descendants = launcher.descendants()
        assert len(descendants) >= 3
        launcher.stop(signal.SIGKILL)
        assert all_gone(descendants)


def test_a_second_ctrl_c_kills(folder):
    with Launcher(launch_file(folder, "p: {command: python stubborn.py, stop-within-s: 600}")) as launcher:
        launcher.wait_for(r"^p +\| up")
        descendants = launcher.descendants()
        launcher.process.send_signal(signal.SIGINT)
        launcher.wait_for("stopping: SIGINT")
        time.sleep(0.6)
        assert launcher.stop() == 0 and all(map(is_gone, descendants))
        assert "p has stopped by force" in launcher.log


def test_a_crash_leaves_nothing_behind_for_the_restart_and_nor_does_the_reapers_death(folder):
    path = launch_file(
        folder, "p: {command: [sh, -c, 'sleep 600 & echo up; wait'], backoff-s: 0.01, stop-within-s: 0.1}"
    )
    with Launcher(path) as launcher:
        for start, victim in enumerate([lambda child: child, lambda child: child.parent()], 1):
            launcher.wait_for(r"^p +\| up", start)
            launcher.wait_for("p is ready", start)
            descendants = launcher.descendants()
            victim(launcher.child("p", start)).kill()
            launcher.wait_for(f"p was ended by SIGKILL; restart {start} of 5")
            assert all_gone(descendants)


def test_a_paused_child_still_gets_its_clean_up(folder):
    with Launcher(launch_file(folder, "p: {command: python tidy.py p 0, ready: {log: up}}")) as launcher:
        launcher.wait_for("everything has started")
        launcher.child("p").suspend()
        assert launcher.stop() == 0
    assert "p done" in (folder / "events").read_text()


def test_used_up_restarts_end_the_launch_with_a_failure(folder):
    path = launch_file(
        folder, "p: {command: [sh, -c, exit 3], max-restarts: 2, backoff-s: 0.01}\nq: {command: sleep 600}"
    )
    done = nori_bus("launch", path)
    assert done.returncode == 1 and done.stdout.count("p started") == 3
    assert done.stdout.endswith("failed: p exited with status 3, and its 2 restarts are used up\n")


def test_a_program_that_cannot_be_run_says_why(folder):
    (folder / "driver").write_text("#!/no/such/interpreter\n")
    (folder / "driver").chmod(0o755)
    done = nori_bus("launch", launch_file(folder, "p: {command: ./driver}"))
    assert done.returncode == 1 and "| cannot be started: [Errno 2]" in done.stdout


def test_a_port_and_an_exit_are_waited_for(folder):
    port = free_port()
    path = launch_file(
        folder,
        f"""
        prepare: {{command: [sh, -c, sleep 0.2; echo hello > page], ready: {{exit: true}}}}
        server: {{command: python -m http.server {port} --bind 127.0.0.1, after: prepare, ready: {{port: {port}}}}}
        client:
          command: python -c "import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/page'); print(c.getresponse().read())"
          after: server
          restart: never
          ends-launch: true
        """,  # noqa: E501
    )
    done = nori_bus("launch", path)
    assert done.returncode == 0 and "client  | b'hello\\n'" in done.stdout


def test_lines_are_prefixed_whole_and_harmless(folder):
    (folder / "talk.py").write_text(
        r"""
import os, sys
sys.stdout.buffer.write(b"\x1b[31mred\x1b[0m \x1b]0;title\x07 \xff\r\n" + b"x" * 20000 + b"\n")
sys.stdout.write("".join(f"line {n}\n" for n in range(20000)))
sys.stderr.write("last, with no newline")
"""
    )
    done = nori_bus("launch", launch_file(folder, "talker: {command: python talk.py, env: {TOKEN: hunter2}}"))
    lines = [line.removeprefix("talker | ") for line in done.stdout.splitlines() if not line.startswith("launch | ")]
    assert lines[0] == "red \\x1b]0;title\\x07 \ufffd" and "".join(lines[1:3]) == "x" * 20000
    assert lines[3:] == [*(f"line {n}" for n in range(20000)), "last, with no newline"]
    assert "hunter2" not in done.stdout


def test_json_logs_name_their_process(folder):
    path = launch_file(
        folder,
        "plain: {command: echo hello}\nours: {run: keys list, flags: {folder: none}, after: plain, restart: never}",
    )
    records = [json.loads(line) for line in nori_bus("--log-format=json", "launch", path).stdout.splitlines()]
    assert {"process": "plain", "message": "hello"} in records
    assert {record["process"] for record in records if record.get("level") == "error"} == {"ours", "launch"}


def test_output_that_nobody_reads_holds_up_no_child_and_the_loss_is_counted(folder):
    path = launch_file(folder, "p: {command: [sh, -c, seq 50000; touch done; sleep 600]}")
    with subprocess.Popen([sys.executable, "-m", "nori_bus", "launch", path], stdout=subprocess.PIPE) as launcher:
        try:
            eventually((folder / "done").exists, 60)
            assert any(b"lines were dropped" in line for line in launcher.stdout)
            launcher.stdout.close()
        finally:
            launcher.terminate()
    assert launcher.returncode == 0


def test_the_one_robot_gets_the_terminal(folder):
    path = launch_file(
        folder,
        """
        other: {command: [sh, -c, 'read line; echo "got [$$line]"'], ready: {exit: true}}
        arm: {command: [sh, -c, 'read line; echo "got [$$line]"'], robot: true, after: other}
        """,
    )
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal) as stdin, Launcher(path, stdin=stdin) as launcher:
        keys.write(b"go\n")
        assert launcher.wait_for(r"^(\w+) +\| got (.*)", 2) == [("other", "[]"), ("arm", "[go]")]
