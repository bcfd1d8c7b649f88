"""Takeover as users run it: a real terminal, signals, and a node that dies."""

import os
import signal

import pytest
from click.testing import CliRunner

from nori_bus.cli.main import cli
from nori_bus.recording.reader import Recording
from nori_bus.recording.runs import read_runs
from tests.robot.test_command import Robot, creeping
from tests.support.bus import eventually
from tests.support.commands import REACH_POLICY, Child, bus_variables
from tests.support.docs import documented_block

LONGER_THAN_HAMMERING = 40  # ticks


def test_a_pedal_and_the_arrows_drive_with_the_node_dead_and_the_last_episode_gets_its_marks(rig, tmp_path):
    node, path = creeping().serve(rig), tmp_path / "run.mcap"
    flags = ["--start", "--episodes=1", "--teleop=jog", "--takeover-key=b", f"--record={path}"]
    robot = Robot(rig, node, *flags, terminal=True)
    robot.does("apply")
    node.close()
    os.write(robot.keyboard, b"b")
    robot.says("paused: b takes over")
    paused = robot.does("hold", LONGER_THAN_HAMMERING)[-1]
    os.write(robot.keyboard, b"B")
    robot.says("b hands back")
    os.write(robot.keyboard, b"\x1b[C")
    robot.says("up and down move shoulder_lift")
    eventually(lambda: os.write(robot.keyboard, b"\x1b[B") and robot.commands[-1][1]["shoulder_lift"] < -10, 60)
    assert robot.commands[-1][1] | {"shoulder_lift": 0} == paused | {"shoulder_lift": 0}
    for keys, words in (("n", "Enter finishes"), ("4", "score 0.4"), ("c", "type a note"), ("café\n", "note: café")):
        os.write(robot.keyboard, keys.encode())
        robot.says(words)
    os.write(robot.keyboard, b"\n")
    assert robot.finish()[0] == 0
    (episode,) = read_runs(Recording(path))[0].episodes
    assert (episode.success, episode.score, episode.note, episode.takeovers) == (False, 0.4, "café", 1)


@pytest.mark.slow
def test_the_documented_teleoperator_takes_over_on_a_signal(rig, tmp_path):
    (tmp_path / "ours.py").write_text(documented_block("correct-and-retrain.md", "class Straighten"))
    node = rig.node("onnx", model=str(REACH_POLICY))
    actions = rig.client(node, "ops", "viewer").subscribe("arm1/actions")
    flags = ["--driver=sim", "--set=endless=true", "--teleop=ours:Straighten", "--max-age-s=30"]
    with Child("nori-bus", "robot", *flags, cwd=tmp_path, env=bus_variables(rig, node)) as robot:
        for words in ("paused", "takes over;"):
            assert all(actions.get(timeout_s=60).data["elbow"] > 0 for _ in range(LONGER_THAN_HAMMERING))
            robot.process.send_signal(signal.SIGUSR2)
            robot.wait_for(words)
        robot.until(lambda: any(actions.get(timeout_s=60).data["elbow"] == 0 for _ in range(10)))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--teleop=jgo", "there is no teleoperator jgo"),
        ("--teleop=jog --teleop-set=speed=2", "at most 1"),
        ("--teleop=jog --teleop-set=sped=1", "the teleoperator: there is no setting sped"),
        ("--teleop=jog --teleop.port /dev/x", "does not take --teleop.port, /dev/x"),
        ("--teleop=nori_bus:Driver", "not a subclass of nori_bus.Teleoperator"),
        ("--teleop-set=speed=1", "needs a --teleop"),
        ("--teleop=jog --takeover-key=q", "other uses"),
    ],
)
def test_flags_that_make_no_sense_are_refused_by_name(flags, words):
    result = CliRunner().invoke(cli, ["robot", "--driver=sim", *flags.split()])
    assert result.exit_code in (1, 2) and words in f"{result.output}{result.exception}"
