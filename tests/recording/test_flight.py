"""The flight recorder, fed ticks by hand and by `nori-bus robot`."""

import signal
import threading

import numpy as np
import pytest

from nori_bus import Image, Reading
from nori_bus.recording import flight
from nori_bus.recording.flight import FlightRecorder
from nori_bus.recording.reader import Recording
from nori_bus.recording.summary import summarise
from nori_bus.recording.writer import RecordingWriter
from nori_bus.robot.control.tick import Event, Tick
from tests.support.bus import refused, solid
from tests.support.commands import REACH_POLICY, Child, bus_variables
from tests.support.docs import documented_command
from tests.support.recordings import read


def tick(now_s, save=None, image=None):
    reading = Reading(state={"elbow": now_s}, images={"top": solid() if image is None else image})
    return Tick(now_s, now_s, reading, sent={"elbow": now_s + 0.5}, save=save)


def saved(folder, ticks):
    recorder = FlightRecorder(folder, "arm1")
    for one in ticks:
        recorder(one)
    recorder.close()
    return recorder.paths


def elbows(path):
    return [stored.state.values[0] for stored in read(path, "arm1/state")]


def test_it_saves_the_last_minute_and_only_when_asked(tmp_path):
    assert saved(tmp_path, map(tick, range(50))) == [*tmp_path.iterdir()] == []
    fault = tick(100.5, save="the elbow is stuck")
    fault.events.append(Event("fault", "the elbow is stuck"))
    (path,) = saved(tmp_path, [*map(tick, range(0, 100, 2)), fault, tick(101)])
    assert elbows(path) == [*range(42, 100, 2), 100.5]
    assert len(read(path, "arm1/camera/top")) == 30
    assert read(path, "arm1/actions")[-1].data == {"elbow": 101}
    assert read(path, "arm1/events")[0].data["kind"] == "fault"
    assert summarise(Recording(path)).notes["saved for"] == "the elbow is stuck"


def test_saves_in_one_second_get_files_of_their_own(tmp_path):
    paths = saved(tmp_path, [tick(now_s, save="a key") for now_s in range(3)])
    assert [elbows(path) for path in sorted(paths)] == [[0], [0, 1], [0, 1, 2]]


def test_a_save_gives_way_to_the_tick_until_an_exit_waits_for_it(tmp_path, monkeypatch):
    recorder, pauses, has_paused, is_closing = (
        FlightRecorder(tmp_path, "arm1"),
        [],
        threading.Event(),
        threading.Event(),
    )
    monkeypatch.setattr(flight.Yielder, "give_way", lambda _: (pauses.append(1), has_paused.set(), is_closing.wait(60)))
    shutdown = recorder._writer.shutdown
    monkeypatch.setattr(recorder._writer, "shutdown", lambda: (is_closing.set(), shutdown()))
    for now_s in range(10):
        recorder(tick(now_s, "a key" * (now_s == 9)))
    assert has_paused.wait(60)
    recorder.close()
    assert (len(pauses), elbows(recorder.paths[0])) == (1, [*range(10)])


def test_its_memory_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(flight, "MAX_KEPT_BYTES", 200_000)
    image = Image.of(solid(height=100, width=100), "raw")
    (path,) = saved(tmp_path, [tick(now_s, "end" * (now_s == 29), image) for now_s in range(30)])
    assert 4 <= len(elbows(path)) <= 7
    assert elbows(path)[-1] == 29


def test_a_stuck_disk_holds_up_no_tick(tmp_path, monkeypatch):
    may_write, write_now = threading.Event(), RecordingWriter.write
    monkeypatch.setattr(RecordingWriter, "write", lambda *a: (may_write.wait(200), write_now(*a)))
    recorder = FlightRecorder(tmp_path, "arm1")
    for now_s in range(20):
        recorder(tick(now_s, save="a key"))
    assert not recorder.paths
    may_write.set()
    recorder.close()
    assert len(recorder.paths) == 4


def test_a_bad_frame_does_not_cost_the_record_of_it(tmp_path):
    (path,) = saved(tmp_path, [tick(0), tick(1, "a bad frame", np.zeros((4, 4)))])
    assert elbows(path) == [0, 1]
    assert len(read(path, "arm1/actions")) == 2


def test_a_driver_with_a_wrong_clock_is_still_recorded(tmp_path):
    faulty = tick(1, "a bad time")
    faulty.reading.captured_s["top"] = float("nan")
    (path,) = saved(tmp_path, [faulty])
    assert len(read(path, "arm1/camera/top")) == 1


def test_a_folder_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with refused("bad_setting", "flight records", "file"):
        FlightRecorder(tmp_path / "file", "arm1")


def test_a_robot_saves_every_stage_of_its_actions_with_the_node_gone(rig, tmp_path):
    node = rig.node("onnx", model=str(REACH_POLICY))
    (calibration := tmp_path / "c.json").write_text('{"version": 1, "joints": {"elbow": {"offset": 2}}}')
    command = documented_command("recording.md", "--flight-recorder")
    flags = ["--set", "endless=true", "--task", "reach", "--calibration", calibration, "--resume-within-s", 2]
    motions = rig.client(node, "ops", "viewer").subscribe("arm1/motion")
    with Child(*command, *flags, cwd=tmp_path, env=bus_variables(rig, node)) as robot:
        robot.until(lambda: motions.get().data["motion"] == "playing")
        node.close()
        robot.until(lambda: "saved the flight record" in robot.log)
        robot.process.send_signal(signal.SIGTERM)
        robot.process.wait(200)

    fault, interruption = sorted((tmp_path / "flights").iterdir())
    assert "no usable chunk" in summarise(Recording(fault)).notes["saved for"]
    assert "SIGTERM" in summarise(Recording(interruption)).notes["saved for"]
    assert {"outage", "fault"} <= {stored.data["kind"] for stored in read(fault, "arm1/events")}
    model, calibrated = (read(fault, f"arm1/actions/{stage}")[-1].data for stage in ("model", "calibrated"))
    assert calibrated["elbow"] == pytest.approx(model["elbow"] - 2)
    chunk = read(fault, "arm1/chunks")[0].data
    assert (chunk["task"], chunk["model"].shape, chunk["guarded"].shape) == ("reach", (48, 2), (48, 2))
    assert all(read(fault, f"arm1/{name}") for name in ("camera/top", "state", "actions", "motion"))
