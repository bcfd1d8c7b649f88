"""From a client's keys to the policy's inputs, with no socket."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nori_bridges.groot.cli import groot
from nori_bridges.groot.settings import GrootSettings
from nori_bridges.serving.keyed import groups
from nori_bridges.serving.keyed.inputs import KeyedInputs
from nori_bridges.serving.keyed.key_map import KeyMap, recognise
from nori_bridges.serving.keyed.values import read_prompts
from nori_bus import Meta
from nori_foreign.observation_keys import flatten
from tests.support.bridges import picture, settings_of
from tests.support.bus import JOINTS, refused, solid

RED, GREEN, BLUE = (solid(colour) for colour in 255 * np.eye(3))
PI_CAMERAS = tuple(f"observation.images.{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist"))


def policy(cameras=("top",), joints=("a", "b"), **fields):
    width = fields.pop("width", len(joints))
    meta = Meta(cameras=cameras, min_images=len(cameras), joints=joints, state_names=joints, abilities=("act",))
    return replace(meta, **{"dof": width, "state_dim": width, "min_state_dim": width, **fields})


def arranged(observation, meta=None, *flags):
    meta, flat = meta or policy(), flatten(observation)
    key_map = KeyMap(settings_of(groot, GrootSettings, *flags), meta)
    return KeyedInputs(flat, key_map, recognise(flat), meta).arguments(0)


def colours(arguments):
    return ["rgb"[image.to_rgb()[0, 0].argmax()] for image in arguments["images"].values()]


@pytest.mark.parametrize(
    "observation",
    [
        {"top": RED, "state": [1, 2], "spare": BLUE},
        {"images": {"top": RED.transpose(2, 0, 1)}, "state": np.array([1.0, 2.0])},
        {"observation/top_image": RED / 255, "observation/state": [1, 2]},
        {"observation.images.top": picture(RED), "observation.state": [1, 2]},
        {"top": RED, "b.pos": 2, "a.pos": 1},
        {"video": {"top": RED[None, None]}, "state": {"arm": np.array([[[1, 2]]])}},
        {"video.top": np.stack([BLUE, RED]), "state.b": [[0], [2]], "state.a": [[0], [1]]},
    ],
)
def test_plain_names_need_no_flags(observation):
    arguments = arranged(observation)
    assert (colours(arguments), arguments["state"].tolist(), arguments["past"]) == (["r"], [1, 2], [])
    assert arguments["images"]["top"].to_rgb().shape == RED.shape


def test_droid():
    observation = {
        "observation/gripper_position": np.array([7.0]),
        "observation/wrist_image_left": GREEN,
        "observation/joint_position": np.arange(7.0),
        "observation/exterior_image_1_left": RED,
    }
    arguments = arranged(observation, policy(PI_CAMERAS, (), width=8, min_images=1))
    assert (colours(arguments), arguments["state"].tolist()) == (["r", "g"], list(range(8)))
    assert colours(arranged(observation, policy(("wrist", "third_person"), (), width=8))) == ["g", "r"]


def test_aloha_is_channels_first_even_where_the_shape_does_not_say():
    views = {"cam_right_wrist": BLUE, "cam_low": BLUE, "cam_left_wrist": GREEN, "cam_high": RED}
    observation = {
        "state": np.ones(14),
        "images": {name: view[:, :3].transpose(2, 0, 1) for name, view in views.items()},
    }
    arguments = arranged(observation, policy(PI_CAMERAS, (), width=14))
    assert colours(arguments) == ["r", "g", "b"]
    assert np.array_equal(arguments["images"][PI_CAMERAS[2]].to_rgb(), BLUE[:, :3])
    with refused("bad_input", "no key feeds camera wrist"):  # there are two, and it could be either
        arranged(observation, policy(("wrist",), (), width=14))


def test_libero():
    observation = {"observation/image": RED, "observation/wrist_image": GREEN, "observation/state": np.ones(8)}
    meta = policy(("observation.images.image", "observation.images.image2"), (), width=8)
    assert colours(arranged(observation, meta)) == ["r", "g"]


def test_flags_overrule_names():
    observation = {"top": BLUE, "images": {"front": RED}, "state": [9, 9], "grip": 2.0, "arm": [1]}
    arguments = arranged(observation, None, "--camera=top=front", "--state=arm=1", "--state=grip=1")
    assert (colours(arguments), arguments["state"].tolist()) == (["r"], [1, 2])


def test_every_pixel_value_survives_as_a_float():
    pixels = np.arange(256, dtype=np.uint8).repeat(3).reshape(16, 16, 3)
    image = arranged({"top": pixels.astype(np.float32) / 255, "state": [1, 2]})["images"]["top"]
    assert np.array_equal(image.to_rgb(), pixels)


@given(st.permutations(JOINTS))
def test_the_so100_groups_follow_joint_names_in_any_order(joints):
    observation = {"top": RED, "state": {"gripper": [5], "single_arm": [0, 1, 2, 3, 4]}}
    meta = policy(joints=tuple(f"{name}.pos" for name in joints))
    state = arranged(observation, meta)["state"]
    assert state.tolist() == [JOINTS.index(name) for name in joints]
    assert state[groups.usual(meta, "action")["single_arm"]].tolist() == [0, 1, 2, 3, 4]


def test_groups_by_width_take_the_places_that_names_leave():
    meta = policy(joints=("a", "b", "c", "d"))
    assert groups.declared(meta, "action", {"x": "2", "y": "c, a"}) == {"x": [1, 3], "y": [2, 0]}
    assert groups.usual(replace(meta, extra={"state_parts": {"p": 3, "q": 1}}), "state") == {"p": [0, 1, 2], "q": [3]}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--state=arm=3"], "gives 3 values, and the policy has 2"),
        (["--action=arm=2", "--action=none=0"], "a group of no values"),
        (["--action=arm=a,a"], "each joint once"),
        (["--state=arm=a,bb"], "did you mean b?"),
        (["--camera=front=top"], "the policy's name comes first"),
    ],
)
def test_flags_that_do_not_fit_the_policy_are_refused(flags, words):
    with refused("bad_setting", words):
        arranged({}, None, *flags)


@pytest.mark.parametrize(
    ("observation", "words"),
    [
        ({"front": RED, "state": [1, 2]}, "no key feeds camera top: the observation has front, state"),
        ({"top": RED, "images": {"top": RED}, "state": [1, 2]}, "could be any of"),
        ({"top": RED, "state": {"x": [1], "y": [2]}}, "--state KEY=WIDTH"),
        ({"top": RED, "state": {"a": [1, 2], "b": [3]}}, "state[a] has 2 values, not 1"),
        ({"top": RED, "state": ["1", "2"]}, "must hold numbers"),
        ({"top": RED, "state": np.ones((2, 1, 2))}, "top has a batch of 1"),
        ({"top": RED[..., 0], "state": [1, 2]}, "top has shape (24, 32)"),
        ({"top": RED[:, :0], "state": [1, 2]}, "top has shape"),
        ({"top": np.zeros((8, 8, 4), np.uint8), "state": [1, 2]}, "top has shape"),
        ({"top": RED.astype(int), "state": [1, 2]}, "top is int64"),
        ({"top": RED * 1.0, "state": [1, 2]}, "from 0 to 1"),
        ({"top": RED * np.nan, "state": [1, 2]}, "from 0 to 1"),
        ({"top": "/etc/hostname", "state": [1, 2]}, "an array or a JPEG"),
    ],
)
def test_what_is_unclear_is_refused(observation, words):
    with refused("bad_input", words):
        arranged(observation)


def test_time_steps_become_history_oldest_first():
    arguments = arranged({"top": np.stack([BLUE, GREEN, RED]), "state": [[0, 0], [1, 1], [2, 2]]}, policy(history=2))
    ((images, state),) = arguments["past"]
    assert (colours({"images": images}), state[0], colours(arguments)) == (["g"], 1, ["r"])
    with refused("bad_input", "state has a batch of 1 and 1 time steps"):
        arranged({"top": np.stack([BLUE, RED]), "state": [1, 2]}, policy(history=2))


def test_prompts():
    assert read_prompts({"prompt": b"go"}, 2, "default") == ["go", "go"]
    assert read_prompts({"language[task]": [["a"], ["b"]]}, 2, "") == ["a", "b"]
    assert read_prompts({"annotation.human.task_description": ["a"]}, 1, "") == ["a"]
    assert read_prompts({"prompt": None, "task_index": 3}, 1, "default") == ["default"]
    with refused("bad_input", "prompt must be text"):
        read_prompts({"prompt": np.zeros(3)}, 1, "")


def sensing_at(video, state):
    """As the `groot` kind describes such a checkpoint."""
    times = {"video": {"delta_indices": video}, "state": {"delta_indices": state}}
    return policy(history=1 + max(-video[0], -state[0]) // np.gcd.reduce(video + state), extra={"modalities": times})


def timeline(arguments):
    steps = [*arguments["past"], (arguments["images"], arguments["state"])]
    return [(*colours({"images": images}), state[0]) for images, state in steps]


def test_frames_and_state_each_keep_their_own_times():
    droid, two_frames = sensing_at([-15, 0], [0]), np.stack([BLUE, RED])
    assert timeline(arranged({"top": two_frames, "state": [1, 1]}, droid)) == [("b", 1), ("r", 1)]
    assert timeline(arranged({"top": RED, "state": [1, 1]}, droid)) == [("r", 1)]
    uneven = arranged({"top": two_frames, "state": [[1, 1], [2, 2]]}, sensing_at([-6, 0], [-2, 0]))
    assert timeline(uneven) == [("b", 1), ("r", 1), ("r", 1), ("r", 2)]
    with refused(
        "bad_input", "top has a batch of 1 and 16 time steps", "batch of 1, like the other keys, and 2 time steps"
    ):
        arranged({"top": np.stack([RED] * 16), "state": [1, 1]}, droid)


def test_a_key_may_keep_lerobots_prefix_under_groots():
    for observation in ({"video": {"observation.images.top": RED}}, {"video.observation.images.top": RED}):
        assert colours(arranged(observation | {"state": [1, 2]}, policy(cameras=("observation.images.top",)))) == ["r"]
