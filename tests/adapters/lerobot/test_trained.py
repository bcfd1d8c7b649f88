"""A contract is what the model was trained on, and each input is normalised as it was then."""

import json
import shutil

import numpy as np
import pytest

from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints import CAMERAS, build
from tests.support.checkpoints.editing import edited_json, rename_stats
from tests.support.checkpoints.reference import load_lerobot, played_chunk, scene

SIDE, SIDE_TOO = "observation.images.side_view", "observation.images.side.view"
BASE = [f"observation.images.camera{number}" for number in (1, 2, 3)]
STATE, OBJECTS = "observation.state", "observation.environment_state"


def describe(folder):
    return build_adapter("lerobot", {"model": str(folder)}, load=False).meta


def features(*cameras, **vectors):
    from lerobot.configs import FeatureType, PolicyFeature

    images = {name: PolicyFeature(FeatureType.VISUAL, (3, 64, 64)) for name in cameras}
    return images | {name: PolicyFeature(FeatureType(kind), (6,)) for name, kind in vectors.items()}


def normaliser(pipeline):
    return next(step["config"] for step in pipeline["steps"] if "norm_map" in step["config"])


def test_stats_whose_names_the_migration_changed_are_found(serve, tmp_path):
    """It turns each `_` into `.`, and leaves out the mode of environment state."""
    import torch
    from lerobot.configs import NormalizationMode

    modes = dict.fromkeys(("VISUAL", "STATE", "ENV", "ACTION"), NormalizationMode.MEAN_STD)
    inputs = features(SIDE, **{STATE: "STATE", OBJECTS: "ENV"})
    folder = build("act", tmp_path, input_features=inputs, normalization_mapping=modes)
    policy, before, after = load_lerobot(folder)
    now, objects = scene(0, (64, 64), [SIDE]), scene(1).state
    image = torch.tensor(now.images[SIDE]).permute(2, 0, 1).contiguous() / 255
    batch = before({SIDE: image, STATE: torch.tensor(now.state), OBJECTS: torch.tensor(objects)})
    trained = after(policy.predict_action_chunk(batch))[0, :16].numpy()

    rename_stats(folder, lambda name: [name.replace("_", ".")] if name.endswith(("mean", "std")) else [])
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        del normaliser(pipeline)["norm_map"]["ENV"]
    chunk = now.act(serve("act", folder), state=np.concatenate([now.state, objects]))
    np.testing.assert_allclose(chunk.actions, trained, rtol=0, atol=1e-5)


def test_a_camera_whose_stats_are_lost_or_could_be_anothers_is_refused(copied):
    folder = copied("act")
    rename_stats(folder, lambda name: [] if name.startswith(CAMERAS[1]) else [name])
    with refused("load_failed", f"stats mean, std of {CAMERAS[1]}", "IDENTITY"):
        describe(folder)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace(CAMERAS[0], SIDE).replace(CAMERAS[1], SIDE_TOO))
    rename_stats(folder, lambda name: [name.replace(CAMERAS[0], SIDE_TOO)])
    with refused("load_failed", f"stats mean, std of {SIDE}"):
        describe(folder)


def test_a_renamed_camera_whose_stats_training_did_not_find_is_run_so_and_flagged(serve, copied):
    folder = copied("act")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace(CAMERAS[0], BASE[0]))
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        pipeline["steps"][0]["config"]["rename_map"] = {CAMERAS[0]: BASE[0]}
    now = scene(size=(64, 64))
    chunk = now.act(serve("act", folder))

    np.testing.assert_allclose(chunk.actions, played_chunk(load_lerobot(folder), now), rtol=0, atol=1e-5)
    assert chunk.warnings == [f"{CAMERAS[0]} is not normalised, as it was not in training"]


def fine_tune(saved, tmp_path, rename_map, stats_names, dataset=None):
    """Its base had three cameras, 32 values of state and environment state. Its data has two cameras and six."""
    folder = shutil.copytree(saved("smolvla"), tmp_path / "tuned")
    inputs = {name: {"type": "VISUAL", "shape": [3, 256, 256]} for name in BASE}
    inputs |= {STATE: {"type": "STATE", "shape": [32]}, OBJECTS: {"type": "ENV", "shape": [9]}}
    with edited_json(folder / "config.json") as config:
        config["input_features"] = inputs
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        pipeline["steps"][0]["config"]["rename_map"] = rename_map
        normaliser(pipeline)["features"] = inputs | config["output_features"]
    names = dict(zip(CAMERAS, stats_names, strict=False))

    def renamed(name):
        feature, _, stat = name.rpartition(".")
        return [name] if feature not in CAMERAS else [f"{names[feature]}.{stat}"] if names else []

    rename_stats(folder, renamed)
    if dataset:
        (tmp_path / "data" / "cups" / "meta").mkdir(parents=True)
        info = {"fps": 30, "features": {name: {"shape": [480, 640, 3]} for name in dataset}}
        (tmp_path / "data" / "cups" / "meta" / "info.json").write_text(json.dumps(info))
        training = {"dataset": {"root": str(tmp_path / "data"), "subfolder": "cups"}}
        (folder / "train_config.json").write_text(json.dumps(training))
    return folder


BOTH = dict(zip(CAMERAS, BASE, strict=False))
ONE = {CAMERAS[0]: BASE[0]}


@pytest.mark.parametrize(
    ("rename_map", "stats_names", "dataset", "cameras"),
    [
        pytest.param({}, BASE[:2], None, BASE[:2], id="recorded under the base's names"),
        pytest.param(BOTH, CAMERAS, None, CAMERAS, id="stats not renamed, as before 0.7"),
        pytest.param(BOTH | {SIDE: BASE[2]}, BASE[:2], None, CAMERAS, id="a rename that the data had no use for"),
        pytest.param(ONE, BASE[::2], None, [CAMERAS[0], BASE[2]], id="one renamed and one not"),
        pytest.param(ONE, [], [CAMERAS[0], BASE[2]], [CAMERAS[0], BASE[2]], id="only the data set says"),
        pytest.param(BOTH, [], None, CAMERAS, id="only the rename map says"),
    ],
)
def test_a_fine_tune_takes_what_it_was_trained_on(rename_map, stats_names, dataset, cameras, serve, saved, tmp_path):
    folder, now = fine_tune(saved, tmp_path, rename_map, stats_names, dataset), scene(cameras=cameras)
    chunk = now.act(serve("smolvla", folder))

    assert (chunk.meta.cameras, chunk.meta.min_images, chunk.meta.state_dim) == (tuple(cameras), 2, 6)
    assert set(chunk.meta.image_sizes.values()) == {(480, 640) if dataset else (256, 256)}
    np.testing.assert_allclose(chunk.actions, played_chunk(load_lerobot(folder), now), rtol=0, atol=1e-5)


def test_with_nothing_to_say_otherwise_every_camera_is_needed(saved, tmp_path):
    assert describe(fine_tune(saved, tmp_path, {}, [])).cameras == tuple(BASE)


def test_state_that_is_not_normalised_is_as_wide_as_its_stats(saved, tmp_path):
    folder = fine_tune(saved, tmp_path, BOTH, CAMERAS)
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        normaliser(pipeline)["norm_map"]["STATE"] = "IDENTITY"
    assert describe(folder).state_dim == 6
