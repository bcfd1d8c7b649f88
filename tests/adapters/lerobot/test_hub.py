"""Checkpoints by their Hub id."""

import shutil

import numpy as np
import pytest

from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.hub import COMMIT
from tests.support.checkpoints.reference import scene


def test_weights_are_fetched_only_to_serve_and_pickles_never(hub, serve, copied):
    hub.repos["lab/arm"] = folder = copied("smolvla")
    (folder / "optimizer.pt").write_bytes(b"not wanted")

    described = build_adapter("lerobot", {"model": "lab/arm"}, load=False).meta
    assert "config.json" in hub.downloaded
    assert "model.safetensors" not in hub.downloaded
    chunk = scene().act(serve("smolvla", f"lab/arm@{COMMIT}"))
    np.testing.assert_array_equal(chunk.actions, scene().act(serve("smolvla")).actions)
    assert chunk.meta.checkpoint == described.checkpoint
    assert "optimizer.pt" not in hub.downloaded


def test_a_cached_model_serves_offline(hub, serve, saved, monkeypatch):
    hub.repos["lab/arm"] = saved("smolvla")
    serve("smolvla", "lab/arm")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    assert serve("smolvla", "lab/arm").describe().status == "ready"
    with refused("load_failed", "lab/other is not on this machine", "HF_HUB_OFFLINE"):
        serve("smolvla", "lab/other")


def test_a_model_that_cannot_be_had_says_what_to_do(hub, serve, saved):
    hub.repos["lab/arm"] = saved("smolvla")
    hub.gated.add("lab/arm")
    with refused("load_failed", "lab/arm is gated", "accept its terms", "hf auth login"):
        serve("smolvla", "lab/arm")
    with refused("load_failed", "lab/typo is neither a folder here nor on the Hugging Face Hub"):
        serve("smolvla", "lab/typo")
    with refused("load_failed", "lab/arm@v9 has no such revision", "branch, tag or commit"):
        serve("smolvla", "lab/arm@v9")


def test_a_gated_tokenizer_is_named(hub, serve, saved, copied):
    """As pi0.5's is."""
    hub.repos["lab/tokenizer"] = saved("pi05").parent / "tokenizer"
    hub.gated.add("lab/tokenizer")
    folder = copied("pi05")
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        step = next(step for step in pipeline["steps"] if "tokenizer_name" in step["config"])
        step["config"]["tokenizer_name"] = "lab/tokenizer"
        step.pop("artifacts", None)
    with refused("load_failed", "lab/tokenizer is gated"):
        serve("pi05", folder)


def test_a_pickle_only_model_is_refused(hub, serve, copied):
    hub.repos["lab/arm"] = folder = copied("smolvla")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with refused("load_failed", "has no model.safetensors", "pickle"):
        serve("smolvla", "lab/arm")
    assert "pytorch_model.bin" not in hub.downloaded


@pytest.mark.parametrize(
    "name", ["lab/arms/checkpoints/020000", f"lab/arms/checkpoints/020000/pretrained_model/@{COMMIT}"]
)
def test_a_model_in_a_folder_of_a_repository(name, hub, serve, saved, tmp_path):
    hub.repos["lab/arms"] = tmp_path
    shutil.copytree(saved("smolvla"), tmp_path / "checkpoints" / "020000" / "pretrained_model")
    shutil.copytree(saved("smolvla"), tmp_path / "cups")

    chunk = scene().act(serve("smolvla", name))
    np.testing.assert_array_equal(chunk.actions, scene().act(serve("smolvla")).actions)
    assert all(file.startswith("checkpoints/020000/") for file in hub.downloaded)
    assert build_adapter("lerobot", {"model": "lab/arms/cups"}, load=False).meta.checkpoint != chunk.meta.checkpoint
    with refused("load_failed", "add one of its folders", "cups"):
        serve("smolvla", "lab/arms")
    with refused("load_failed", "lab/arms/mugs has no config.json"):
        serve("smolvla", "lab/arms/mugs")


def test_a_commit_that_cannot_be_fetched_says_what_to_check(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with refused("load_failed", f"lab/arm@{COMMIT}", "HF_HUB_OFFLINE", "the network"):
        build_adapter("lerobot", {"model": f"lab/arm@{COMMIT}"}, load=False)
