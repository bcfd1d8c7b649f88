"""`robot --record`, fed ticks by hand and by `nori-bus robot`."""

import resource
import signal
import threading
from pathlib import Path

import pytest

from nori_bus import Image
from nori_bus.recording import run_recorder
from nori_bus.recording.reader import Recording
from nori_bus.recording.run_recorder import RunRecorder
from nori_bus.recording.runs import read_runs
from nori_bus.recording.summary import summarise
from nori_bus.recording.writer import RecordingWriter
from tests.recording.test_flight import elbows, tick
from tests.support.bus import solid
from tests.support.commands import REACH_POLICY, Child, bus_variables, nori_bus
from tests.support.recordings import read

PATIENT = ("--max-age-s=30", "--resume-within-s=120")


def sim(rig, node, path, *flags):
    flags = ["--driver=sim", "--task=reach", f"--record={path}", *PATIENT, *flags]
    return Child("nori-bus", "robot", *flags, env=bus_variables(rig, node))


def test_one_file_tells_the_whole_run(rig, tmp_path):
    node = rig.node("onnx", model=str(REACH_POLICY))
    with sim(rig, node, path := tmp_path / "run.mcap", "--episodes=2") as robot:
        robot.finish()
    (run,) = read_runs(recording := Recording(path))
    assert (run.rate_hz, run.robot_type, recording.faults) == (30, "nori_sim", [])
    assert [(episode.number, episode.task, episode.faults) for episode in run.episodes] == [
        (n, "reach", 0) for n in (1, 2)
    ]
    checkpoint = rig.client(node, "ops", "viewer").description.meta.checkpoint
    assert {episode.checkpoint for episode in run.episodes} == {act.checkpoint for act in run.acts} == {checkpoint}
    assert all(act.latency_ms > 0 for act in run.acts) and all(e.success is not None for e in run.episodes)
    assert {(s.doing.motion, s.doing.by) for s in run.stretches} == {("playing", "policy"), ("holding", "none")}
    names = ("camera/top", "state", "actions", "actions/model", "motion", "chunks", "episodes")
    assert {stored.sender for name in names for stored in read(path, f"arm1/{name}")} == {run.episodes[0].run}


def test_it_records_through_an_outage_and_a_kill_leaves_a_file_that_reads(rig, tmp_path):
    node, path = rig.node("onnx", model=str(REACH_POLICY)), tmp_path / "run.mcap"
    motions = rig.client(node, "ops", "viewer").subscribe("arm1/motion")

    def frames_in_outage():
        outages = [event for event in read(path, "arm1/events") if event.data["kind"] == "outage"]
        return outages and sum(frame.captured_s > outages[0].captured_s for frame in read(path, "arm1/camera/top"))

    with sim(rig, node, path, "--set=endless=true") as robot:
        robot.until(lambda: motions.get().data["motion"] == "playing")
        node.close()
        robot.until(lambda: (frames_in_outage() or 0) > 10)
        robot.stop(signal.SIGKILL)
    assert frames_in_outage() > 10 and read_runs(Recording(path))[0].episodes[0].task == "reach"


@pytest.mark.slow
def test_a_full_disk_ends_the_recording_and_not_the_run(rig, tmp_path):
    with sim(rig, rig.node("onnx", model=str(REACH_POLICY)), tmp_path / "run.mcap", "--episodes=1") as robot:
        resource.prlimit(robot.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        log = robot.finish(1)
    assert log.index("no longer recorded: cannot write") < log.index("episode 1: ")


@pytest.mark.slow
def test_a_taken_name_is_refused_and_a_run_that_never_starts_leaves_no_file(rig, tmp_path):
    node = rig.node("onnx", model=str(REACH_POLICY))
    (taken := tmp_path / "taken.mcap").write_text("mine")
    flags = ["robot", "--driver=sim", f"--node={node.address}", f"--keys={rig.bundle('arm1')}", "--record"]
    assert "is never overwritten" in nori_bus(*flags, taken).stderr and taken.read_text() == "mine"
    assert nori_bus(*flags, tmp_path / "run.mcap", "--joint=elbow=knee").returncode == 1
    assert not (tmp_path / "run.mcap").exists()


def test_a_stuck_disk_holds_up_no_tick_and_costs_frames_first(tmp_path, monkeypatch):
    may_write, write_now = threading.Event(), RecordingWriter.write
    monkeypatch.setattr(RecordingWriter, "write", lambda *a: (may_write.wait(200), write_now(*a)))
    monkeypatch.setattr(run_recorder, "MAX_WAITING_BYTES", 400_000)
    recorder = RunRecorder(path := tmp_path / "run.mcap", "arm1", "id")
    for now_s in range(30):
        recorder(tick(now_s, image=Image.of(solid(height=100, width=100), "raw")))
    may_write.set()
    recorder.close()
    frames = len(read(path, "arm1/camera/top"))
    assert elbows(path) == [*range(30)] and 4 <= frames <= 8
    assert summarise(Recording(path)).topics["arm1/camera/top"].dropped == 30 - frames


def test_the_frozen_sample_of_a_run_reads_whole():
    (run,) = read_runs(Recording(Path(__file__).with_name("samples") / "version-1-run.mcap"))
    assert [(e.policy, e.block, e.success, e.score, e.note, e.takeovers) for e in run.episodes] == [
        ("new", 1, True, None, "", 1),
        ("old", 1, False, 0.6, "slipped", 0),
    ]
    assert (run.rate_hz, run.robot_type) == (5, "toy") and "human" in {stretch.doing.by for stretch in run.stretches}
