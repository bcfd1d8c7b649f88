"""The life of a call, on numbers: no socket, clock or thread."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nori_bus import BusError, Call, Chunk, Image, Inputs, Message, Meta, State, Timing
from nori_bus.node.policies.calls import Answered, Batch, Calls
from nori_bus.node.policies.inputs import InputPicker
from nori_bus.node.policies.open_call import MAX_CALLS_PER_KEY, OpenCall, Quota
from nori_bus.node.policies.sessions import SessionId, Sessions
from nori_bus.node.topics.store import Store
from nori_bus.node.transport.sockets import Peer
from tests.support.bus import refused, solid

WRIST, TOP, STATE = "arm/camera/wrist", "arm/camera/top", "arm/state"
BARE = {"abilities": ("act",), "state_dim": 1, "min_state_dim": 1, "min_images": 0}
ONE_OF_TWO = {"cameras": ("wrist", "top"), "min_images": 1, "max_images": 2}


def state(value):
    return State(values=np.array([value], np.float32))


def image(shade):
    return Image.of(solid((shade, 0, 0), 1, 1), "raw")


class Bench:
    def __init__(self, *, slots=1, max_batch=1, link_allowance_s=0.0, store=None, quota=None, **meta):
        self.store, self.meta = store or Store(), Meta(**{**BARE, **meta})
        picker = InputPicker(self.store, {}, 0.5, 0.25, link_allowance_s)
        picker.adopt(self.meta)
        self.calls = Calls(picker, Sessions(), quota or Quota())
        self.calls.set_capacity(slots, max_batch)

    def publish(self, topic, seq, now_s, *, age_s=0.0, sender="s"):
        reading = {"state": state(seq)} if topic == STATE else {"image": image(seq)}
        message = Message(topic=topic, sender=sender, seq=seq, captured_s=now_s - age_s, offset_s=0.0, **reading)
        self.store.put(message, 10, now_s)
        return self.calls.on_published("arm", now_s)

    def act(self, at_s, timeout_s=5, **fields):
        request = Call(timeout_s=timeout_s, sender="s", **fields)
        return self.calls.admit(OpenCall(Peer((), ""), SessionId("arm", "arm", ""), request, 10, at_s), None, at_s)

    def finish(self, batch, started_s, now_s):
        timing = {"queue_ms": 0.0, "decode_ms": 0.0, "compute_ms": 0.0}
        chunks = [Chunk(meta=self.meta, seed=0, timing=Timing(**timing), actions=np.zeros((1, 1))) for _ in batch.calls]
        return self.calls.finish(batch, chunks, started_s, now_s)

    def seen(self, at_s, **fields):
        """What the model is given for a call that starts at once."""
        (effect,) = self.act(at_s, **fields)
        if isinstance(effect, Answered):
            raise effect.outcome
        self.finish(effect, at_s, at_s)
        return effect.calls[0].request


def test_the_wait_for_frames_is_upload_and_the_wait_for_the_model_is_queue():
    bench = Bench()
    (busy,) = bench.act(0.0, state=state(0))
    assert bench.act(1.0, marks={STATE: 1}) == bench.publish(STATE, 1, 1.25) == []
    _, batch = bench.finish(busy, 0.0, 1.375)
    (answered,) = bench.finish(batch, 1.375, 2.0)
    assert (answered.outcome.timing.upload_ms, answered.outcome.timing.queue_ms) == (250, 125)


def test_a_call_that_runs_out_of_time_is_answered_then_and_not_again():
    bench = Bench()
    (running,) = bench.act(0.0, timeout_s=1, state=state(0))
    bench.act(0.0, timeout_s=2, state=state(0))
    assert (bench.calls.next_due_s, bench.calls.expire(0.9)) == (1, [])
    assert "while the model ran" in bench.calls.expire(1.0)[0].outcome.message
    assert "not computed" in bench.calls.expire(2.0)[0].outcome.message
    assert bench.finish(running, 0.0, 3.0) == []


@given(st.lists(st.sampled_from(["inline", "marked", "publish", "finish", "wait", "refuse"]), max_size=60))
def test_whatever_happens_each_call_is_answered_once_and_no_slot_is_lost(events):
    bench, running, answered = Bench(slots=2, max_batch=3), [], []
    now_s = seq = admitted = 0
    for event in [*events, *["wait"] * 20, "finish", "finish"]:
        effects = []
        if event in ("inline", "marked"):
            admitted += 1
            effects = bench.act(now_s, **({"state": state(0)} if event == "inline" else {"marks": {STATE: seq + 1}}))
        elif event == "publish":
            effects = bench.publish(STATE, seq := seq + 1, now_s)
        elif event == "finish" and running:
            effects = bench.finish(running.pop(0), now_s, now_s)
        elif event == "wait":
            effects = bench.calls.expire(now_s := now_s + 0.3)
        elif event == "refuse":
            effects = bench.calls.refuse(lambda call: BusError("stopped", "") if call.request.marks else None)
        running += [effect for effect in effects if isinstance(effect, Batch)]
        answered += [effect.call for effect in effects if isinstance(effect, Answered)]
        assert len(running) + bench.calls.free_slots == 2
        assert all(1 <= len(batch.calls) <= 3 for batch in running)
    assert (len(answered), len(set(answered)), bench.calls.open, running) == (admitted, admitted, {}, [])


def test_two_policies_share_the_topics_and_a_keys_limit_but_not_their_queues():
    shared = {"store": Store(), "quota": Quota()}
    slow, quick = Bench(history=3, history_hz=10, **shared), Bench(**shared)
    for seq in range(1, 4):
        slow.publish(STATE, seq, seq / 10)
    assert len(slow.seen(0.3).past) == 2
    for _ in range(MAX_CALLS_PER_KEY - 1):
        slow.act(0.3)
    assert isinstance(quick.act(0.3)[0], Batch)
    with refused("busy", "limit"):
        quick.act(0.3)


def test_a_robot_is_never_given_a_state_that_took_the_place_of_its_own():
    bench = Bench()
    bench.publish(STATE, 1, 0.0)
    bench.publish(STATE, 1, 9.0, sender="other")
    with refused("missing_input", "another sender"):
        bench.seen(9.0, marks={STATE: 1})


@pytest.mark.parametrize(
    ("given_steps", "inline", "shades", "states"),
    [
        ([Inputs(images={"wrist": image(n)}, state=state(n)) for n in (7, 8, 9)], "images", [8, 9], [8, 9]),
        ([Inputs(images={"wrist": image(n)}) for n in (8, 9)], "images", [8, 9], [1, 2]),
        ([Inputs(state=state(n)) for n in (8, 9)], "state", [1, 2], [8, 9]),
        ([Inputs(images=[image(9)], state=state(9))], None, [9], [9]),
    ],
)
def test_past_steps_that_the_caller_sent_stand_and_topics_supply_the_rest(given_steps, inline, shades, states):
    bench = Bench(history=3, history_hz=10, **ONE_OF_TWO)
    for seq in range(1, 4):
        bench.publish(STATE, seq, seq / 10)
        bench.publish(WRIST, seq, seq / 10)
    now = {"images": {"images": {"wrist": image(0)}}, "state": {"state": state(0)}, None: {}}[inline]
    past = bench.seen(0.3, past=given_steps, **now).past
    assert [step.images["wrist"].data[0] for step in past] == shades
    assert [step.state.values[0] for step in past] == states


@pytest.mark.parametrize("node_has_seen_it", [True, False])
def test_an_unplugged_camera_is_awaited_until_a_reset_and_again_once_it_is_back(node_has_seen_it):
    bench, marks = Bench(**ONE_OF_TWO), {WRIST: 1, TOP: 5}
    if node_has_seen_it:
        bench.publish(TOP, 5, 0.0)
    bench.publish(WRIST, 1, 20.0)
    (answered,) = bench.act(20.0, marks=marks, state=state(0)) or bench.calls.expire(20.5)
    assert TOP in answered.outcome.message
    bench.store.forget_silent_topics("arm", 18.0)
    assert list(bench.seen(20.5, marks=marks, state=state(0)).images) == ["wrist"]
    assert bench.act(20.5, marks={**marks, TOP: 6}, state=state(0)) == []


@pytest.mark.parametrize(
    ("allowance_s", "transit_s", "age_s", "is_served"),
    [(0.55, 0.5, 0.9, True), (0.55, 0.0, 0.6, False), (0.55, 3.0, 1.1, False), (0.0, 0.5, 0.6, False)],
)
def test_the_age_limit_grows_with_the_links_delay_as_far_as_it_is_allowed(allowance_s, transit_s, age_s, is_served):
    bench = Bench(link_allowance_s=allowance_s)
    bench.publish(STATE, 1, 10.0, age_s=age_s)
    (effect,) = bench.act(10.0, now_s=10.0 - transit_s, offset_s=0.0)
    assert isinstance(effect, Batch) == is_served
    if not is_served:
        assert (effect.outcome.code, "the link takes" in effect.outcome.message) == ("stale_input", transit_s > 0)
