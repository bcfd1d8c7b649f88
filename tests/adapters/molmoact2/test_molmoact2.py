"""The `molmoact2` kind, on a checkpoint in Ai2's own layout."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nori_adapters._common.joint_map import JointMap
from nori_adapters.molmoact2.points import parse_points
from nori_bus import Observation
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints import JOINTS, NORM_TAG
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.reference import load_molmoact2, molmoact2_chunk, scene

VIEWS = ("wrist", "third_person")
NOW, OTHER = scene(0, cameras=VIEWS), scene(1, cameras=VIEWS)


def describe(folder, **settings):
    return build_adapter("molmoact2", {"model": str(folder), **settings}, load=False).meta


def test_the_chunk_equals_predict_actions_and_heeds_every_input(serve, saved):
    client = serve("original")
    chunk = NOW.act(client, state=dict(reversed(list(zip(JOINTS, NOW.state, strict=True)))))

    np.testing.assert_allclose(chunk.actions, molmoact2_chunk(load_molmoact2(saved("original")), NOW), 0, 1e-5)
    for change in ({"images": OTHER.images}, {"state": OTHER.state}, {"instruction": "open the drawer"}):
        assert np.abs(replace(NOW, **change).act(client).actions - chunk.actions).max() > 1e-3


def test_one_to_six_images_come_by_position(serve, saved):
    client, loaded = serve("original"), load_molmoact2(saved("original"))
    for count in (1, 6):
        views = scene(cameras=range(count))
        chunk = views.act(client, images=list(views.images.values()))
        np.testing.assert_allclose(chunk.actions, molmoact2_chunk(loaded, views), rtol=0, atol=1e-5)
        assert chunk.warnings == (["the model ran without camera third_person"] if count == 1 else [])


def test_num_steps_is_clamped_and_the_cuda_graph_switch_reaches_the_model(serve, saved):
    client, loaded = serve("original"), load_molmoact2(saved("original"))
    for asked, used in ((0, 1), (3, 3), (1000, 50)):
        expected = molmoact2_chunk(loaded, NOW, num_steps=used)
        np.testing.assert_allclose(NOW.act(client, options={"num_steps": asked}).actions, expected, 0, 1e-5)
    with refused("bad_input", "enable_cuda_graph"):
        NOW.act(client, options={"enable_cuda_graph": "yes"})

    adapter = build_adapter("molmoact2", {"model": str(saved("original"))})
    for enabled in (True, False):
        adapter.act(Observation(images=NOW.images, state=NOW.state, options={"enable_cuda_graph": enabled}))
        assert adapter._model._model.model.action_cuda_graph_manager.enabled == enabled


def test_the_old_meta_and_variables(saved, monkeypatch):
    meta = describe(saved("original"))
    assert (meta.chunk_hz, meta.horizon, meta.dof, meta.cameras, meta.max_images) == (30, 30, 6, VIEWS, 6)
    assert (meta.joints, meta.abilities) == (JOINTS, ("act", "point"))
    assert meta.extra == {"norm_tag": NORM_TAG, "joints_declared": False}
    assert "degrees" in meta.units
    assert describe(saved("original"), joints="a,b,c,d,e,f").extra["joints_declared"]

    monkeypatch.setenv("MOLMOACT_REPO", str(saved("original")))
    monkeypatch.setenv("MOLMOACT_BF16", "1")
    monkeypatch.setenv("NORI_JOINT_NAMES", "a,b,c,d,e,f")
    meta = build_adapter("molmoact2", {}).meta
    assert (meta.state_names, meta.extra["joints_declared"]) == (tuple("abcdef"), True)
    assert meta.runtime["dtype"] == "bfloat16"
    assert build_adapter("molmoact2", {"dtype": "float32"}).meta.runtime["dtype"] == "float32"


def test_another_norm_tag_is_chosen_and_inherits_nothing(copied, monkeypatch):
    folder = copied("original")
    with edited_json(folder / "norm_stats.json") as stats:
        robot = stats["metadata_by_tag"].pop(NORM_TAG)
        libero = robot | {"camera_keys": ["observation.images.agent"], "n_action_steps": 10}
        stats["metadata_by_tag"].update(libero=libero, droid=robot | {"action_stats": None})

    with refused("load_failed", "droid, libero", "--set norm_tag="):
        describe(folder)
    with refused("bad_setting", "did you mean libero"):
        describe(folder, norm_tag="LIBERO")
    monkeypatch.setenv("MOLMOACT_NORM_TAG", "droid")
    with refused("load_failed", "missing the normalisation stats", "droid"):
        describe(folder)
    meta = describe(folder, norm_tag="libero")
    assert (meta.chunk_hz, meta.joints, meta.units, meta.horizon) == (None, (), None, 10)
    assert meta.cameras == ("observation.images.agent",)
    (folder / "norm_stats.json").unlink()
    with refused("load_failed", "missing its normalisation stats"):
        describe(folder)


def test_a_joint_map_serves_a_robot_in_radians_with_a_flipped_joint(serve):
    scales, offsets = np.rad2deg([1, -1, 1, 1, 1, 1]), np.array([0, 90, 90, 0, 0, 0])
    settings = {"joint_scales": ",".join(map(str, scales)), "joint_offsets": ",".join(map(str, offsets))}
    plain, mapped = NOW.act(serve("original")), serve("original", **settings)
    in_radians = replace(NOW, state=(NOW.state - offsets) / scales)
    chunk = in_radians.act(mapped)

    np.testing.assert_allclose(chunk.actions * scales + offsets, plain.actions, rtol=0, atol=1e-3)
    assert (chunk.warnings, chunk.meta.units) == ([], None)
    assert chunk.meta.checkpoint != plain.meta.checkpoint
    assert "training range" in NOW.act(mapped).warnings[0]
    guided = in_radians.act(mapped, seed=8, continuation=chunk.continuation(2, 3))
    assert np.abs(guided.actions[:3] - chunk.actions[2:5]).mean() < 0.01


@pytest.mark.parametrize("scales", ["1,1", "1,0,1,1,1,1", "1,nan,1,1,1,1"])
def test_a_joint_map_that_cannot_be_inverted_is_refused(scales, saved):
    with refused("bad_setting", "joint_scales"):
        describe(saved("original"), joint_scales=scales)


@given(st.floats(0.01, 100), st.sampled_from([-1, 1]), st.floats(-180, 180), st.floats(-180, 180))
def test_a_joint_map_is_invertible(size, sign, offset, value):
    joint_map = JointMap(1, [size * sign], [offset])
    assert joint_map.to_robot(joint_map.to_model(np.float32([value])))[0] == pytest.approx(value, abs=1e-2)


def test_point_answers_with_the_models_own_greedy_text(serve, saved):
    import torch

    client, image = serve("original"), NOW.images["wrist"]
    asked = {"images": [image], "encoding": "raw", "options": {"max_new_tokens": 6}}
    result = client.call("point", "the red cup", **asked)

    model, processor = load_molmoact2(saved("original"))
    prompt = "<|im_start|>user\n<|image|>Point to the red cup.<|im_end|>\n<|im_start|>assistant\n"
    inputs = dict(processor(text=prompt, images=[image], return_tensors="pt"))
    for _ in range(6):  # the whole sequence each time, with no cache
        token = model(**inputs, use_cache=False).logits[:, -1:].argmax(-1)
        for name, more in {"input_ids": token, "attention_mask": token * 0 + 1, "token_type_ids": token * 0}.items():
            inputs[name] = torch.cat([inputs[name], more], dim=1)
    assert result.data == {"raw": processor.tokenizer.decode(inputs["input_ids"][0, -6:]), "points": []}
    with refused("bad_input", "one image"):
        client.call("point", "the red cup", images=[image, image])
    with refused("bad_input", "max_new_tokens"):
        client.call("point", "the red cup", images=[image], options={"max_new_tokens": 10**6})


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ('<point x="53.1" y="42.2" alt="cup">cup</point>', [[53.1, 42.2]]),
        ('<points x1="1" y1="2.5" x2=" 3.0" y2="4">cups</points>', [[1, 2.5], [3, 4]]),
        ('<points coords="1 1 531 422 2 050 1000">cups</points>', [[53.1, 42.2], [5, 100]]),
        ('There are none. x="1.2.3" y="."', []),
    ],
)
def test_points_are_read_in_percent(text, points):
    assert parse_points(text) == points


def test_remote_code_runs_only_if_the_operator_says_so(serve, copied, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder, ran = copied("original"), tmp_path / "ran"
    (folder / "remote.py").write_text(_REMOTE_CODE.format(ran=str(ran)))
    with edited_json(folder / "config.json") as config:
        config["auto_map"] = {"AutoConfig": "remote.Config", "AutoModelForImageTextToText": "remote.Model"}
    with edited_json(folder / "processor_config.json") as config:
        config["auto_map"] = {"AutoProcessor": "remote.Processor"}

    bundled = NOW.act(serve("original", folder))
    assert not ran.exists()
    remote = NOW.act(serve("original", folder, trust_remote_code=True))
    assert ran.exists()
    np.testing.assert_array_equal(remote.actions, bundled.actions)


_REMOTE_CODE = """
from pathlib import Path

