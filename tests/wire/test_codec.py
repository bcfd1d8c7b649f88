import json
import pickle
from pathlib import Path

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from nori_bus import Image, Meta
from nori_bus.wire import codec, limits
from nori_bus.wire import messages as m
from tests.support import fuzz
from tests.support.bus import refused

GOLDEN = json.loads((Path(__file__).parent / "golden-v1.json").read_text())
PIXELS = Image("raw", 1, 2, bytes([255, 0, 0, 0, 0, 255]))
ROWS = np.array([[0.5, -1.0]], np.float32)
META = Meta(kind="fake", chunk_hz=15.0, horizon=1, dof=2, joints=("a", "b"), cameras=("wrist",), checkpoint="c")
TIMING = m.Timing(queue_ms=0.0, decode_ms=0.5, compute_ms=2.0)
STATE = m.State(values=ROWS[0], names=("a", "b"))
STOP = m.Stop(id="s1", by="ops", reason="test")
TO_NODE = {
    "describe": m.Describe(id=1),
    "ping": m.Ping(id=2),
    "act from topics": m.Call(id=3, timeout_s=1.0, instruction="go", marks={"arm1/state": 4}, sender="s", now_s=9.5),
    "act inline": m.Call(
        id="x",
        timeout_s=1.0,
        seed=7,
        images={"wrist": PIXELS},
        state=STATE,
        past=[m.Inputs(images={"wrist": PIXELS}, state=STATE)],
        continuation=m.Continuation(actions=ROWS, model_rows=ROWS, delay=1, checkpoint="c"),
    ),
    "point": m.Call(id=4, ability="point", timeout_s=2.0, images=[PIXELS], options={"max_new_tokens": 8}),
    "reset": m.Reset(id=5, session="left"),
    "subscribe": m.Subscribe(id=6, topics=["arm1/*"], window_bytes=1024),
    "camera": m.Message(topic="arm1/camera/wrist", sender="s", seq=4, captured_s=9.25, image=PIXELS, ack=True),
    "state": m.Message(topic="arm1/state", sender="s", seq=4, captured_s=9.25, offset_s=-2.0, state=STATE),
    "ack": m.Ack(),
    "command": m.Command(id=7, action="stop", robots=["arm1"], text="test"),
    "obey": m.Obey(id=8, revision=2, stop=STOP, cleared="s0"),
    "stats": m.Stats(id=9),
}
TO_CLIENT = {
    "chunk": m.Chunk(
        id=3,
        meta=META,
        seed=7,
        timing=TIMING,
        actions=ROWS,
        sources=[m.Source(topic="arm1/state", sender="s", seq=4, captured_s=9.25, age_s=0.25)],
        guidance=m.Guidance(applied=True, execution_horizon=1),
    ),
    "result": m.Result(id=4, meta=META, seed=7, timing=TIMING, data={"points": [[1.0, 2.0]]}),
    "part": m.Part(id=4, data="he"),
    "error": m.Failure(id=3, code="stale_input", message="too old", retryable=True),
    "done": m.Done(id=5),
    "pong": m.Pong(id=2, node="n", now_s=7.5, status="ready"),
    "orders": m.Orders(id=8, revision=2, stop=STOP, ended=["s0"], task=m.Task(id="t", text="go")),
    "receipt": m.Receipt(id=7, acknowledged=["arm1"], silent=[]),
    "description": m.Description(
        id=1,
        node="n",
        status="ready",
        kind="fake",
        error=None,
        meta=META,
        key="arm1",
        role="robot",
        pub_port=7451,
        max_age_s=0.5,
        max_skew_s=0.25,
    ),
    "statistics": m.Statistics(id=9, status="ready", uptime_s=2.0, memory_bytes=9, queued=0, running=1, robots=[]),
}


def act(**fields):
    return msgpack.packb({"v": 1, "op": "act", "id": 9, "timeout_s": 1, **fields})


@pytest.mark.parametrize("name", [*TO_NODE, *TO_CLIENT])
def test_golden_bytes(name):
    golden = [bytes.fromhex(frame) for frame in GOLDEN[name]]
    decode = codec.decode_at_node if name in TO_NODE else codec.decode_at_client
    assert codec.encode({**TO_NODE, **TO_CLIENT}[name]) == golden
    assert codec.encode(decode(golden)) == golden


