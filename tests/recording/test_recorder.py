"""`nori-bus record`, mostly as a process of its own."""

import json
import signal
import threading
import time
import tracemalloc
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from nori_bus import Image
from nori_bus.recording.reader import Recording, in_capture_order
from nori_bus.recording.summary import summarise
from nori_bus.recording.writer import RecordingWriter, Splitting
from tests.support.bus import eventually, refused, solid
from tests.support.commands import Child, bus_variables
from tests.support.recordings import HEEDFUL, drive, read, recording, run, stream, write


@contextmanager
def recorder_process(rig, node, path, *flags):
    with Child("nori-bus", "record", path, *flags, env=bus_variables(rig, node)) as child:
        child.until(lambda: "recording to" in child.log)
        yield child


def finish(child, bus, path):
    bus.publish("end", 1)
    child.until(lambda: read(path, "arm1/end"))
    child.process.send_signal(signal.SIGTERM)
    return child.finish()


def test_topics_and_calls_are_stored_as_the_model_saw_them(rig, tmp_path):
    node, path = rig.node(HEEDFUL, cameras={"top": "head"}), tmp_path / "run.mcap"
    bus, jpeg = rig.client(node), Image.of(solid((1, 2, 3))).to_jpeg()
    with recorder_process(rig, node, path, "--exclude", "*/secret") as child:
        bus.publish_image("head", jpeg, captured_s=time.monotonic() - 2)
        bus.publish_state({"elbow": 2, "shoulder": 1})
        bus.publish("secret", "no")
        chunk = bus.act("reach")
        with refused("bad_input"):
            bus.act("reach", state=[1, 2, 3])
        assert "0 dropped" in finish(child, bus, path)

    (frame,), (state,) = read(path, "arm1/camera/head"), read(path, "arm1/state")
    assert frame.image.data == jpeg
    assert 1.5 < state.captured_s - frame.captured_s < 10
    assert abs(state.captured_s - time.time()) < 200
    served, failed = (stored.call for stored in read(path, "arm1/calls"))
    assert served.request.images["top"].data == jpeg
    assert (served.request.state.values.tolist(), served.request.seed) == ([1, 2], chunk.seed)
    assert (served.checkpoint, served.chunk.meta.runtime) == ("heedful+0.0", {"device": "cpu", "dtype": "float32"})
    np.testing.assert_array_equal(served.chunk.actions, chunk.actions)
    assert failed.error.code == "bad_input"
    assert not read(path, "arm1/secret")
    assert not summarise(Recording(path)).faults


def test_with_no_images_not_one_frame_is_stored(rig, tmp_path):
    node, path = rig.node(HEEDFUL), tmp_path / "run.mcap"
    bus = rig.client(node)
    with recorder_process(rig, node, path, "--no-images", "--topic", "arm1/*") as child:
        bus.publish_image("top", solid())
        drive(bus, episodes=1)
        with refused("bad_input"):
            bus.act(images=[solid()] * 2, state=[0, 0], past=[([solid()], None)])
        finish(child, bus, path)
    assert b"\xff\xd8\xff" not in path.read_bytes()
    summary = summarise(Recording(path))
    assert (summary.acts, summary.checkable_acts, summary.notes["images"]) == (3, 0, "left out")
    with refused("bad_input", "3 recorded without images"):
        run("replay", path, "--kind", HEEDFUL)


def test_a_killed_recorder_leaves_what_it_had_with_no_more_traffic_to_push_it_out(rig, tmp_path):
    node, path = rig.node(), tmp_path / "run.mcap"
    bus = rig.client(node)
    with recorder_process(rig, node, path) as child:
        for value in range(20):
            bus.publish_state([value])
        child.until(lambda: len(read(path)) == 20)
        child.process.kill()
        child.finish(-signal.SIGKILL)
    assert "torn" in run("recover", path, whole := tmp_path / "whole.mcap").stderr
    assert [stored.state.values[0] for stored in read(whole)] == [*range(20)]


