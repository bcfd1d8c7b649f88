"""`nori-bus demo` as users run it: real processes, keys and sockets, on the wall clock."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import PIL.Image
import psutil
import pytest

from tests.support.commands import as_background_jobs

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def start(tmp_path):
    """Starts demos whose temporary files go to a folder that must be empty afterwards."""
    scratch, started = tmp_path / "scratch", []
    scratch.mkdir()

    def start(*arguments):
        command = [sys.executable, "-m", "nori_bus", "demo", *map(str, arguments)]
        env = {**os.environ, "TMPDIR": str(scratch)}
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env))
        return started[-1]

    yield start
    for demo in started:
        demo.kill()
        demo.communicate()
    assert not list(scratch.glob("nori-bus-demo-*"))


def report(demo):
    out, err = demo.communicate()
    assert demo.returncode == 0, err
    return json.loads(out)


def node_of_running(demo):
    assert any("episode 1/" in line for line in demo.stderr)
    (node,) = psutil.Process(demo.pid).children(recursive=True)
    return node


def test_the_arm_reaches_its_targets_unless_the_camera_lies(start, tmp_path):
    control = start("--json", "--episodes=1", "--wrong-target")
    delayed = start("--json", "--episodes=2", "--target=drifting", "--delay-ms=300", "--jitter-ms=50")
    plain = report(start("--json", "--episodes=3", "--out", tmp_path / "new" / "folder"))
    assert (plain["episodes"], plain["successes"]) == (3, 3)
    assert 0 < plain["compute_ms"]["median"] <= plain["round_trip_ms"]["median"]
    with PIL.Image.open(plain["gif"]) as gif:
        assert gif.n_frames > 20

    control, delayed = report(control), report(delayed)
    assert (control["successes"], control["time_to_target_s"]) == (0, None)
    assert control["chunks"] > 0
    assert delayed["successes"] >= 1
    assert delayed["latency_ms"]["median"] > 300 and delayed["starved_ticks"] < delayed["ticks"]


def test_the_summary_is_for_people_and_no_process_loads_torch(start):
    demo = start("--episodes=2")
    for process in (node_of_running(demo), psutil.Process(demo.pid)):
        if hasattr(process, "memory_maps"):
            assert not [region for region in process.memory_maps() if "libtorch" in region.path]
    out, _ = demo.communicate()
    assert "2 of 2" in out and "Round trip" in out


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_node_and_no_keys(start, number):
    with as_background_jobs():
        demo = start("--json", "--episodes=100")
    node = node_of_running(demo)
    demo.send_signal(number)
    out, err = demo.communicate()
    assert (demo.returncode, out, node.is_running()) == (1, "", False)
    assert "Traceback" not in err


@pytest.mark.slow
def test_a_node_that_dies_ends_the_demo(start):
    demo = start("--json", "--episodes=100")
    node_of_running(demo).kill()
    out, err = demo.communicate()
    assert (demo.returncode, out) == (1, "") and "[unreachable]" in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--model=absent.onnx"], "no file or folder absent.onnx"),
        (["--kind=onyx"], "did you mean onnx"),
        (["--set=joints=hip,knee"], "the robot lacks hip, knee"),
        (["--set=units=radians"], "it works in radians"),
        (["--delay-ms=nan"], "not a finite number"),
        ([f"--out={__file__}/film"], "cannot write"),
    ],
)
def test_a_mistake_is_named(start, arguments, named):
    demo = start("--json", *arguments)
    out, err = demo.communicate()
    assert demo.returncode and not out
    assert named in err.splitlines()[-1] and "Traceback" not in err


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("script", "flag", "name", "kind"),
    [("train_demo_policy.py", ["--out"], "new.onnx", "onnx"), ("train_demo_act.py", [], "act", "lerobot")],
)
def test_a_freshly_trained_policy_solves_the_task(start, tmp_path, script, flag, name, kind):
    subprocess.run([sys.executable, SCRIPTS / script, *flag, tmp_path / name], check=True)
    flags = ("--json", "--episodes=50", "--kind", kind, "--model", tmp_path / name)
    assert report(start(*flags))["successes"] >= 45
    assert report(start(*flags, "--wrong-target"))["successes"] <= 7
