import io
import zlib

import msgpack
import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nori_bus import Depth, Image
from nori_bus.wire import codec
from nori_bus.wire.messages import Message
from tests.support.bus import refused, rough_depth


def message(depth):
    return Message(topic="arm1/depth/wrist", sender="s", seq=1, captured_s=2.0, depth=depth)


def png(values):
    PIL.Image.fromarray(values).save(file := io.BytesIO(), "png")
    return file.getvalue()


@settings(max_examples=40)
@given(arrays.arrays(np.uint16, arrays.array_shapes(min_dims=2, max_dims=2)), st.sampled_from(["png", "raw"]))
def test_any_depth_comes_through_the_wire_exactly(values, encoding):
    back = codec.decode_at_node(codec.encode(message(Depth.of(values, encoding)))).depth.to_millimetres()
    assert (back.dtype, back.flags.writeable, back.tolist()) == (np.uint16, False, values.tolist())


def test_the_bytes_on_the_wire_are_as_specified():
    header, data = codec.encode(message(Depth.of(np.array([[1, 0x0203]], np.uint16), "raw")))
    assert msgpack.unpackb(header)["depth"] == {"encoding": "raw", "height": 1, "width": 2, "frame": 1}
    assert data == bytes([1, 0, 3, 2])


@pytest.mark.parametrize("encoding", ["png", "raw"])
@pytest.mark.parametrize("form", [lambda d: d[..., None], lambda d: d.astype(">u2"), np.asfortranarray, png])
def test_the_forms_that_cameras_give_are_taken(form, encoding):
    np.testing.assert_array_equal(Depth.of(form(rough_depth()), encoding).to_millimetres(), rough_depth())


@pytest.mark.parametrize(
    ("source", "word"),
    [
        (np.ones((4, 4), np.float32), "metres * 1000"),
        (np.ones((4, 4), np.uint8), "not uint8"),
        (np.ones((4, 4, 3), np.uint16), "(4, 4, 3)"),
        (np.ones((0, 4), np.uint16), "4x0"),
        ([[1], [1, 2]], "depth"),
        (None, "uint16"),
        (png(np.ones((4, 4), np.uint8)), "16-bit"),
        (b"", "16-bit"),
    ],
)
def test_what_is_not_millimetres_is_refused(source, word):
    with refused("bad_input", word):
        Depth.of(source)


def test_depth_given_as_an_image_is_told_where_to_go():
    with refused("bad_input", "publish_depth"):
        Image.of(rough_depth())


def test_a_frame_must_be_the_size_that_it_declares():
    with refused("bad_input", "8 bytes, not 7"):
        Depth("raw", 2, 2, bytes(7))
    with refused("bad_input", "another size"):
        Depth("png", 2, 2, png(rough_depth()))
    with refused("too_large", "over the limit"):
        Depth.of(np.broadcast_to(np.uint16(1), (5000, 5000)))


def test_a_damaged_png_is_refused_and_never_misread():
    whole = png(rough_depth())
    larger = b"IHDR" + (48).to_bytes(4, "big") + whole[20:29]
    two_headers = whole[:33] + whole[8:12] + larger + zlib.crc32(larger).to_bytes(4, "big") + whole[33:]
    for damaged in (whole[:-200], whole[:300] + bytes([whole[300] ^ 1]) + whole[301:], two_headers):
        with refused("bad_input", "damaged"):
            Depth.of(damaged).to_millimetres()
