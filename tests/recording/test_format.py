"""What is written is read back, by us and by other people's tools."""

import io
import json

import numpy as np
import PIL.Image
import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from msgspec.structs import replace

from nori_bus import Image
from nori_bus.recording.format import Decoder, encode
from nori_bus.recording.schemas import JointStates
from nori_bus.wire.messages import State
from tests.support.bus import JOINTS, solid
from tests.support.recordings import SAMPLE, message, read, run, write

scalars = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text() | st.binary()
)
plain_data = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


def through_the_format(sent):
    (packet,) = encode(sent)
    return Decoder().decode(packet).message


@pytest.fixture
def rewritten(tmp_path):
    """The sample, as today's writer writes it."""
    return write(tmp_path / "again.mcap", read(SAMPLE))


@given(plain_data, st.floats(0, 1e6), st.integers(0, 2**32 - 1))
def test_data_comes_back_with_its_time_to_a_microsecond(data, time_s, seq):
    sent = message("arm1/notes", time_s, seq, data=data)
    back = through_the_format(sent)
    assert (back.topic, back.sender, back.seq, repr(back.data)) == (sent.topic, sent.sender, seq, repr(data))
    assert back.captured_s == pytest.approx(sent.captured_s, abs=1e-6, rel=0)


@given(st.dictionaries(st.text(min_size=1), st.floats(width=32), min_size=1), st.booleans())
def test_state_comes_back_exactly(joints, is_named):
    state = State(values=np.array([*joints.values()], np.float32), names=tuple(joints) if is_named else None)
    back = through_the_format(message("arm1/state", state=state)).state
    assert back.names == state.names
    np.testing.assert_array_equal(back.values, state.values)


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_an_image_is_stored_as_it_came(encoding):
    image = Image.of(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8), encoding)
    back = through_the_format(message("arm1/camera/top", image=image)).image
    assert (back.encoding, back.height, back.width, back.data) == (encoding, 5, 7, image.data)


@pytest.mark.parametrize(
    ("first", "schema"),
    [({"a": 1.0}, "foxglove.JointStates"), ({"a": 1}, "foxglove.JointStates"), (None, "nori_bus.Data")],
)
def test_a_topic_keeps_one_schema_and_its_exact_data(tmp_path, first, schema):
    sent = [first, {"a": 2}, {"a": 2.5}, {"a": 3, "b": None}, "text", {}, {"a": 2**60 + 1}]
    path = write(tmp_path / "a.mcap", (message("arm1/actions", at, at, data=data) for at, data in enumerate(sent)))
    assert repr([back.data for back in read(path)]) == repr(sent)
    with path.open("rb") as file:
        stored = list(make_reader(file).iter_messages())
    assert {found.name for found, _, _ in stored} == {schema}
    if first:
        positions = [[joint.position for joint in JointStates.FromString(one.data).joints] for *_, one in stored]
        assert positions[:5] == [[1], [2], [2.5], [3], []]


def test_units_are_recorded_from_the_robots_word_or_the_policys(tmp_path):
    calls = read(SAMPLE, "arm1/calls")[:3]
    for stored in calls:
        stored.call.chunk.meta = replace(stored.call.chunk.meta, units="radians")
    arm2 = [message("arm2/actions", data={"a": 90.0}), message("arm2/motion", data={"units": "degrees"})]
    path = write(tmp_path / "a.mcap", [*read(SAMPLE, "arm1/state"), *calls, *arm2])
    run("cut", path, cut := tmp_path / "cut.mcap", "--topic", "*")
    for file in (path, cut):
        topics = json.loads(run("info", file, "--json").stdout)["topics"]
        assert [topics[name]["units"] for name in ("arm1/state", "arm2/actions")] == ["radians", "degrees"]
    assert "degrees" in run("info", path).stdout


def test_the_sample_with_units_and_whole_numbers_is_still_read():
    from rerun.chunk import McapReader

    path = SAMPLE.with_name("version-1-units.mcap")
    assert repr([stored.data for stored in read(path, "arm1/actions")]) == "[{'a': 1.0}, {'a': 1}, {'a': None}]"
    assert json.loads(run("info", path, "--json").stdout)["topics"]["arm1/actions"]["units"] == "degrees"
    batches = [chunk.to_record_batch() for chunk in McapReader(path).stream()]
    assert sum(batch.num_rows for batch in batches if "foxglove.JointStates:message" in batch.schema.names) == 3


