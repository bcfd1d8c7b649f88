"""What the model is given, and what comes back."""

import time

import numpy as np
import pytest

from nori_bus import Guidance, Image, Prediction
from tests.support.adapters import Script
from tests.support.bus import JOINTS, eventually, refused, solid

STATE = np.arange(6, dtype=np.float32)
INLINE = {"images": [solid()], "state": STATE}


def test_act_from_topics_says_which_frames_it_used(rig):
    bus = rig.client(rig.node(joints=",".join(JOINTS)))
    captured_s = time.monotonic() - 0.1
    bus.publish_image("wrist", solid())
    bus.publish_image("wrist", solid(), captured_s=captured_s)
    bus.publish_state(dict(zip(reversed(JOINTS), STATE[::-1], strict=True)))
    chunk = bus.act("pick up the cup")
    np.testing.assert_allclose(chunk.actions, STATE + 0.1 * np.arange(1, 6)[:, None], atol=1e-6)
    assert (chunk.actions.dtype, chunk.actions.flags.writeable) == (np.float32, True)
    assert (chunk.meta.kind, chunk.meta.chunk_hz, chunk.meta.joints) == ("fake", 15, JOINTS)
    camera, state = chunk.sources
    assert (camera.topic, camera.seq, camera.captured_s) == ("arm1/camera/wrist", 2, captured_s)
    assert (state.topic, state.seq) == ("arm1/state", 1)
    assert camera.age_s >= 0.09
    assert min(chunk.timing.queue_ms, chunk.timing.decode_ms, chunk.timing.compute_ms) > 0


def test_a_call_sees_what_was_published_before_it(rig):
    script = Script()
    bus = rig.client(script.serve(rig))
    for number in range(40):
        bus.publish_image("wrist", solid((number, 0, 0), 480, 640), encoding="raw")
        bus.publish_state([number] * 6)
        assert bus.act().actions[0, 0] == script.seen[-1].images["wrist"][0, 0, 0] == number


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
@pytest.mark.parametrize("inline", [False, True])
def test_red_stays_red_and_keeps_its_size(rig, encoding, inline):
    script, red = Script(), solid((255, 0, 0), 90, 160)
    bus = rig.client(script.serve(rig))
    bus.publish_image("wrist", solid() if inline else red, encoding=encoding)
    bus.act(images={"wrist": red} if inline else None, state=STATE, encoding=encoding)
    np.testing.assert_allclose(script.seen[0].images["wrist"], red, atol=0 if encoding == "raw" else 2)


def test_a_cameras_jpeg_reaches_the_adapter_untouched(rig):
    script, jpeg = Script(), Image.of(solid(), quality=40).data
    bus = rig.client(script.serve(rig))
    bus.publish_image("wrist", jpeg)
    bus.act(state=STATE)
    assert script.seen[0].frames["wrist"].to_jpeg() == jpeg


def publish_three(bus):
    images = {name: solid((number, 0, 0)) for number, name in enumerate(("front", "wrist", "spare"))}
    for name, image in images.items():
        bus.publish_image(name, image, encoding="raw")
    bus.publish_state(STATE)
    return images


def firsts(observation):
    return [(name, int(image[0, 0, 0])) for name, image in observation.images.items()]


def test_unmatched_cameras_are_refused_with_both_lists(rig):
    bus = rig.client(Script(cameras=("camera1", "camera2")).serve(rig))
    images = publish_three(bus)
    with refused("missing_input", "camera1, camera2", "front, spare, wrist", "--camera"):
        bus.act()
    with refused("bad_input", "camera1, camera2", "front, spare, wrist"):
        bus.act(images=images, state=STATE)


def test_a_camera_map_is_applied_once_and_spares_are_ignored(rig):
    script = Script(cameras=("observation.images.wrist", "observation.images.front"))
    bus = rig.client(script.serve(rig, cameras={"wrist": "front", "observation.images.front": "wrist"}))
    images = publish_three(bus)
    bus.act()
    bus.act(images=images, state=STATE, encoding="raw")
    bus.act(cameras={"front": "spare"})
    swapped = [("observation.images.wrist", 0), ("observation.images.front", 1)]
    assert [firsts(seen) for seen in script.seen] == [swapped, swapped, [swapped[0], ("observation.images.front", 2)]]


