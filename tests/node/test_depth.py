"""Depth from a publisher to a model and to subscribers."""

import time

import msgpack
import numpy as np
import pytest

from nori_bus import Depth
from tests.support import plain
from tests.support.adapters import Script
from tests.support.bus import refused, rough_depth, solid

STATE = np.zeros(6, np.float32)
INLINE = {"images": [solid()], "state": STATE}


@pytest.fixture
def script():
    return Script(depths=("wrist",))


@pytest.mark.parametrize("encoding", ["png", "raw"])
def test_a_model_and_a_subscriber_get_every_bit(rig, script, encoding):
    bus = rig.client(script.serve(rig))
    with bus.subscribe("arm1/depth/*") as subscription:
        for seed in range(5):
            reused = rough_depth(seed, 240, 320)
            bus.publish_depth("wrist", reused, encoding=encoding)
            reused[:] = 0
            assert [source.topic for source in bus.act(**INLINE).sources] == ["arm1/depth/wrist"]
            np.testing.assert_array_equal(script.seen[-1].depths["wrist"], rough_depth(seed, 240, 320))
            np.testing.assert_array_equal(subscription.get(20).depth.to_millimetres(), rough_depth(seed, 240, 320))
    assert [topic.depth for topic in bus.stats().robots[0].topics if topic.depth] == [(encoding, 240, 320)]


def test_depth_must_be_there_fresh_and_in_step(rig, script):
    bus = rig.client(script.serve(rig, max_age_s=20, max_skew_s=5))
    bus.publish_image("wrist", solid())
    with refused("missing_input", "no depth from camera wrist"):
        bus.act(state=STATE)
    for code, age_s in (("stale_input", 30), ("skewed_input", 10)):
        bus.publish_depth("wrist", rough_depth(), captured_s=time.monotonic() - age_s)
        with refused(code, "arm1/depth/wrist"):
            bus.act(state=STATE)
    with refused("bad_input", "no depth from camera wrist", "top"):
        bus.act(**INLINE, depths={"top": rough_depth()})
    assert not script.seen


def test_a_policy_that_takes_no_depth_neither_waits_for_it_nor_sees_it(rig):
    bus = rig.client((script := Script()).serve(rig))
    bus.publish_image("wrist", solid())
    bus.publish_depth("wrist", rough_depth(), captured_s=time.monotonic() - 60)
    bus.act(state=STATE)
    bus.act(**INLINE, depths={"wrist": rough_depth()})
    assert [seen.depths for seen in script.seen] == [{}, {}]


@pytest.mark.parametrize("images_inline", [False, True])
@pytest.mark.parametrize("depths_inline", [False, True])
def test_a_camera_map_applies_to_depth_and_once_only(rig, images_inline, depths_inline):
    script = Script(cameras=("a", "b"), depths=("a", "b"))
    bus = rig.client(script.serve(rig, cameras={"a": "b", "b": "a"}))
    images, depths = {"a": solid((1, 1, 1)), "b": solid((2, 2, 2))}, {"a": rough_depth(1), "b": rough_depth(2)}
    for name in "ab":
        bus.publish_image(name, images[name], encoding="raw")
        bus.publish_depth(name, depths[name])
    with bus.subscribe("arm1/calls") as calls:
        given = {"images": images if images_inline else None, "depths": depths if depths_inline else None}
        bus.act(state=STATE, encoding="raw", **given)
        bus.repeat(calls.get(20).call.request)
    for seen in script.seen:
        assert (seen.images["a"][0, 0, 0], seen.depths["a"].tolist()) == (2, depths["b"].tolist())
    assert len(script.seen) == 2


def test_depth_has_a_history(rig):
    script = Script(cameras=(), depths=("wrist",), history=2, history_hz=1)
    bus = rig.client(script.serve(rig))
    for seed, age_s in ((1, 1.0), (2, 0.0)):
        bus.publish_depth("wrist", rough_depth(seed), captured_s=time.monotonic() - age_s)
        bus.publish_state(STATE, captured_s=time.monotonic() - age_s)
        assert bus.flush(20)
    bus.act()
    bus.act(images=[], state=STATE, depths={"wrist": rough_depth(2)}, past=[([], STATE, {"wrist": rough_depth(1)})])
    for seen in script.seen:
        np.testing.assert_array_equal(seen.past[0].depths["wrist"], rough_depth(1))
        np.testing.assert_array_equal(seen.depths["wrist"], rough_depth(2))


def test_a_damaged_frame_fails_one_call_by_name(rig, script):
    bus = rig.client(script.serve(rig))
    bus.publish_depth("wrist", Depth.of(rough_depth()).data[:-100])
    with refused("bad_input", "camera wrist", "damaged"):
        bus.act(**INLINE)
    bus.publish_depth("wrist", rough_depth())
    bus.act(**INLINE)


def test_a_subscriber_that_has_not_asked_for_depth_gets_none_even_in_a_call(rig, script):
    node = script.serve(rig)
    bus, sock = rig.client(node), plain.plain_socket(rig, node.address, rig.bundle("eye", "viewer"))
    assert plain.ask(sock, "subscribe", topics=["arm1/*"])["op"] == "done"
    bus.publish_depth("wrist", rough_depth())
    bus.act(**INLINE)
    header, *frames = sock.recv_multipart()
    record = msgpack.unpackb(header)["call"]
    assert ("depths" in record["request"], "chunk" in record, len(frames)) == (False, True, 1)


def test_plain_data_may_still_use_the_word_depth(rig):
    bus = rig.client(rig.node())
    with bus.subscribe("arm1/*") as subscription:
        for topic in ("depth", "depth/wrist"):
            bus.publish(topic, {"metres": 1.5})
            assert subscription.get(20).data == {"metres": 1.5}
