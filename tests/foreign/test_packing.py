import contextlib
import io
import pickle

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nori_bus import BusError
from nori_foreign.packing import MAX_ITEMS, pack, unpack
from tests.support.bus import refused
from tests.support.outside_clients import READERS, WRITERS, packed, to_npy

FORMATS = list(WRITERS)
NUMBERS = arrays.arrays(
    st.sampled_from(["?", "u1", "<i2", ">i4", "<i8", "<f2", ">f4", "<f8"]), arrays.array_shapes(max_dims=4, max_side=3)
)


@settings(max_examples=60)
@given(NUMBERS, st.sampled_from(FORMATS), st.booleans())
def test_arrays_cross_in_both_directions_unchanged(array, array_format, is_transposed):
    array = array.T if is_transposed else array
    content, seen_format = unpack(packed({"a": [array]}, array_format))
    theirs = msgpack.unpackb(pack(array, array_format), object_hook=READERS[array_format])
    assert seen_format == array_format
    for copy in (content["a"][0], theirs):
        assert (copy.dtype, copy.shape, copy.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_scalars_and_text_keys_are_read():
    message = {
        b"openpi": {b"__npgeneric__": True, b"data": 0.5, b"dtype": "<f4"},
        "nd": msgpack_numpy.encode(np.int32(7)),
        "vllm": {"nd": True, "type": "<f4", "kind": "f", "shape": [1], "data": np.float32(2).tobytes()},
    }
    assert unpack(msgpack.packb(message)).content == {"openpi": 0.5, "nd": 7, "vllm": np.array([2.0])}


@pytest.mark.parametrize("array_format", FORMATS)
def test_arrays_of_text_become_text(array_format):
    assert unpack(packed(np.array([["señal"], ["go"]]), array_format)).content == ["señal", "go"]
    assert unpack(packed(np.array(b"go"), array_format)).content == "go"


class Witness:
    was_unpickled = False

    def __reduce__(self):
        return setattr, (Witness, "was_unpickled", True)


@pytest.mark.parametrize(
    "fields",
    [
        msgpack_numpy.encode(np.array([Witness()])),
        to_npy(np.array([Witness()])),
        {b"__ndarray__": True, b"dtype": "|O", b"shape": [1], b"data": pickle.dumps(Witness())},
    ],
)
def test_an_object_array_is_refused_and_never_unpickled(fields):
    with refused("bad_request", "object"):
        unpack(msgpack.packb(fields))
    assert not Witness.was_unpickled


@pytest.mark.parametrize("array_format", FORMATS)
@pytest.mark.parametrize("dtype", ["c8", [("a", "f4")], "M8[s]"])
def test_other_dtypes_are_refused(array_format, dtype):
    array = np.zeros(1, dtype)
    fields = {b"nd": True, b"type": "<M8[s]", b"shape": [1], b"data": bytes(8)}
    with refused("bad_request", "array"):
        unpack(packed(fields if (array_format, dtype) == ("nd", "M8[s]") else array, array_format))


def test_a_header_that_claims_gigabytes_allocates_nothing():
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**31,)})
    with refused("bad_request", "17179869184 bytes, not 0"):
        unpack(msgpack.packb({"__ndarray_class__": True, "as_npy": file.getvalue()}))
    with refused("too_large", "values"):
        unpack(msgpack.packb({"__ndarray__": True, "dtype": "<U0", "shape": [2**31], "data": b""}))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x91" * 5000 + b"\x00", "nested"),
        (msgpack.packb([0] * (MAX_ITEMS + 1)), "4096 items"),
        (msgpack.packb([[{}] * MAX_ITEMS] * 64), "values"),
    ],
    ids=["deep", "long", "many"],
)
def test_limits_are_named(data, words):
    with refused("too_large", words):
        unpack(data)


@settings(max_examples=500)
@given(st.sampled_from(FORMATS), st.sampled_from([np.ones((2, 3), np.float32), np.array(["go"])]), st.data())
def test_damaged_bytes_give_plain_data_or_a_refusal(array_format, array, data):
    message = bytearray(packed({"state": array}, array_format))
    for _ in range(data.draw(st.integers(1, 3))):
        message[data.draw(st.integers(0, len(message) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(BusError):
        content = unpack(bytes(message)).content
        for value in content.values() if isinstance(content, dict) else ():
            assert not isinstance(value, np.ndarray) or value.dtype.kind in "biuf"