def test_a_full_disk_ends_the_recorder_and_not_the_robot(rig, tmp_path):
    node, path = rig.node(HEEDFUL), tmp_path / "run.mcap"
    bus = rig.client(node)
    with recorder_process(rig, node, path) as child:
        psutil.Process(child.process.pid).rlimit(psutil.RLIMIT_FSIZE, (40_000, 40_000))
        eventually(lambda: drive(bus) and child.process.poll(), 200)
        assert "cannot write" in child.finish(1)
    assert drive(bus)
    assert json.loads(run("replay", path, "--kind", HEEDFUL, "--json").stdout)["identical_acts"] > 0


def test_a_stuck_disk_holds_up_no_act_and_its_drops_are_stored(rig, tmp_path, monkeypatch):
    node, path = rig.node(), tmp_path / "run.mcap"
    bus, is_stuck, may_write = rig.client(node), threading.Event(), threading.Event()
    monkeypatch.setattr("nori_bus.client.subscription._MAX_UNREAD_BYTES", 100_000)
    write_now = RecordingWriter.write
    monkeypatch.setattr(RecordingWriter, "write", lambda *a: (is_stuck.set(), may_write.wait(200), write_now(*a)))
    with recording(rig, node, path) as recorder:
        try:
            for value in range(100):
                bus.publish_state([value] * 6)
                assert bus.act(images=[solid()]).actions[0, 0] > value
                assert is_stuck.wait(200)
        finally:
            may_write.set()
    summary = summarise(Recording(path))
    state = summary.topics["arm1/state"]
    assert state.dropped == recorder.dropped["arm1/state"] == 100 - state.messages > 0
    assert summary.dropped == recorder.dropped.total()
    assert summary.acts + summary.topics["arm1/calls"].dropped == 100


def test_it_goes_on_after_the_node_restarts(rig, tmp_path):
    node, path = rig.node(), tmp_path / "run.mcap"
    bus = rig.client(node)
    with recording(rig, node, path):
        bus.publish("before", 1)
        eventually(lambda: read(path))
        node.close()
        eventually(lambda: rig.node(port=node.port))
        eventually(lambda: bus.publish("after", 1) and read(path, "arm1/after"))
    assert read(path)[0].topic == "arm1/before"


def test_nothing_is_overwritten_and_nothing_is_left_without_a_node(tmp_path):
    (taken := tmp_path / "run.mcap").write_text("mine")
    with refused("bad_setting", "never overwritten"):
        run("record", taken)
    taken.rename(part := tmp_path / "run_0002.mcap")
    with refused("bad_setting", "run_0002.mcap"):
        run("record", taken, "--split-s", 1)
    with refused("bad_request", "not a topic"):
        run("record", taken, "--exclude", "camera")
    assert "finite" in run("record", taken, "--split-mb", "nan", status=2).stderr
    assert ([*tmp_path.iterdir()], part.read_text()) == ([part], "mine")


@pytest.mark.parametrize("splitting", [Splitting(size_bytes=30_000), Splitting(duration_s=1)], ids=["size", "time"])
def test_parts_sort_by_name_stand_alone_and_lose_nothing(splitting, tmp_path):
    write(tmp_path / "run.mcap", stream(35), splitting=splitting)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) >= 4
    assert [(one.topic, one.seq) for part in parts for one in read(part)] == [
        (one.topic, one.seq) for one in stream(35)
    ]
    for number, summary in enumerate(map(summarise, map(Recording, parts)), 1):
        assert (summary.faults, summary.notes["part"]) == ([], str(number))
        assert summary.duration_s < splitting.duration_s
        assert summary.size_bytes < splitting.size_bytes + 6000  # the index comes on top


def test_memory_is_the_same_for_a_file_ten_times_as_long(tmp_path):
    def peak_bytes(ticks):
        tracemalloc.start()
        try:
            path = write(tmp_path / f"{ticks}.mcap", stream(ticks, size=(240, 320)))
            assert sum(1 for _ in in_capture_order(Recording(path).entries())) == 3 * ticks
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(300) < 1.2 * peak_bytes(30)


def test_long_work_shows_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("nori_bus.process.terminal._LOG_EVERY_S", 0)
    result = run("info", write(tmp_path / "a.mcap", stream(20)), "--json")
    assert json.loads(result.stdout)["duration_s"] > 1
    assert len(set(result.stderr.splitlines())) > 3
    assert result.stderr.startswith("reading: ")
