"""Checkpoints of earlier LeRobot releases give what those releases gave."""

import functools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints import HIGH, LOW
from tests.support.checkpoints.editing import edited_json, edited_tensors
from tests.support.checkpoints.older import INSTRUCTION, build_older, recorded, steps
from tests.support.checkpoints.reference import scene


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    return functools.cache(lambda family: build_older(family, tmp_path_factory.mktemp(family)))


def assert_as_recorded(family, client):
    before, now = steps(family)
    chunk = replace(now, instruction=INSTRUCTION).act(client, past=[(before.images, before.state)])
    # Another CPU rounds differently, and SmolVLA's expert is in bfloat16.
    np.testing.assert_allclose(chunk.actions, recorded(family)["actions"], rtol=0, atol=2e-3)
    print(f"{family}: {np.abs(chunk.actions - recorded(family)['actions']).max():.1e}")
    return chunk


@pytest.mark.parametrize("family", ["act", "diffusion", "smolvla", "tdmpc", "vqbet"])
def test_stats_inside_the_weights_give_what_0_3_3_gave(family, older, serve):
    files = {path: path.stat().st_mtime_ns for path in older(family).iterdir()}
    assert_as_recorded(family, serve(family, older(family), fast=False))
    assert {path: path.stat().st_mtime_ns for path in older(family).iterdir()} == files


def test_from_the_hub_the_stats_come_only_with_the_weights(older, serve, hub):
    hub.repos["lab/old"] = older("smolvla")
    described = build_adapter("lerobot", {"model": "lab/old"}, load=False).meta
    assert "model.safetensors" not in hub.downloaded
    meta = assert_as_recorded("smolvla", serve("smolvla", "lab/old")).meta
    assert meta.checkpoint == described.checkpoint
    np.testing.assert_allclose([meta.state_min, meta.state_max], [LOW, HIGH])


def test_stats_of_several_robots_and_the_names_of_a_compiled_model(older, serve, tmp_path):
    """As the first SmolVLA base had them."""
    folder = shutil.copytree(older("smolvla"), tmp_path / "base")
    with edited_tensors(folder / "model.safetensors") as tensors:
        for name in list(tensors):
            if "buffer_" in name:
                tensors[name.replace("buffer_", "so100_buffer_")] = tensors[name].copy()
                tensors[name.replace("buffer_", "so100-blue_buffer_")] = tensors[name] * 2
                tensors[name][:] = np.inf
            else:
                tensors[name.replace("model.", "model._orig_mod.", 1)] = tensors.pop(name)
    with refused("load_failed", "so100, so100-blue", "--set stats="):
        serve("smolvla", folder)
    assert_as_recorded("smolvla", serve("smolvla", folder, stats="so100"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"type": "pi0"}, ["pi0 has been rewritten"]),
        ({"type": "pi0fast"}, ["replaced by pi0_fast"]),
        ({"adapt_to_pi_aloha": True}, ["adapt_to_pi_aloha"]),
        ({"type": None, "input_shapes": {}}, ["in 2024"]),
        ({"normalization_mapping": {"VISUAL": "MEAN_STD"}}, ["missing the normalisation stats", "side_view"]),
    ],
)
def test_what_todays_lerobot_would_run_differently_is_refused(changes, words, older, tmp_path):
    folder = shutil.copytree(older("smolvla"), tmp_path / "old")
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({name: each for name, each in config.items() if each is not None}))
    with refused("load_failed", *words):
        build_adapter("lerobot", {"model": str(folder)}, load=False)


def test_a_field_that_lerobot_lacks_is_ignored_only_if_it_is_trainings(serve, copied):
    folder = copied("smolvla")
    config = json.loads((folder / "config.json").read_text()) | {"optimizer_momentum": 0.9}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    np.testing.assert_array_equal(scene().act(serve("smolvla", folder)).actions, scene().act(serve("smolvla")).actions)
    (folder / "config.json").write_text(json.dumps(config | {"use_delta_gripper": True}))
    with refused("load_failed", "sets use_delta_gripper", "install the LeRobot that trained it"):
        serve("smolvla", folder)


def test_relative_actions_under_the_name_that_0_5_gave_their_step(serve, saved, copied):
    folder = copied("pi05", use_relative_actions=True)
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        (step,) = (step for step in pipeline["steps"] if step["registry_name"] == "relative_actions_processor")
        step["registry_name"] = "delta_actions_processor"
    today = scene().act(serve("pi05", saved("pi05", use_relative_actions=True)))
    np.testing.assert_array_equal(scene().act(serve("pi05", folder)).actions, today.actions)
