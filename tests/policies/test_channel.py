"""What crosses to a worker arrives whole, and stays so for as long as the worker keeps it."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_bus import Call, Continuation, Image
from nori_bus.client.inputs import to_inputs
from nori_bus.node.workers.channel import Channel, Flush, Run
from nori_bus.node.workers.frame_slots import SLOTS, FrameSlots, new_file
from nori_bus.node.workers.packing import pack, unpack
from nori_bus.wire import codec
from nori_bus.wire.limits import MAX_IMAGES
from tests.support.bus import solid

SIZES = st.lists(st.lists(st.sampled_from([0, 1, 63, 5000, 70_001, 400_003]), max_size=3), max_size=3)


@settings(max_examples=30)
@given(st.lists(st.tuples(SIZES, st.booleans()), max_size=3 * SLOTS))
def test_frames_that_are_kept_are_never_overwritten(steps):
    random, kept = np.random.default_rng(0), []
    with ExitStack() as stack, new_file() as file, ThreadPoolExecutor(1) as thread:
        ends = [Channel(end, FrameSlots(file.fileno())) for end in socket.socketpair()]
        node, worker = (stack.enter_context(closing(end)) for end in ends)
        for number, (sizes, is_kept) in enumerate(steps):
            sent = [[random.bytes(size) for size in message] for message in sizes]
            thread.submit(node.send, Run(number, [], []), sent)
            note, came = worker.receive()
            assert (note.batch, came) == (number, sent)
            kept += [
                (np.frombuffer(a, np.uint8)[::2], b[::2])
                for x in zip(came, sent, strict=True)
                for a, b in zip(*x, strict=True)
                if is_kept
            ]
        assert all(array.tobytes() == data and not array.flags.writeable for array, data in kept)


def test_a_slot_is_free_once_its_last_view_has_gone():
    with new_file() as file:
        slots, frames = FrameSlots(file.fileno()), [bytes(100_000)]
        views = [np.frombuffer(slots.take(slots.put(frames), [100_000])[0], np.uint8)[5:] for _ in range(SLOTS)]
        assert slots.put(frames) is None
        del views[2]
        assert slots.put(frames) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a thread sends every message")
def test_a_worker_that_does_not_read_holds_up_no_sender_and_loses_nothing():
    with ExitStack() as stack, new_file() as file, ThreadPoolExecutor(1) as thread:
        node, worker = (
            stack.enter_context(closing(Channel(end, FrameSlots(file.fileno())))) for end in socket.socketpair()
        )
        sent = []
        while node.send_now(Run(len(sent), [], []), messages := [[bytes([len(sent)]) * 400_003]]):
            sent.append(messages)
        assert len(sent) > SLOTS and node.has_unsent
        thread.submit(node.send, Flush())
        came = [worker.receive() for _ in range(len(sent) + 1)]
        assert came == [*((Run(number, [], []), messages) for number, messages in enumerate(sent)), (Flush(), [])]


def test_a_worker_gets_the_call_that_the_node_has_with_more_history_than_one_message_holds():
    now = to_inputs({"top": solid()}, {"elbow": 1.5}, "jpeg", {"top": np.ones((2, 3), np.uint16)})
    options = {"noise": np.arange(6, dtype=np.int16).reshape(2, 3).T, "more": [np.float32(2), {1: b"x"}, None]}
    call = Call(
        ability="point",
        timeout_s=1.0,
        options={**options, "empty": np.zeros((0, 2)), "single": np.array(True)},
        continuation=Continuation(actions=np.ones((3, 2), np.float32), delay=1),
        images=[Image.of(solid(), "raw")],
        state=now.state,
        past=[now],
    )
    call = codec.decode_at_node(codec.encode(call))
    call.options["ext"] = msgpack.ExtType(5, b"x")
    call.past *= MAX_IMAGES
    assert codec.encode(unpack(pack(call))) == codec.encode(call)
