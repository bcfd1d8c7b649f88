import numpy as np

from nori_bus import Image
from nori_bus.node.topics.prefetch import Prefetcher
from nori_bus.policy.decoding import EarlyImage
from tests.support.adapters import Script
from tests.support.bus import refused, solid

TOPIC = "arm1/camera/wrist"
JPEG = Image.of(solid(height=480, width=640))


def decoded_early(call_every, frames=300, has_time=True):
    """For each frame of a 30 Hz camera, whether it was decoded on arrival. A call follows every nth."""
    prefetcher, early = Prefetcher(), []
    for frame in range(frames):
        early.append(isinstance(prefetcher.on_arrival(TOPIC, JPEG, frame / 30, has_time=has_time), EarlyImage))
        if frame % call_every == 0:
            prefetcher.note_call([TOPIC], frame / 30 + 0.01)
    return early


def test_a_steady_caller_finds_its_frames_decoded_and_most_others_are_not():
    early = decoded_early(call_every=30)
    assert all(early[60::30])
    assert sum(early) < len(early) / 4
    assert all(decoded_early(call_every=1)[2:])


def test_nothing_is_decoded_for_a_robot_that_does_not_call_or_beside_a_busy_model():
    assert not any(decoded_early(call_every=1000))
    assert not any(decoded_early(call_every=1, has_time=False))


def test_the_model_sees_the_newest_frame_or_its_fault_however_it_was_decoded(rig):
    script = Script()
    bus = rig.client(script.serve(rig))
    for shade in range(0, 250, 25):
        bus.publish_image("wrist", image := Image.of(solid((shade, 0, 9), 480, 640)))
        bus.publish_state(np.zeros(6))
        bus.act()
        np.testing.assert_array_equal(script.seen[-1].images["wrist"], image.to_rgb())
    bus.publish_image("wrist", JPEG.data[:900])
    with refused("bad_input", "camera wrist", "truncated"):
        bus.act()