def test_the_version_1_sample_is_still_read():
    *acts, inline, failed = (stored.call for stored in read(SAMPLE, "arm1/calls"))
    last = acts[2].request
    assert (last.instruction, last.seed, last.continuation.delay) == ("pick up the cup", 2, 1)
    assert last.state.values.tolist() == [2, 3, 4, 5, 6, 7]
    assert last.images["wrist"].data == read(SAMPLE, "arm1/camera/wrist")[2].image.data
    np.testing.assert_array_equal(last.images["third_person"].to_rgb(), solid((0, 0, 2), 2, 3))
    np.testing.assert_array_equal(inline.request.images[0].to_rgb(), solid((9, 9, 9), 2, 2))
    assert inline.reset_s != acts[2].reset_s
    assert failed.error.code == "bad_input"
    assert read(SAMPLE, "arm1/state")[0].state.names == JOINTS
    assert read(SAMPLE, "arm1/state/base")[0].state.names is None
    assert read(SAMPLE, "arm1/actions")[1].data["gripper"] == pytest.approx(6.1)
    notes = read(SAMPLE, "arm1/notes")[0].data
    assert (notes["text"], notes["rows"].dtype, notes["rows"].tolist()) == ("héllo", np.int16, [0, 1, 2, 3])
    assert "4 acts, 4 with identical actions" in run("replay", SAMPLE, "--check", "--kind", "fake").output


def test_info_summarises_the_sample():
    summary = json.loads(run("info", SAMPLE, "--json").stdout)
    assert (summary["version"], summary["acts"], summary["checkable_acts"]) == (1, 4, 4)
    assert (summary["errors"], summary["dropped"], summary["faults"]) == ({"bad_input": 1}, 0, [])
    assert summary["instructions"] == ["pick up the cup", "wave"]
    assert [policy["kind"] for policy in summary["checkpoints"].values()] == ["fake"]
    assert summary["topics"]["arm1/camera/wrist"]["messages"] == 3
    assert "jpeg 8x8" in run("info", SAMPLE).stdout


def test_info_prints_a_files_text_as_text(tmp_path):
    path = write(tmp_path / "a.mcap", [message("arm1/\x1b[2J", data=1)], notes={"saved for": "\x07\n"})
    assert not {"\x1b", "\x07"} & set(run("info", path).stdout_bytes.decode())


def test_the_stock_reader_needs_only_the_files_own_schemas(rewritten):
    first = {}
    with rewritten.open("rb") as file:
        for schema, channel, stored in make_reader(file, validate_crcs=True).iter_messages():
            kind = message_factory.GetMessages(FileDescriptorSet.FromString(schema.data).file)[schema.name]
            first.setdefault(channel.topic, (schema.name, kind.FromString(stored.data)))
    name, jpeg = first["arm1/camera/wrist"]
    assert (name, jpeg.format) == ("foxglove.CompressedImage", "jpeg")
    assert PIL.Image.open(io.BytesIO(jpeg.data)).getpixel((0, 0)) == pytest.approx((200, 0, 0), abs=3)
    name, raw = first["arm1/calls/third_person"]
    assert (name, raw.encoding, raw.width, raw.height, raw.step) == ("foxglove.RawImage", "rgb8", 3, 2, 9)
    assert [(joint.name, joint.position) for joint in first["arm1/state"][1].joints] == [
        *zip(JOINTS, range(6), strict=True)
    ]
    assert json.loads(first["arm1/calls"][1].json)["seed"] == 0


def test_reruns_loader_gives_images_and_numbers_to_plot(rewritten):
    from rerun.chunk import McapReader, Selector

    columns = {}
    for chunk in McapReader(rewritten).stream():
        batch = chunk.to_record_batch()
        for name in batch.schema.names:
            columns.setdefault((chunk.entity_path, name), []).append(batch[name])

    def rows(topic, name):
        return [row[0] for column in columns[topic, name] for row in column.to_pylist()]

    jpegs = sorted(stored.image.data for stored in read(SAMPLE, "arm1/camera/wrist"))
    assert sorted(map(bytes, rows("/arm1/camera/wrist", "EncodedImage:blob"))) == jpegs
    assert sorted(map(bytes, rows("/arm1/calls/wrist", "EncodedImage:blob"))) == jpegs
    assert solid((0, 0, 2), 2, 3).tobytes() in map(bytes, rows("/arm1/camera/third_person", "Image:buffer"))
    plotted = (
        Selector(".joints[0].position").execute(column.flatten())
        for column in columns["/arm1/state", "foxglove.JointStates:message"]
    )
    assert sorted(value for values in plotted for value in values.to_pylist()) == [0, 1, 2]
