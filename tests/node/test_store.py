"""The store and the picking of inputs, on numbers: no sockets and no clock."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nori_bus import BusError, Message, Meta
from nori_bus.node.policies.inputs import InputPicker
from nori_bus.node.topics import store as limits
from nori_bus.node.topics.store import Store
from nori_bus.wire.messages import Call, State
from tests.support.bus import refused

times_s = st.floats(-1e6, 1e6)


def state(seq, captured_s, topic="arm/state", sender="s", offset_s=None):
    values = State(values=np.array([seq], np.float32))
    return Message(topic=topic, sender=sender, seq=seq, captured_s=captured_s, offset_s=offset_s, state=values)


def observer(**meta):
    made = InputPicker(Store(), {}, max_age_s=0.5, max_skew_s=0.25)
    made.adopt(Meta(state_dim=1, min_images=0, abilities=("act",), **meta))
    return made


def observe(watcher, now_s, **fields):
    call = Call(timeout_s=1, **fields)
    return watcher.pick(call, "arm", watcher.wanted(call, "arm"), -np.inf, now_s)


@given(times_s, times_s, st.floats(-1, 2).filter(lambda age: min(abs(age - 0.5), abs(age + 0.1)) > 1e-6), st.booleans())
def test_age_counts_from_capture_whatever_the_clocks_read(now_s, offset_s, age_s, own):
    watcher = observer()
    message = state(1, now_s - offset_s - age_s, offset_s=None if own else offset_s)
    watcher.store.put(message, 10, now_s)
    try:
        _, (source,) = observe(watcher, now_s, sender="s" if own else "other", offset_s=offset_s if own else 5.0)
    except BusError as error:
        assert (error.code, True) in (("stale_input", age_s > 0.5), ("skewed_input", age_s < -0.1))
    else:
        assert -0.1 <= age_s <= 0.5
        assert abs(source.age_s - age_s) < 1e-6


def test_an_age_that_cannot_be_known_is_not_guessed_from_arrival():
    watcher = observer()
    watcher.store.put(state(1, 100.0), 10, 100.0)
    with refused("skewed_input", "arm/state", "offset_s"):
        observe(watcher, 100.0, sender="another", offset_s=0.0)


@given(st.sampled_from([10, 15, 30]), st.sampled_from([30, 60, 100]), st.integers(2, 6), st.randoms())
def test_history_is_one_training_step_apart_through_jitter(training_hz, topic_hz, history, random):
    watcher, captured_s = observer(history=history, history_hz=training_hz), {}
    for seq in range(2 * topic_hz):
        captured_s[seq] = now_s = (seq + random.uniform(-0.1, 0.1)) / topic_hz
        watcher.store.put(state(seq, now_s, offset_s=0.0), 10, now_s)
    call, _ = observe(watcher, now_s)
    assert len(call.past) == history - 1
    for back, step in enumerate(reversed(call.past), start=1):
        assert abs(now_s - captured_s[step.state.values[0]] - back / training_hz) <= 0.6 / topic_hz
    assert len(watcher.store.topics("arm")["arm/state"].history) <= (history - 1) * topic_hz / training_hz + 3


def test_a_restarted_publisher_starts_a_new_history_and_late_messages_are_dropped():
    store = Store()
    store.history_s = 10
    for message in (state(8, 1.0), state(9, 2.0), state(1, 2.5, sender="new"), state(7, 0.5)):
        store.put(message, 10, 3.0)
    assert [stored.message.seq for stored in store.topics("arm")["arm/state"].history] == [1]
    assert store.size_bytes == 10


def test_topics_and_bytes_are_bounded_per_robot():
    store = Store()
    store.history_s = 10
    for number in range(limits.MAX_TOPICS_PER_ROBOT):
        store.put(state(1, 0.0, f"arm/state/{number}"), 10, 0.0)
    with refused("too_large", "64"):
        store.put(state(1, 0.0), 10, 0.0)
    for seq in range(2, 20):
        store.put(state(seq, seq / 100, "arm/state/0"), limits.MAX_ROBOT_BYTES // 3, 0.0)
        assert store.size_bytes <= limits.MAX_ROBOT_BYTES
    assert store.topics("arm")["arm/state/0"].newest.seq == 19
    store.put(state(1, 0.0, "other/state"), 10, 1000.0)
    store.forget_departed_robots(1001.0)
    assert (store.topics("arm"), store.size_bytes) == ({}, 10)
