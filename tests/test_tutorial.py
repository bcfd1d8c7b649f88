"""docs/tutorial.md from its second step on, as a newcomer follows it, with the node on a free port."""

import itertools
import os
import pty
import re
import shlex
import time

import pytest

from tests.support.commands import ROOT, Child
from tests.support.docs import documented_block, documented_command
from tests.support.launch import free_node_port

PAGE = "tutorial.md"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_newcomer_gets_from_the_demo_to_a_report(tmp_path, monkeypatch):
    monkeypatch.delenv("NORI_BUS_KEYS", raising=False)
    (tmp_path / "nori_bus").symlink_to(ROOT / "nori_bus")
    address = f"tcp://127.0.0.1:{free_node_port()}"
    place = {"cwd": tmp_path, "env": {"XDG_CONFIG_HOME": tmp_path / "config", "NORI_BUS_NODE": address}}

    def run(command, status=0):
        with Child(*command, **place) as child:
            return child.finish(status)

    def run_block(marker):
        return "".join(run(shlex.split(line)) for line in documented_block(PAGE, marker).splitlines())

    assert re.search(r"Successes: +(10|[6-9]) of 10", run_block("nori-bus demo"))
    assert (tmp_path / "out/demo.gif").exists()

    run(documented_command(PAGE, "keys init"))
    keyboard, terminal = pty.openpty()
    with Child(*documented_command(PAGE, "nori-bus node"), "--bind", address, **place) as node:
        node.wait_for("onnx is ready")
        prompt, *shown = documented_block(PAGE, "first target").splitlines()
        printed = run(prompt.split()[1:]).splitlines()
        assert (printed[-4], printed[-1]) == (shown[0], shown[-1])
        (tmp_path / "slow.json").write_text(documented_block(PAGE, '"max_speed"'))
        assert re.search(r"rejected: \w+ in row \d+ has speed", run(documented_command(PAGE, "--profile"), status=1))

        with Child(*documented_command(PAGE, "--record"), stdin=terminal, **place) as robot:
            robot.wait_for(r"episode \d+: success after")
            os.write(keyboard, b"\x1b")
            robot.wait_for("a key was pressed")
            for presses in itertools.count(1):
                time.sleep(1.5)  # the page says to wait a second, which a loaded robot may not have seen pass
                os.write(keyboard, b"\n")
                if robot.wait_for("resumed|still stopped", presses)[-1] == "resumed":
                    break
            told = run_block("topic list")
            for words in ("arm1/camera/top", "arm1/actions", "state: {shoulder:", "arm1 acknowledged the stop"):
                assert words in told
            os.write(keyboard, b"q")
            robot.finish()
        assert node.stop() == 0
    os.close(keyboard)
    os.close(terminal)

    assert re.search(r"\d+% to \d+%", run_block("nori-bus results"))
    assert "a key was pressed" in run(["nori-bus", "info", "run.mcap", "--events"])
    assert (tmp_path / "report.html").exists()
