import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time

import pytest

from tests.support.bus import eventually, free_port, refused, solid
from tests.support.commands import REACH_POLICY
from tests.tools.bench import run


def test_status_tells_live_stale_stopped_and_silent_robots_apart(bench):
    bench.serve().robot("live").act()
    frozen = bench.robot("frozen", cameras=())
    frozen.publish_image("top", solid(), captured_s=time.monotonic() - 60)
    with refused("stale_input"):
        frozen.act()
    bench.robot("held").obey()
    bench.admin.set_task("fold \x1b[2J it", "held")
    bench.admin.stop("held")
    bench.rig.client(bench.node, "gone").publish_state([0, 0], captured_s=time.monotonic() - 60)
    eventually(lambda: bench.messages_on("gone/state"))

    (status,) = bench.json("status")
    robots = {robot["robot"]: robot for robot in status["robots"]}
    states = {"frozen": "stale", "gone": "silent", "held": "stopped", "live": "live"}
    assert {name: robot["state"] for name, robot in robots.items()} == states
    assert (status["status"], status["meta"]["cameras"]) == ("ready", ["top"])
    assert robots["live"]["latency_p50_ms"] > 0

    shown = bench.run("top", "--once")
    for words in ("STOPPED by operator", r"fold \x1b[2J it", "frozen: 1 stale_input; the last: frozen/camera/top is"):
        assert words in shown
    assert [line.split()[0] for line in shown.splitlines() if "s STALE" in line] == ["frozen/camera/top", "gone/state"]
    assert "frozen" not in bench.run("status", "live")
    assert "frozen" not in bench.run("status", keys=bench.rig.bundle("live"))


def test_status_says_what_the_model_runs_on(bench, rig):
    bench.node = rig.node("onnx", model=str(REACH_POLICY))
    device = rig.client(bench.node).describe().meta.runtime["device"]
    (line,) = [line for line in bench.run("status").splitlines() if line.startswith("runtime ")]
    assert f"device {device}" in line


def test_status_fails_unless_the_node_is_ready(bench, rig):
    bench.node = rig.node("onnx", model="absent.onnx")
    eventually(lambda: bench.json("status", status=1)[0]["status"] == "error")
    assert "absent.onnx" in bench.run("status", status=1)
    with refused("unreachable"):
        run("status", "--node", f"127.0.0.1:{free_port()}", "--keys", rig.keys.path, "--timeout-s", 0.2)


@pytest.mark.parametrize("way_out", ["q", "signal"])
def test_top_outlasts_the_node_and_leaves_the_terminal_as_it_was(bench, way_out):
    bench.serve().robot()
    ours, theirs = pty.openpty()
    bench.rig.callback(os.close, ours)
    bench.rig.callback(os.close, theirs)
    modes, shown = termios.tcgetattr(theirs), bytearray()

    def until_shown(words):
        shown.clear()
        while words not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown.extend(os.read(ours, 65536))

    command = [sys.executable, "-m", "nori_bus", "top", "--interval-s=0.05", *bench.flags()]
    top = subprocess.Popen(command, stdin=theirs, stdout=theirs, env={**os.environ, "LINES": "8", "COLUMNS": "100"})
    bench.rig.callback(top.kill)
    until_shown(b"lines 1 to 7 of 13")
    if way_out == "q":
        os.write(ours, b"j" * 9)
        until_shown(b"arm1/state")
        bench.node.close()
        until_shown(b"NO ANSWER")
        bench.script.serve(bench.rig, port=bench.node.port)
        until_shown(b"is ready")
        os.write(ours, b"q")
    else:
        top.send_signal(signal.SIGTERM)
    until_shown(b"\x1b[?1049l")
    assert top.wait(60) == 0
    assert termios.tcgetattr(theirs) == modes
