"""What crosses to a worker arrives whole, and stays so for as long as the worker keeps it."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_bus.node.workers.channel import Channel, Flush, Run
from nori_bus.node.workers.frame_slots import SLOTS, FrameSlots, new_file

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
