"""A chunk over the bus is the chunk that LeRobot computes in process."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.support.bus import eventually, refused
from tests.support.checkpoints import CAMERAS, JOINTS, build, build_lora
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.reference import load_lerobot, played_chunk, scene, whole_chunk

VLAS = ["smolvla", "pi0", "pi05", "groot", "molmoact2"]


def assert_same(chunk, expected):
    np.testing.assert_allclose(chunk.actions, expected, rtol=0, atol=1e-5)


def differs(chunk, other):
    return np.abs(chunk.actions - other.actions).max() > 1e-3


@pytest.mark.parametrize("family", ["act", "diffusion", *VLAS])
def test_the_chunk_equals_lerobots_and_heeds_every_input(family, serve, saved):
    client, now, other = serve(family), scene(0), scene(1)
    chunk = now.act(client)

    assert_same(chunk, played_chunk(load_lerobot(saved(family)), now))
    assert chunk.actions.shape == (chunk.meta.horizon, 6)
    for camera in CAMERAS:
        assert differs(chunk, replace(now, images=now.images | {camera: other.images[camera]}).act(client))
    assert differs(chunk, replace(now, state=other.state).act(client))
    assert differs(chunk, replace(now, instruction="open the drawer").act(client)) == (family in VLAS)
    assert differs(chunk, now.act(client, seed=8)) == (family != "act")


def test_a_wide_frame_is_left_for_the_policy_to_resize(serve, saved):
    wide = scene(size=(720, 1280))
    assert_same(wide.act(serve("smolvla")), played_chunk(load_lerobot(saved("smolvla")), wide))


def test_a_policy_with_no_code_of_ours_takes_the_same_path(serve, saved):
    before, now = (scene(seed, (64, 64), CAMERAS[:1]) for seed in (0, 1))
    chunk = now.act(serve("vqbet"), past=[(before.images, before.state)])
    assert_same(chunk, played_chunk(load_lerobot(saved("vqbet")), before, now))


def test_a_peft_adapter_is_applied_to_its_base(serve, saved, tmp_path):
    from peft import PeftModel

    folder = build_lora(saved("smolvla"), tmp_path)
    policy, *processors = load_lerobot(saved("smolvla"))
    chunk = scene().act(serve("smolvla", folder))

    assert_same(chunk, played_chunk((PeftModel.from_pretrained(policy, folder), *processors), scene()))
    assert differs(chunk, scene().act(serve("smolvla")))


@pytest.mark.parametrize(
    ("family", "field"),
    [
        ("diffusion", "num_inference_steps"),
        ("smolvla", "num_steps"),
        ("pi0", "num_inference_steps"),
        ("pi05", "num_inference_steps"),
        ("groot", "num_inference_timesteps"),
        ("molmoact2", "num_inference_steps"),
    ],
)
def test_num_steps_holds_for_one_request(family, field, serve, saved):
    client, now = serve(family), scene()
    usual, brief = now.act(client), now.act(client, num_steps=2)

    assert_same(brief, played_chunk(load_lerobot(saved(family), **{field: 2}), now))
    assert differs(usual, brief)
    assert brief.info == {"num_steps": 2}
    assert_same(now.act(client), usual.actions)


def test_bad_options_are_refused_and_useless_ones_ignored(serve):
    client, now = serve("smolvla"), scene()
    for value in (0, -1, 101, 2.5, "ten", True):
        with refused("bad_input", "num_steps"):
            now.act(client, options={"num_steps": value})
    old_laptop = {"num_steps": 10, "enable_cuda_graph": True, "enable_grad": False}
    for each in (client, serve("act")):
        assert_same(now.act(each, options=old_laptop), now.act(each).actions)


@pytest.mark.parametrize(("family", "changes"), [("diffusion", {}), ("pi05", {"use_relative_actions": True})])
def test_robots_on_one_node_share_nothing(family, changes, rig, saved):
    node = rig.node("lerobot", model=str(saved(family, **changes)))
    clients = [rig.client(node, name) for name in ("arm1", "arm2")]
    loaded = load_lerobot(saved(family, **changes))
    expected = [played_chunk(loaded, scene(seed), seed=seed) for seed in (0, 1)]

    def drive(seed):
        for _ in range(3):
            chunk = scene(seed).act(clients[seed], seed=seed)
            assert_same(chunk, expected[seed])
            scene(5).act(clients[seed], seed=None, num_steps=3, continuation=chunk.continuation(1, 2))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(drive, (0, 1)))


def test_horizon_takes_more_of_the_chunk(serve, saved):
    chunk = scene().act(serve("act", horizon=20))
    assert_same(chunk, whole_chunk(load_lerobot(saved("act")), scene()))


def test_temporal_ensembling_is_served_only_as_plain_chunks(serve, saved, copied):
    folder = copied("act")
    with edited_json(folder / "config.json") as config:
        config.update(temporal_ensemble_coeff=0.01, n_action_steps=1)
    with refused("load_failed", "temporal ensembling", "horizon=20"):
        serve("act", folder)
    assert_same(scene().act(serve("act", folder, horizon=20)), whole_chunk(load_lerobot(saved("act")), scene()))


@pytest.mark.parametrize("family", ["act", "smolvla", "pi05", "groot", "molmoact2", "original"])
def test_bfloat16_gives_nearly_the_same_chunk(family, serve):
    now = replace(scene(), images=list(scene().images.values()))
    exact, rounded = (now.act(serve(family, dtype=dtype)) for dtype in ("float32", "bfloat16"))

    assert "bfloat16" in rounded.meta.runtime["dtype"]
    assert exact.meta.runtime["dtype"] == "float32"
    assert differs(exact, rounded)
    if family not in ("groot", "original"):  # these two draw their noise in bfloat16, which gives other noise
        assert np.abs(exact.actions - rounded.actions).mean() < 0.05 * exact.actions.std()


def test_a_fine_tune_takes_its_data_sets_cameras_and_state(serve, tmp_path):
    """As `lerobot-train` leaves it: the base model's features, a rename map, and the data set's stats."""
    from lerobot.configs import FeatureType, PolicyFeature

    renamed = dict(zip(CAMERAS, ("observation.images.camera1", "observation.images.camera2"), strict=True))
    features = {name: PolicyFeature(FeatureType.VISUAL, (3, 256, 256)) for name in renamed.values()}
    features["observation.state"] = PolicyFeature(FeatureType.STATE, (32,))
    folder = build("smolvla", tmp_path, input_features=features)
    with edited_json(folder / "config.json") as config:
        config["input_features"]["observation.images.camera3"] = {"type": "VISUAL", "shape": [3, 256, 256]}
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        pipeline["steps"][0]["config"]["rename_map"] = renamed
    chunk = scene().act(serve("smolvla", folder))

    assert (chunk.meta.cameras, chunk.meta.state_dim) == (CAMERAS, 6)
    assert_same(chunk, played_chunk(load_lerobot(folder), scene()))


def test_a_camera_may_be_absent_only_if_the_operator_says_so(serve, saved):
    one = scene(cameras=CAMERAS[:1])
    with refused("bad_input", "wrist"):
        one.act(serve("smolvla"))
    assert_same(one.act(serve("smolvla", min_images=1)), played_chunk(load_lerobot(saved("smolvla")), one))


def test_environment_state_follows_the_joints_in_one_vector(serve, tmp_path):
    import torch
    from lerobot.configs import FeatureType, PolicyFeature

    kinds = {"observation.environment_state": FeatureType.ENV, "observation.state": FeatureType.STATE}
    folder = build("act", tmp_path, input_features={name: PolicyFeature(kind, (6,)) for name, kind in kinds.items()})
    joints, objects = scene(0).state, scene(1).state
    chunk = serve("act", folder).act(images=[], state=np.concatenate([joints, objects]), timeout_s=60)

    policy, before, after = load_lerobot(folder)
    batch = before(dict(zip(kinds, (torch.tensor(objects), torch.tensor(joints)), strict=True)))
    assert_same(chunk, after(policy.predict_action_chunk(batch))[0, :16].numpy())


@pytest.mark.slow
def test_a_node_process_serves_topics_and_logs_its_latency(rig, saved):
    node = rig.process(
        "--kind=lerobot", f"--model={saved('act')}", "--set=chunk_hz=30", f"--set=joints={','.join(JOINTS)}"
    )
    client, now = rig.client(node, ready=False), scene()
    expected = played_chunk(load_lerobot(saved("act")), now)
    client.wait_ready(timeout_s=200)

    def ask():
        for name, image in now.images.items():
            client.publish_image(name.rpartition(".")[2], image, encoding="raw")
        client.publish_state(dict(reversed(list(zip(JOINTS, now.state, strict=True)))))
        return client.act(timeout_s=60)

    assert_same(eventually(ask), expected)
    assert any("warm call" in line and "chunk" in line for line in node.log)