def test_a_recorded_call_repeats_exactly_on_a_node_with_a_camera_map(rig):
    script = Script(cameras=("wrist", "front"))
    bus = rig.client(script.serve(rig, cameras={"wrist": "front", "front": "wrist"}))
    calls = bus.subscribe("arm1/calls")
    publish_three(bus)
    chunk = bus.act("go", num_steps=3)
    record = calls.get(20).call
    assert (record.key, record.checkpoint, record.request.seed) == ("arm1", chunk.meta.checkpoint, chunk.seed)
    np.testing.assert_array_equal(record.chunk.actions, chunk.actions)
    rig.client(bus.address, "tester", "service").repeat(record.request)
    first, again = script.seen
    assert (firsts(again), again.seed, again.instruction, again.options) == (
        firsts(first),
        chunk.seed,
        "go",
        {"num_steps": 3},
    )


def test_refused_calls_are_published_too(rig):
    bus = rig.client(rig.node())
    calls = bus.subscribe("arm1/calls", depth=2)
    with refused("missing_input"):
        bus.act()
    bus.stop(timeout_s=1.0)
    with refused("stopped"):
        bus.act()
    assert [calls.get(20).call.error.code for _ in range(2)] == ["missing_input", "stopped"]


def test_a_camera_map_with_a_wrong_name_fails_the_load(rig):
    with refused("load_failed", "wrsit", "wrist, third_person"):
        rig.client(rig.node(cameras={"wrsit": "front"}))


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (np.zeros(12), ["has 12 values", "takes 6"]),
        (np.zeros(5), ["has 5 values", "takes 6"]),
        ([0, 0, np.nan, 0, 0, 0], ["elbow_flex is nan"]),
        ([0, 0, 0, 0, 0, 1e300], ["gripper is inf"]),
        (dict.fromkeys(JOINTS[:5], 0), ["lacks gripper"]),
    ],
)
def test_state_that_does_not_fit_is_refused(rig, state, words):
    script = Script()
    bus = rig.client(script.serve(rig))
    bus.publish_state(state)
    for given in (state, None):
        with refused("bad_input", *words):
            bus.act(images=[solid()], state=given)
    assert not script.seen


def test_named_state_is_picked_by_name_and_never_by_order(rig):
    state = {"base.vel": 9, **{f"{name}.pos": at for at, name in reversed(list(enumerate(JOINTS)))}}
    np.testing.assert_array_equal(rig.client(Script().serve(rig)).act(images=[solid()], state=state).actions[0], STATE)
    with refused("bad_input", "--set joints="):
        rig.client(rig.node()).act(images=[solid()], state=state)


def test_stale_missing_and_skewed_topics_are_refused_by_name(rig):
    bus = rig.client(rig.node(max_age_s=5, max_skew_s=2))
    bus.publish_image("wrist", solid(), captured_s=time.monotonic() - 60)
    with refused("missing_input", "arm1/state"):
        bus.act()
    bus.publish_state(STATE)
    with refused("stale_input", "arm1/camera/wrist is 6", "limit is 5 s"):
        bus.act()
    bus.publish_image("wrist", solid(), captured_s=time.monotonic() - 3)
    bus.publish_state(STATE)
    with refused("skewed_input", "arm1/camera/wrist", "behind arm1/state", "limit is 2 s"):
        bus.act()


def test_a_frozen_optional_camera_is_not_quietly_left_out(rig):
    bus = rig.client(rig.node())
    bus.publish_image("third_person", solid(), captured_s=time.monotonic() - 60)
    bus.publish_image("wrist", solid())
    with refused("stale_input", "third_person"):
        bus.act(state=STATE)


def test_cameras_may_come_from_another_process(rig):
    node = rig.node()
    rig.client(node).publish_image("wrist", solid(), captured_s=time.monotonic() - 1)
    bus = rig.client(node)
    (source,) = eventually(lambda: bus.act(state=STATE)).sources
    assert 0.9 < source.age_s < 5


def test_history_comes_from_topics_one_training_step_apart(rig):
    script = Script(history=3, chunk_hz=10)
    bus = rig.client(script.serve(rig))
    start_s = time.monotonic() - 1
    for tick in range(12):
        bus.publish_image("wrist", solid((tick, 0, 0)), encoding="raw", captured_s=start_s + tick / 30)
        bus.publish_state([tick] * 6, captured_s=start_s + tick / 30)
        assert bus.act().padded_history == (tick < 5)
    assert [(step.state[0], *firsts(step)) for step in script.seen[-1].past] == [(5, ("wrist", 5)), (8, ("wrist", 8))]
    assert [step.state[0] for step in script.seen[3].past] == [0, 0]
    bus.reset()
    assert bus.act().padded_history
    assert [step.state[0] for step in script.seen[-1].past] == [11, 11]


