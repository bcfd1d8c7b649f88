"""Torn, damaged and foreign files give what can be saved, or a clear refusal."""

import json
import struct
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap.writer import Writer

from nori_bus import BusError
from nori_bus.recording.container import Container
from nori_bus.recording.reader import Recording
from nori_bus.recording.summary import describe, summarise
from tests.support.bus import refused
from tests.support.recordings import SAMPLE, message, read, run, stream, write

READING_COMMANDS = [
    ("info",),
    ("cut", "OUT"),
    ("recover", "OUT"),
    ("export", "OUT"),
    ("replay",),
    ("replay", "--kind", "fake"),
]


def read_with(command, path):
    name, *rest = command
    return run(name, path, *(path.with_name("out") if word == "OUT" else word for word in rest))


def test_a_file_cut_at_any_byte_gives_every_whole_message(tmp_path):
    path = write(tmp_path / "a.mcap", (message("arm1/state", seq, seq, state={"a": seq}) for seq in range(12)))
    whole, packets = path.read_bytes(), list(Container(path).packets())
    ends = [whole.index(packet.data) + len(packet.data) for packet in packets]
    with path.open("r+b") as file:
        for size in reversed(range(len(whole))):
            file.truncate(size)
            try:
                torn = Container(path)
            except BusError as error:
                assert size < 64
                assert "no whole MCAP header" in error.message
                continue
            assert list(torn.packets()) == packets[: sum(end <= size for end in ends)]
            assert "torn" in torn.faults[0]


@pytest.mark.parametrize("is_compressed", [False, True])
@settings(max_examples=120)
@given(st.floats(0, 1), st.binary(min_size=1, max_size=8), st.floats(0.3, 1.5))
def test_any_damage_is_survived(tmp_path_factory, is_compressed, where, junk, length):
    base = tmp_path_factory.getbasetemp()
    if not (cut := base / "cut-sample.mcap").exists():
        run("cut", SAMPLE, cut, "--topic", "*")
    data = bytearray((cut if is_compressed else SAMPLE).read_bytes())
    at = 64 + int(where * (len(data) - 72))
    data[at : at + len(junk)] = junk
    (path := base / "damaged.mcap").write_bytes(data[: int(length * len(data))])
    summary = summarise(Recording(path))
    whole = list(Container(cut if is_compressed else SAMPLE).packets())
    kept = [(packet.sequence, packet.data) for packet in Container(path).packets()]
    assert summary.faults or kept == [(packet.sequence, packet.data) for packet in whole]
    assert sum(line.startswith("MISSING") for line in describe(summary)) == len(summary.faults)


@pytest.mark.parametrize("opcode", [0x07, 0x0B, 0x80])
def test_a_chunk_whose_damage_makes_it_another_record_is_missed(tmp_path, opcode):
    path = write(tmp_path / "a.mcap", stream(10))
    with path.open("r+b") as file:
        file.seek(make_reader(file).get_summary().chunk_indexes[-1].chunk_start_offset)
        file.write(bytes([opcode]))
    assert "messages cannot be read" in summarise(Recording(path)).faults[0]


def test_a_damaged_chunk_costs_only_its_own_messages(tmp_path):
    path = write(tmp_path / "a.mcap", stream(10))
    data = bytearray(path.read_bytes())
    data[data.index(b"arm1/state") + 1] ^= 1  # in the first chunk, which also defines the channels
    path.write_bytes(data)
    recording = Recording(path)
    assert len(list(recording.entries())) == 20
    assert "damaged bytes" in recording.faults[0]


def test_zeros_after_a_power_cut_are_a_tear(tmp_path):
    path = write(tmp_path / "a.mcap", stream(10))
    with path.open("rb") as file:
        last = make_reader(file).get_summary().chunk_indexes[-1].chunk_start_offset
    path.write_bytes(path.read_bytes()[:last] + bytes(5000))
    summary = summarise(Recording(path))
    assert sum(topic.messages for topic in summary.topics.values()) == 20
    assert "last 5000 bytes" in summary.faults[0]


def test_an_absurd_length_allocates_nothing(tmp_path):
    path = write(tmp_path / "a.mcap", [])
    header_end = 17 + struct.unpack_from("<Q", path.read_bytes(), 9)[0]
    path.write_bytes(path.read_bytes()[:header_end] + struct.pack("<BQ", 6, 2**60))
    assert "torn" in summarise(Recording(path)).faults[0]


def test_every_command_takes_a_torn_file_and_recover_mends_it(tmp_path):
    whole = SAMPLE.read_bytes()
    (torn := tmp_path / "torn.mcap").write_bytes(whole[: whole.index(b"wave")])
    assert "torn" in run("info", torn).stdout
    assert "torn" in run("cut", torn, tmp_path / "cut.mcap").stderr
    report = json.loads(run("replay", torn, "--kind", "fake", "--json").stdout)
    assert (report["acts"], len(report["faults"])) == (3, 1)

    out = tmp_path / "whole.mcap"
    assert "torn" in run("recover", torn, out).stderr
    assert list(Container(out).packets()) == list(Container(torn).packets())
    assert summarise(Recording(out)).faults == []
    with out.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == len(list(reader.iter_messages())) > 15
    assert all(one.seq + 1 == two.seq for one, two in pairwise(read(out, "arm1/state")))
    with refused("bad_setting", "never overwritten"):
        run("recover", torn, out)


@pytest.mark.parametrize("command", READING_COMMANDS, ids=" ".join)
def test_what_is_no_recording_is_refused_by_name(command, tmp_path):
    path = tmp_path / "a.mcap"
    with refused("bad_input", "a.mcap", "No such file"):
        read_with(command, path)
    for content, words in ((b"", "0 bytes"), (b"#ROSBAG V2.0\n", "not an MCAP file"), (b"\x89MCAP0\r\n\xff", "header")):
        path.write_bytes(content)
        with refused("bad_input", "a.mcap", words):
            read_with(command, path)
    assert [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize(
    ("profile", "code", "words"),
    [
        ("ros1", "bad_input", "did not record it"),
        ("ros2", "bad_input", "nori-bus import"),
        ("x-nori-bus/2", "unsupported", "upgrade"),
    ],
)
def test_another_profile_is_refused(profile, code, words, tmp_path):
    with (path := tmp_path / "a.mcap").open("wb") as file:
        (writer := Writer(file)).start(profile)
        writer.finish()
    with refused(code, words):
        run("info", path)