@pytest.mark.parametrize("name", TO_NODE)
def test_unknown_fields_are_ignored(name):
    header, *images = codec.encode(TO_NODE[name])
    fields = {**msgpack.unpackb(header), "from_the_future": {"a": [1]}}
    for nested in ("state", "image", "continuation"):
        if nested in fields:
            fields[nested]["also_new"] = 1
    assert codec.encode(codec.decode_at_node([msgpack.packb(fields), *images])) == [header, *images]


@given(arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_survive_in_msgpack_numpys_format(array):
    (header,) = codec.encode(m.Part(data=array.T))
    for decoded in (codec.decode_at_client([header]).data, msgpack_numpy.unpackb(header)["data"]):
        np.testing.assert_array_equal(decoded, array.T, strict=True)


@settings(max_examples=1000)
@given(fuzz.frame_sequences)
def test_any_frames_decode_or_are_refused_by_name(frames):
    try:
        message = codec.decode_at_node(frames)
    except codec.UndecodableError as error:
        assert error.code in ("bad_request", "bad_input", "too_large", "unsupported")
        assert error.message.isprintable()
    else:
        assert isinstance(message, m.Request | m.Message | m.Ack)


def test_an_object_array_is_never_unpickled(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    array = {b"nd": True, b"kind": b"O", b"type": [["", "|O"]], b"shape": [1], b"data": pickle.dumps([Toucher()])}
    with refused("bad_request", "object"):
        codec.decode_at_node([act(state={"values": array})])
    with refused("bad_request", "dtype"):
        codec.decode_at_node([act(state={"values": {**array, b"kind": b"", b"type": "|O"}})])
    assert not (tmp_path / "unpickled").exists()


def nested(depth):
    return [nested(depth - 1)] if depth else []


HUGE = {"encoding": "jpeg", "height": 4096, "width": 4096, "frame": 1}


@pytest.mark.parametrize(
    ("frames", "code", "word"),
    [
        (lambda: [act(v=2)], "unsupported", "speaks 1"),
        (lambda: [act(op="akt")], "unsupported", "did you mean act"),
        (lambda: [act(timeout_s=float("nan"))], "bad_request", "timeout_s"),
        (lambda: [act(seed="7")], "bad_request", "seed"),
        (lambda: [act(state={"values": {**fuzz.ARRAY, b"shape": [7]}})], "bad_request", "28 bytes, not 24"),
        (lambda: [act(state={"values": ["1.5"]})], "bad_input", "numbers"),
        (lambda: [act(state={"values": [1, 2], "names": ["a", "a"]})], "bad_input", "distinct"),
        (lambda: [act(images=[fuzz.IMAGE]), bytes(5)], "bad_input", "6 bytes, not 5"),
        (lambda: [act(images=[fuzz.IMAGE])], "bad_request", "frame 1"),
        (lambda: [act(images=[{**HUGE, "width": 4097}]), b""], "too_large", "pixels"),
        (lambda: [act(images=[HUGE] * 9), b""], "too_large", "in all"),
        (lambda: [act(options={"a": nested(40)})], "too_large", "nested"),
        (lambda: [b"\x91" * 5000], "too_large", "nested"),
        (lambda: [act(pad=bytes(limits.MAX_HEADER_BYTES))], "too_large", "header"),
        (lambda: [act(), *[b""] * 129], "too_large", "images"),
        (lambda: [b"\xdd\xff\xff\xff\xff"], "bad_request", "msgpack"),
    ],
)
def test_refusals_name_their_cause(frames, code, word):
    with refused(code, word):
        codec.decode_at_node(frames())


@pytest.mark.parametrize("info", [{}, {"note": "a"}, {"rows": np.ones(2)}])
def test_a_chunk_decodes_alike_in_one_pass_and_in_two(info):
    rows, timing = np.ones((2, 3), np.float32), m.Timing(queue_ms=1, decode_ms=2, compute_ms=3)
    frames = codec.encode(m.Chunk(meta=Meta(joints=("a",)), seed=1, timing=timing, actions=rows, info=info))
    assert (codec._chunk_in_one_pass(frames[0]) is None) == ("rows" in info)
    in_two = codec._build(codec._unpack(frames[0]), frames, codec._TO_CLIENT)
    assert repr(codec.decode_at_client([memoryview(frames[0])])) == repr(in_two)