def test_history_may_come_inline(rig):
    script = Script(history=2)
    bus = rig.client(script.serve(rig))
    assert bus.act(**INLINE).padded_history
    assert not bus.act(**INLINE, past=[([solid()], STATE - 2), ([solid()], STATE - 1)]).padded_history
    assert [seen.past[0].state[0] for seen in script.seen] == [0, -1]


def test_the_seed_is_the_callers_or_a_fresh_one(rig):
    script = Script()
    bus = rig.client(script.serve(rig))
    seeds = [bus.act(**INLINE, seed=seed).seed for seed in (0, 7, None, None)]
    assert seeds == [seen.seed for seen in script.seen]
    assert seeds[:2] == [0, 7]
    assert seeds[2] != seeds[3]


def test_a_continuation_reaches_only_the_checkpoint_that_made_it(rig):
    rows = np.arange(24).reshape(4, 6)
    script = Script(
        lambda seen: Prediction(rows, rows[:, :2], seen.continuation and Guidance(applied=True)), supports_rtc=True
    )
    bus = rig.client(script.serve(rig))
    first = bus.act(**INLINE)
    assert first.guidance is None
    assert bus.act(**INLINE, continuation=first.continuation(played=3, delay=1)).guidance.applied
    given = script.seen[-1].continuation
    assert (given.actions.tolist(), given.model_rows.tolist(), given.delay) == (rows[3:].tolist(), [[18, 19]], 1)

    assert "no rows" in bus.act(**INLINE, continuation=first.continuation(4, 0)).guidance.reason
    other = rig.client(rig.node())
    foreign = other.act(**INLINE).continuation(1, 0)
    assert "another checkpoint" in bus.act(**INLINE, continuation=foreign).guidance.reason
    assert script.seen[-1].continuation is None
    assert other.act(**INLINE, continuation=foreign).guidance.reason == "unsupported for policy kind fake"


def raising(error):
    def act(observation):
        raise error

    return act


@pytest.mark.parametrize(
    ("act", "code", "words"),
    [
        (raising(KeyError("wrist")), "model_error", "KeyError: 'wrist'"),
        (raising(SystemExit(3)), "model_error", "SystemExit"),
        (raising(MemoryError()), "out_of_memory", "MemoryError"),
        (raising(RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")), "out_of_memory", "2 GiB"),
        (lambda _: np.where(np.arange(24).reshape(4, 6) == 13, np.nan, 0), "bad_output", "nan in row 2, shoulder_lift"),
        (lambda _: np.zeros((1, 4, 6)), "bad_output", "(1, 4, 6)"),
        (lambda _: np.zeros((5, 6)), "bad_output", "1 to 4 rows"),
        (lambda _: np.zeros((0, 6)), "bad_output", "1 to 4 rows"),
        (lambda _: None, "bad_output", "numbers"),
        (lambda _: Prediction(np.zeros((4, 6)), info={"x": object()}), "bad_output", "not plain data"),
    ],
)
def test_a_failing_model_is_a_named_error_and_the_node_serves_on(rig, act, code, words):
    script = Script(act)
    bus = rig.client(script.serve(rig))
    with refused(code, words):
        bus.act(**INLINE)
    script.act = lambda _: np.ones((2, 6))
    assert bus.act(**INLINE).actions.tolist() == [[1] * 6] * 2


def test_a_bf16_tensor_arrives_as_plain_float32(rig):
    import torch

    script = Script(lambda _: torch.full((4, 6), 1.5, dtype=torch.bfloat16, requires_grad=True))
    actions = rig.client(script.serve(rig)).act(**INLINE).actions
    np.testing.assert_array_equal(actions, np.full((4, 6), 1.5, np.float32), strict=True)


def test_an_undecodable_frame_names_its_camera(rig):
    jpeg = Image.of(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).data
    with refused("bad_input", "camera wrist"):
        rig.client(rig.node()).act(images=[jpeg[:1000]], state=STATE)


def test_an_ability_that_the_kind_lacks_is_named(rig):
    with refused("unsupported", "fake cannot point", "offers act"):
        rig.client(rig.node()).call("point", "the cup", images=[solid()])
