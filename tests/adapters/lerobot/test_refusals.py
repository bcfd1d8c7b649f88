"""A checkpoint that would move a robot wrongly never becomes ready, and the node says why."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support.bus import refused
from tests.support.checkpoints import CAMERAS, build_lora
from tests.support.checkpoints.editing import edited_json, edited_tensors, rename_stats, truncate
from tests.support.checkpoints.reference import scene

FAMILIES = ["smolvla", "pi0", "pi05", "groot", "molmoact2", "nvidia", "original"]


def an_action_matrix(tensors):
    return max(name for name, values in tensors.items() if "action" in name and values.ndim == 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_truncated_weights(family, serve, copied):
    folder = copied(family)
    truncate(folder / "model.safetensors")
    with refused("load_failed", "model.safetensors is truncated"):
        serve(family, folder)


@pytest.mark.parametrize("fault", ["missing", "reshaped"])
@pytest.mark.parametrize("family", FAMILIES)
def test_mismatched_weights(family, fault, serve, copied):
    folder = copied(family)
    with edited_tensors(folder / "model.safetensors") as tensors:
        name = an_action_matrix(tensors)
        values = tensors.pop(name)
        if fault == "reshaped":
            tensors[name] = values[1:]
    with refused("load_failed", "weights that do not match", *([name] if fault == "missing" else [])):
        serve(family, folder)


def test_weights_that_hold_nan(serve, copied):
    folder = copied("smolvla")
    with edited_tensors(folder / "model.safetensors") as tensors:
        tensors["model.action_out_proj.weight"][:] = np.nan
    with refused("load_failed", "not finite"):
        serve("smolvla", folder)


def test_a_peft_adapter_with_missing_weights_or_no_base(serve, saved, tmp_path):
    folder = build_lora(saved("smolvla"), tmp_path / "lora")
    with edited_tensors(folder / "adapter_model.safetensors") as tensors:
        del tensors[an_action_matrix(tensors)]
    with refused("load_failed", "weights that do not match"):
        serve("smolvla", folder)
    with edited_json(folder / "adapter_config.json") as config:
        config["base_model_name_or_path"] = str(tmp_path / "gone")
    with refused("load_failed", "gone", "base_model_name_or_path"):
        serve("smolvla", folder)


@pytest.mark.parametrize("family", ["smolvla", "original"])
def test_a_pickle_only_checkpoint(family, serve, copied):
    folder = copied(family)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with refused("load_failed", "only pytorch_model.bin", "pickle"):
        serve(family, folder)
    with refused("load_failed", "is a pickle"):
        serve(family, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"version 1 of a pointer file", "git lfs pull"), (b"", "truncated"), (b"\2\0\0\0\0\0\0\0[]", "damaged")],
)
def test_a_file_that_is_not_weights(content, words, serve, copied):
    folder = copied("smolvla")
    (folder / "model.safetensors").write_bytes(content)
    with refused("load_failed", words):
        serve("smolvla", folder)


@pytest.mark.parametrize(
    ("kind", "family", "words"),
    [
        ("pi05", "smolvla", ["type smolvla", "needs type pi05", "--kind lerobot"]),
        ("groot", "pi05", ["type pi05", "needs type groot"]),
        ("molmoact2", "molmoact2", ["LeRobot checkpoint", "--kind lerobot"]),
        ("lerobot", "original", ["--kind molmoact2"]),
        ("lerobot", "nvidia", ["--kind groot"]),
    ],
)
def test_a_checkpoint_of_another_type(kind, family, words, serve):
    with refused("load_failed", *words):
        serve(family, kind=kind)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"type": "smolvlaa"}, "did you mean smolvla"),
        ({"vlm_model_name": "/no/such/backbone"}, "vlm_model_name"),
        ({"n_obs_steps": 2}, "cannot be served in chunks"),
        ({"output_features": {"action": {"type": "ACTION", "shape": [7]}}}, "7 values, and normalisation stats for 6"),
        ({"input_features": {"flow": {"type": "VISUAL", "shape": [2, 8, 8]}}}, "RGB"),
        ({"input_features": []}, "config.json is not valid"),
    ],
)
def test_a_config_that_cannot_be_served(changes, words, serve, copied):
    folder = copied("smolvla")
    with edited_json(folder / "config.json") as config:
        config.update(changes)
    with refused("load_failed", words):
        serve("smolvla", folder)


@pytest.mark.parametrize("feature", ["action", "observation.state"])
@pytest.mark.parametrize("family", ["smolvla", "pi05", "groot", "molmoact2"])
def test_missing_stats(family, feature, serve, copied):
    folder = copied(family)
    rename_stats(folder, lambda name: [] if name.startswith(feature) else [name])
    with refused("load_failed", "missing the normalisation stats", feature):
        serve(family, folder)


def test_a_checkpoint_from_before_processors(serve, copied):
    folder = copied("smolvla")
    (folder / "policy_preprocessor.json").unlink()
    with refused("load_failed", "normalisation stats are missing", "migrate_policy_normalization"):
        serve("smolvla", folder)


@pytest.mark.parametrize("others", [[], ["so100-blue"]])
def test_stats_under_a_data_sets_name_need_a_choice(others, serve, copied):
    folder = copied("smolvla")
    rename_stats(folder, lambda name: [f"{data_set}.buffer.{name}" for data_set in ["so100", *others]])
    for path in folder.glob("policy_*.safetensors"):
        with edited_tensors(path) as tensors:
            tensors.update({name: values * 2 for name, values in tensors.items() if "blue" in name})

    with refused("load_failed", ", ".join(["so100", *others]), "--set stats="):
        serve("smolvla", folder)
    with refused("load_failed", "did you mean so100"):
        serve("smolvla", folder, stats="so101")
    chosen, plain = scene().act(serve("smolvla", folder, stats="so100")), scene().act(serve("smolvla"))
    np.testing.assert_array_equal(chosen.actions, plain.actions)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"device": "cuda:99"}, "not available"),
        ({"device": "gpu"}, "auto, cpu"),
        ({"dtype": "int4"}, "dtype"),
        ({"max_batch": 0}, "1 to 1024"),
        ({"horizon": 21}, "1 to 20"),
        ({"min_images": 1}, "needs all its 2 cameras"),
    ],
)
def test_bad_settings(settings, words, serve):
    with refused("load_failed", words):
        serve("act", **settings)


def test_a_path_that_is_no_checkpoint(serve, tmp_path):
    with refused("load_failed", "there is no folder"):
        serve("act", tmp_path / "absent")
    with refused("load_failed", "no config.json"):
        serve("act", tmp_path)


def test_a_training_steps_folder_is_taken_for_the_model_in_it(serve, saved, tmp_path):
    shutil.copytree(saved("smolvla"), tmp_path / "pretrained_model")
    assert serve("smolvla", tmp_path).describe().meta.checkpoint == serve("smolvla").describe().meta.checkpoint


@pytest.mark.parametrize(("family", "kind"), [("pi05", "lerobot"), ("groot", "groot"), ("original", "molmoact2")])
def test_state_of_the_wrong_width(family, kind, serve):
    client = serve(family, kind=kind)
    for width in (5, 7):
        with refused("bad_input", f"{width} values"):
            client.act(images=list(scene().images.values()), state=np.zeros(width))


@pytest.mark.parametrize("family", ["smolvla", "groot", "nvidia", "original"])
def test_radians_for_degrees_are_flagged_in_each_reply_and_logged_once(family, serve, logged):
    client, now = serve(family), replace(scene(), images=list(scene().images.values()))
    assert now.act(client).warnings == []
    for _ in range(2):
        (warning,) = replace(now, state=np.deg2rad(now.state)).act(client).warnings
        assert "radians" in warning
    assert logged.text.count("training range") == 1


def test_frames_that_the_policy_would_misread_or_crash_on(serve, saved):
    assert "is 96x72, and was 64x64" in scene().act(serve("act")).warnings[0]
    assert scene(size=(64, 64)).act(serve("act")).warnings == []
    with refused("bad_input", "does not resize"):
        scene().act(serve("diffusion", saved("diffusion", resize_shape=None, crop_shape=None)))
    mixed = scene().images | {CAMERAS[0]: scene(size=(64, 64)).images[CAMERAS[0]]}
    with refused("bad_input", "one size", "64x64, 96x72"):
        scene().act(serve("groot"), images=mixed)


@pytest.mark.parametrize(("family", "token"), [("groot", "<|image_pad|>"), ("original", "<im_patch>")])
def test_an_instruction_with_a_control_token(family, token, serve):
    with refused("bad_input", token):
        replace(scene(), instruction=f"pick {token} up").act(serve(family), images=list(scene().images.values()))
