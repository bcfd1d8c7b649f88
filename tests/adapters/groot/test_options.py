"""Every option of NVIDIA's processor is applied, or refused by name."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from nori_bus import Continuation, Observation
from nori_bus.policy.loading import build_adapter
from nori_bus.sdk import ActionSpace
from tests.support.bridges import groot_bridge, openpi_bridge
from tests.support.bus import refused
from tests.support.checkpoints import CAMERAS, MEAN, STD
from tests.support.checkpoints.common import joint_stats
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.groot_reference import nvidia_chunk
from tests.support.checkpoints.reference import load_lerobot, scene, whole_chunk
from tests.support.outside_clients import VLLM_PATH, GrootClient, WebsocketClient

TAG, BOTH = "new_embodiment", ["single_arm", "gripper"]
# Beyond the training range, and with punctuation, so that clipping and formalising show.
NOW = replace(scene(), state=MEAN + np.float32([4, -4, 0.5, 1, -1, 0]) * STD, instruction="Pick up the cup!")
TOLERANCE = 2e-3  # degrees: float32 here, and float64 in NVIDIA's


def edit(folder, *, stats=None, **changes):
    """`video`, `state`, `action` and `language` change a modality, and the other names the options."""
    with edited_json(folder / "processor_config.json") as config:
        options = config["processor_kwargs"]
        for name, value in changes.items():
            if name in ("video", "state", "action", "language"):
                options["modality_configs"][TAG].setdefault(name, {}).update(value)
            else:
                options[name] = value
    with edited_json(folder / "statistics.json") as saved:
        for section, groups in (stats or {}).items():
            saved[TAG][section].update(groups)
    return folder


def adapter_of(folder, load=True, **settings):
    return build_adapter("groot", {"model": str(folder), "dtype": "float32", **settings}, load=load)


def observed(now, *past, **more):
    return Observation(**vars(now), seed=7, past=[Observation(**vars(step)) for step in past], **more)


def expected(folder, now=NOW, **more):
    return nvidia_chunk(folder, [now.images.values()], [now.state], now.instruction, **more)


def relative(kind="NON_EEF", form="DEFAULT", **more):
    arm = {"rep": "RELATIVE", "type": kind, "format": form, **more}
    return {"action_configs": [arm, {"rep": "ABSOLUTE", "type": "NON_EEF", "format": "DEFAULT"}]}


STUCK = joint_stats(MEAN[5:], 0 * STD[5:])
MEAN_STD = {"mean_std_embedding_keys": BOTH}
OPTIONS = {
    "mean and deviation of the state": {"state": MEAN_STD},
    "mean and deviation of actions": {"action": {"mean_std_embedding_keys": ["single_arm"]}},
    "relative by mean and deviation": {"use_relative_action": True, "action": relative() | MEAN_STD},
    "relative beside percentiles": {"use_relative_action": True, "use_percentiles": True, "action": relative()},
    "no deviation": {
        "state": MEAN_STD,
        "action": MEAN_STD,
        "stats": {"state": {"gripper": STUCK}, "action": {"gripper": STUCK}},
    },
    "no range": {"stats": {"state": {"gripper": STUCK}, "action": {"gripper": STUCK}}},
    "sines and cosines": {"apply_sincos_state_encoding": True, "state": {"sin_cos_embedding_keys": ["single_arm"]}},
    "no clipping": {"clip_outliers": False},
    "no state": {"exclude_state": True},
    "no state for this robot": {"state": {"exclude_state": True}},
    "the instruction as it is": {"formalize_language": False},
    "no letterbox": {"letter_box_transform": False, "image_target_size": None, "image_crop_size": None},
    "a crop by size": {"crop_fraction": None, "shortest_image_edge": None},
    "torchvision": {"use_albumentations": False, "image_target_size": [64, 96], "image_crop_size": [57, 81]},
    "torchvision with no letterbox": {"use_albumentations": False, "letter_box_transform": False},
}


@pytest.fixture(scope="module")
def plain(saved):
    return expected(saved("nvidia"))


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_changes_the_chunk_as_in_nvidias_processor(name, copied, saved, plain):
    folder = edit(copied("nvidia"), **OPTIONS[name])
    adapter = adapter_of(folder)
    actions = adapter.act(observed(NOW)).actions

    np.testing.assert_allclose(actions, expected(folder), rtol=0, atol=TOLERANCE)
    assert np.abs(actions - plain).max() > 5 * TOLERANCE
    assert adapter.meta.checkpoint != adapter_of(saved("nvidia"), load=False).meta.checkpoint


def test_options_that_nvidias_processor_passes_over_change_nothing(copied, plain):
    idle = {"use_mean_std": True, "state_dropout_prob": 1.0, "random_rotation_angle": 30, "a_forks_option": False}
    folder = edit(copied("nvidia"), **idle, state={"sin_cos_embedding_keys": BOTH}, action=relative())
    np.testing.assert_allclose(adapter_of(folder).act(observed(NOW)).actions, plain, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(("form", "turn"), [("XYZ_ROT6D", [0, 1, 0, -0.6, 0, 0.8]), ("XYZ_ROTVEC", [0.3, -1, 0.5])])
def test_a_relative_pose_is_in_the_end_effectors_frame(form, turn, copied, serve):
    width = 3 + len(turn)
    around_zero = joint_stats(np.zeros(width), np.full(width, 0.4))
    stats = {
        "state": {"hand": around_zero},
        "action": {"single_arm": around_zero},
        "relative_action": {"single_arm": around_zero},
    }
    action = relative("EEF", form, state_key="hand")
    folder = edit(
        copied("nvidia"),
        use_relative_action=True,
        state={"modality_keys": ["gripper", "hand"]},
        action=action,
        stats=stats,
    )
    client, now = serve("nvidia", folder, dtype="float32"), replace(NOW, state=np.float32([40, 0.1, 0.2, 0.3, *turn]))
    np.testing.assert_allclose(now.act(client).actions, expected(folder, now), rtol=0, atol=TOLERANCE)

    beside = np.tile(np.roll(now.state, -1) + np.eye(1 + width)[0] / 10, (8, 1)).astype(np.float32)
    guided = now.act(
        client, continuation=Continuation(actions=beside, delay=3, checkpoint=client.describe().meta.checkpoint)
    )
    np.testing.assert_allclose(guided.actions[:3], beside[:3], rtol=0, atol=1e-4)
    if form == "XYZ_ROT6D":
        with refused("bad_input", "no rotation"):
            replace(now, state=np.zeros(1 + width)).act(client)


def test_frames_and_state_each_come_from_their_own_past_steps(copied):
    folder = copied("nvidia", state_history_length=2)
    edit(
        folder,
        video={"delta_indices": [-6, 0]},
        state={"delta_indices": [-2, 0]},
        action=relative(),
        use_relative_action=True,
    )
    adapter, steps = adapter_of(folder, chunk_hz=30, max_batch=2), [scene(seed) for seed in range(4)]
    want = nvidia_chunk(
        folder, [steps[at].images.values() for at in (0, 3)], [steps[2].state, steps[3].state], steps[3].instruction
    )

    assert (adapter.meta.history, adapter.meta.history_hz, adapter.max_batch) == (4, 15, 2)
    together = adapter.act_batch([observed(steps[3], *steps[:3]), observed(steps[0])])
    np.testing.assert_allclose(together[0].actions, want, rtol=0, atol=TOLERANCE)
    np.testing.assert_allclose(together[1].actions, adapter.act(observed(*[steps[0]] * 4)).actions, 0, TOLERANCE)


def test_nvidias_and_vllms_clients_send_the_history_under_the_checkpoints_own_keys(copied, rig):
    keys, language = ["observation.images.rgb.head", "wrist"], "annotation.language.language_instruction"
    video = {"delta_indices": [-15, 0], "modality_keys": keys}
    folder = edit(copied("nvidia"), video=video, language={"modality_keys": [language]})
    node, before = rig.node("groot", model=str(folder), dtype="float32"), scene(1)
    assert rig.client(node).wait_ready(120).cameras == ("observation.images.rgb.head", CAMERAS[1])
    want = nvidia_chunk(folder, [before.images.values(), NOW.images.values()], [NOW.state], NOW.instruction)
    observation = {
        "video": {
            key: np.stack([before.images[name], NOW.images[name]])[None]
            for key, name in zip(keys, CAMERAS, strict=True)
        },
        "state": {"single_arm": NOW.state[None, None, :5], "gripper": NOW.state[None, None, 5:]},
        "language": {language: [[NOW.instruction]]},
    }
    with GrootClient(groot_bridge(rig, node)) as client:
        config = {name: entry["as_json"] for name, entry in client.call("get_modality_config").items()}
        over_zmq, _ = client.call("get_action", {"observation": observation, "options": {"seed": 7}})
    with WebsocketClient(openpi_bridge(rig, node) + VLLM_PATH) as client:
        assert client.metadata["embodiment_tag"] == "NEW_EMBODIMENT"
        over_websocket = client.ask(observation | {"seed": 7})

    assert (config["video"], config["state"]["delta_indices"], config["language"]["modality_keys"]) == (
        video,
        [0],
        [language],
    )
    for groups in (over_zmq, over_websocket):
        np.testing.assert_allclose(np.concatenate([groups[name][0] for name in BOTH], axis=1), want, 0, TOLERANCE)


def test_a_letterbox_flag_that_may_be_wrong_is_warned_of_until_the_operator_decides(copied, plain, logged):
    folder = edit(copied("nvidia"), letter_box_transform=False)
    undecided = adapter_of(folder)
    assert "--set letterbox=true" in logged.text
    assert "--set letterbox=true" in undecided.act_batch([observed(NOW)])[0].warnings[0]
    assert not undecided.act(observed(scene(size=(64, 64)))).warnings
    assert not adapter_of(folder, letterbox=False).act(observed(NOW)).warnings

    padded = adapter_of(folder, letterbox=True)
    np.testing.assert_allclose(padded.act(observed(NOW)).actions, plain, rtol=0, atol=TOLERANCE)
    assert padded.meta.checkpoint != undecided.meta.checkpoint
    mixed = replace(NOW, images=NOW.images | {CAMERAS[0]: scene(size=(120, 64)).images[CAMERAS[0]]})
    sliver = replace(NOW, images=dict.fromkeys(CAMERAS, np.zeros((1, 9000, 3), np.uint8)))
    refusal, chunk = padded.act_batch([observed(sliver), observed(mixed)])
    assert (refusal.code, "9000x1" in refusal.message) == ("bad_input", True)
    np.testing.assert_allclose(chunk.actions, expected(edit(folder, letter_box_transform=True), mixed), 0, TOLERANCE)


def test_libero_gets_nvidias_whole_chunk_and_gripper_unless_told_otherwise(copied):
    folder = copied("nvidia", tags=("libero_sim",))
    with edited_json(folder / "statistics.json") as stats:
        stats["libero_sim"]["action"]["gripper"] = joint_stats(np.array([0.5]), np.array([0.5 / 3]))
    want = expected(folder, tag="libero_sim", slot=2)
    np.testing.assert_allclose(adapter_of(folder).act(observed(NOW)).actions, want, rtol=0, atol=TOLERANCE)
    for_simulator = adapter_of(folder, libero_gripper=True).act(observed(NOW)).actions
    assert for_simulator[:, 5].tolist() == [-1 if opening > 0.5 else 1 for opening in want[:, 5]]


def test_the_processor_folder_and_sizes_that_n15_had(copied, tmp_path):
    folder = copied("nvidia", action_horizon=50, max_state_dim=64, max_action_dim=32)
    want = expected(edit(folder, action={"delta_indices": list(range(50))}), slot=5)
    folder = folder.rename(tmp_path / "after-gr00t-n1.5")
    (folder / "processor").mkdir()
    (folder / "processor/embodiment_id.json").write_text(json.dumps({TAG: 5}), "utf-8-sig")
    for name in ("processor_config.json", "statistics.json"):
        shutil.move(folder / name, folder / "processor")
    np.testing.assert_allclose(adapter_of(folder).act(observed(NOW)).actions, want, rtol=0, atol=TOLERANCE)


def test_a_lerobot_fine_tune_runs_as_lerobot_trained_it_whatever_its_base_says(copied, saved, tmp_path):
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    base, folder = edit(copied("nvidia"), video={"delta_indices": [-15, 0]}, action=MEAN_STD), tmp_path / "tuned"
    config = PreTrainedConfig.from_pretrained(saved("groot"))
    config.base_model_path = str(base)
    assert config.observation_delta_indices is None  # so it is trained on the present frame, repeated
    local = {"groot_n1_7_vlm_encode_v1": {"model_name": str(saved("nvidia").parent / "qwen")}}
    for part in (
        get_policy_class("groot")(config),
        *make_pre_post_processors(config, base, preprocessor_overrides=local),
    ):
        part.save_pretrained(folder)
    adapter = adapter_of(folder)

    assert (adapter.meta.history, adapter.meta.extra["embodiment_tag"]) == (1, TAG)
    np.testing.assert_allclose(adapter.act(observed(NOW)).actions, whole_chunk(load_lerobot(folder), NOW), 0, 1e-5)
    with refused("bad_setting", "own processors decide letterbox"):
        adapter_of(folder, letterbox=True)


RELATIVE = {"use_relative_action": True}
REFUSED = {
    "sets strict_action_padding_mask under processor_kwargs": {"strict_action_padding_mask": True},
    "sets min_max_embedding_keys under new_embodiment.state": {"state": {"min_max_embedding_keys": BOTH}},
    "model_type": {"model_type": "eagle"},
    "crop_fraction": {"crop_fraction": 1.5},
    "needs image_target_size": {"use_albumentations": False, "image_target_size": None},
    "video delta_indices of [0, 5]": {"video": {"delta_indices": [0, 5]}},
    "span 101 even steps": {"video": {"delta_indices": [-100, -1, 0]}},
    "state_history_length of 1": {"state": {"delta_indices": [-1, 0]}},
    "action delta_indices of [0, 1, 5]": {"action": {"delta_indices": [0, 1, 5]}},
    "1 action_configs for 2 groups": {"action": {"action_configs": [{"rep": "ABSOLUTE"}]}},
    "action_configs[0].rep": {"action": relative(rep="SIDEWAYS")},
    "no state gripper of 5 values": RELATIVE | {"action": relative(state_key="gripper")},
    "5 values in the format DEFAULT": RELATIVE | {"action": relative("EEF")},
    "single_arm for 16 rows, and needs 20": RELATIVE | {"action": relative() | {"delta_indices": list(range(20))}},
    "action.gripper: statistics.json needs mean, std": {
        "action": MEAN_STD,
        "stats": {"action": {"gripper": {"min": [0], "max": [1]}}},
    },
    "state.gripper: statistics.json needs min, max": {"stats": {"state": {"gripper": STUCK | {"max": [float("nan")]}}}},
    "max_state_dim of 132": {"stats": {"state": {"gripper": joint_stats(np.zeros(200), np.ones(200))}}},
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_applied_is_refused_before_loading(words, copied):
    with refused("load_failed", words):
        adapter_of(edit(copied("nvidia"), **REFUSED[words]), load=False)


def test_a_tokenizer_path_from_another_machine(copied):
    folder = copied("nvidia")
    with edited_json(folder / "config.json") as config:
        config["model_name"] = "/nowhere/cosmos"
    with refused("load_failed", "/nowhere/cosmos", "not on this machine", "model_name"):
        adapter_of(folder)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "gr00t_n1"}, ["is GR00T N1,"]),
        ({"model_type": "gr00t_n1_5"}, ["is GR00T N1.5", "Isaac-GR00T's N1.5 release"]),
        ({"model_type": "Gr00tN1d6"}, ["is GR00T N1.6"]),
        ({"type": "groot", "base_model_path": "nvidia/GR00T-N1.5-3B"}, ["is GR00T N1.5", "lerobot==0.5.1"]),
        ({"type": "groot", "base_model_path": "/base", "tokenizer_assets_repo": "lerobot/eagle"}, ["is GR00T N1.5"]),
    ],
)
def test_older_versions_are_refused_with_the_cause_and_a_remedy(config, words, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with refused("load_failed", "another backbone", "fine-tune nvidia/GR00T-N1.7-3B", *words):
        adapter_of(tmp_path, load=False)


def test_what_the_checkpoint_says_of_its_actions_is_in_the_contract(copied):
    folder = edit(copied("nvidia"), action={"action_configs": [{"rep": "DELTA"}, {"rep": "ABSOLUTE"}]})
    meta = adapter_of(folder, load=False).meta
    assert (ActionSpace.of(meta).kinds, meta.implied) == (("delta",) * 5 + ("absolute",), ("action_kinds",))

    sidecar = {"joints": list("ABCDEF"), "Action_Kinds": {"A": "velocity"}, "rotations": {"D+E+F": "euler"}}
    (folder / "nori_meta.json").write_text(json.dumps(sidecar))
    space = ActionSpace.of(meta := adapter_of(folder, load=False).meta)
    assert space.declarations == {"action_kinds": {"A": "velocity"}, "rotations": {"D+E+F": "euler"}}
    assert not meta.implied