from lerobot.policies.molmoact2 import processor_molmoact2
from lerobot.policies.molmoact2.molmoact2_hf_model import configuration_molmoact2, modeling_molmoact2

Path({ran!r}).touch()


class Config(configuration_molmoact2.MolmoAct2Config):
    def __init__(self, **fields):
        super().__init__(**fields)


class Model(modeling_molmoact2.MolmoAct2ForConditionalGeneration):
    config_class = Config


class Processor(processor_molmoact2.MolmoAct2Processor):
    @classmethod
    def from_pretrained(cls, folder, **options):
        return processor_molmoact2._load_local_molmoact2_processor(folder)
"""


def retagged(folder, tag, **fields):
    with edited_json(folder / "norm_stats.json") as stats:
        (robot,) = stats["metadata_by_tag"].values()
        stats["metadata_by_tag"] = {tag: robot | fields}
    return folder


def test_cameras_are_the_checkpoints_then_ai2s_and_never_a_guess(copied, serve, logged):
    folder = copied("original")
    assert describe(retagged(folder, "franka_droid")).cameras == ("third_person", "wrist")
    assert describe(retagged(folder, "yam_dual_molmoact2")).cameras == ("top", "left", "right")
    assert describe(retagged(folder, NORM_TAG, camera_keys=["front", "wrist"])).cameras == ("front", "wrist")

    client = serve("original", retagged(folder, "homemade", camera_keys=None))
    assert "--set camera_order=" in logged.text
    with refused("bad_input", "names no cameras"):
        NOW.act(client)
    by_position = NOW.act(client, images=list(reversed(NOW.images.values())))
    named = NOW.act(serve("original", folder, camera_order="third_person,wrist"))
    np.testing.assert_array_equal(named.actions, by_position.actions)
    assert named.meta.checkpoint != describe(folder, camera_order="wrist,third_person").checkpoint


def test_depth_reasoning_runs_as_ai2s_does_with_a_cache_for_each_session(serve, saved):
    import torch

    folder = saved("original", depth=True)
    (model, processor), client = load_molmoact2(folder), serve("original", folder)

    def in_process(step, cache=None):
        torch.manual_seed(7)
        asked = {"images": list(step.images.values()), "task": step.instruction, "state": step.state}
        modes = {"inference_action_mode": "continuous", "enable_depth_reasoning": True, "depth_cache": cache}
        return model.predict_action(processor=processor, norm_tag=NORM_TAG, **asked, **modes)

    first, later = in_process(NOW), replace(NOW, instruction="open the drawer", state=OTHER.state)
    cache = first.depth_cache
    for step, session, expected in (
        (NOW, "a", first),
        (later, "a", in_process(later, cache)),
        (later, "b", in_process(later)),
    ):
        np.testing.assert_allclose(step.act(client, session=session).actions, expected.actions[0], rtol=0, atol=1e-5)

    adapter, observation = build_adapter("molmoact2", {"model": str(folder)}), Observation(**vars(NOW), seed=7)
    fresh = adapter.act(observation).actions
    observation.memory["depth_cache"]["depth_bins"] ^= 1  # the frame has not changed, so these are played back
    assert np.abs(adapter.act(observation).actions - fresh).max() > 1e-3

    without = NOW.act(serve("original", folder, depth_reasoning=False))
    np.testing.assert_allclose(without.actions, molmoact2_chunk((model, processor), NOW), rtol=0, atol=1e-5)
    assert np.abs(without.actions - fresh).max() > 1e-3
    assert without.meta.checkpoint != adapter.meta.checkpoint
    left = without.continuation(2, 3)
    left.checkpoint = adapter.meta.checkpoint
    assert OTHER.act(client, continuation=left).guidance.applied


def test_what_a_checkpoint_was_not_trained_for_is_refused(copied):
    folder = copied("original")
    with refused("bad_setting", "depth_reasoning needs"):
        describe(folder, depth_reasoning=True)
    with edited_json(folder / "config.json") as config:
        config["action_mode"] = "discrete"
    with refused("load_failed", "only as tokens", "action_mode"):
        describe(folder)


@pytest.mark.parametrize(("mode", "deltas"), [("absolute joint pose", 0), ("delta end-effector pose", 5)])
def test_the_control_mode_says_whether_actions_are_deltas(copied, mode, deltas):
    with edited_json((folder := copied("original")) / "norm_stats.json") as stats:
        (robot,) = stats["metadata_by_tag"].values()
        robot["control_mode"], robot["action_stats"]["mask"] = mode, [True] * 5 + [False]
    meta = build_adapter("molmoact2", {"model": str(folder)}, load=False).meta
    assert meta.action_kinds == {str(column): "delta" for column in range(deltas)}
