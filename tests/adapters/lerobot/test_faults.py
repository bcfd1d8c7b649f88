"""What a library would say of a checkpoint that does not load comes with its cause and a remedy."""

import pytest
from click.testing import CliRunner

from nori_bus.cli.inspect import inspect
from tests.support.bus import refused
from tests.support.checkpoints.editing import edited_json
from tests.support.commands import nori_bus


def with_tokenizer(folder, name):
    """As releases that did not copy the tokenizer into the checkpoint saved it."""
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        (step,) = (step for step in pipeline["steps"] if "tokenizer_name" in step["config"])
        step["config"]["tokenizer_name"] = name
        del step["artifacts"]
    return folder


@pytest.mark.parametrize("path", ["/home/ana/models/paligemma", r"D:\models\paligemma", "../models/pali/gemma"])
def test_a_tokenizer_on_the_machine_that_trained(path, serve, copied):
    folder = with_tokenizer(copied("pi05"), path)
    with refused("load_failed", "gemma, which is not on this machine", "tokenizer_name in policy_preprocessor.json"):
        serve("pi05", folder)
    assert bool(CliRunner().invoke(inspect, [str(folder)]).exit_code) == (not path.startswith("."))


def test_a_path_that_only_training_read_is_no_fault(serve, copied):
    folder = copied("pi05")
    with edited_json(folder / "config.json") as config:
        config.update(text_tokenizer_name="/home/ana/paligemma", pretrained_path="/home/ana/base")
    assert serve("pi05", folder).describe().status == "ready"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"registry_name": "lab_filter", "config": {}}, ["lab_filter", "install the plug-in"]),
        ({"class": "lab.steps.Filter", "config": {}}, ["lab.steps", "--set trust_remote_code=true"]),
        ({"registry_name": "to_batch_processor", "config": {"size": 2}}, ["'size'", "this release of LeRobot"]),
    ],
)
def test_a_step_that_lerobot_cannot_build(step, words, serve, copied):
    folder = copied("smolvla")
    with edited_json(folder / "policy_preprocessor.json") as pipeline:
        pipeline["steps"].insert(0, step)
    with refused("load_failed", *words):
        serve("smolvla", folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"type": "smolvlaa"}, "did you mean smolvla"),
        ({"type": "praxis"}, "every control tick"),
        ({"type": "lingbot_va"}, "whole episode"),
        ({"type": "cosmos3_nano", "load_action_modules": False}, "action layers would be random"),
        ({"type": "flux3", "action_representation": "delta"}, "every_tick=true"),
        ({"type": "groot", "base_model_path": "nvidia/GR00T-N1.5-3B"}, "GR00T N1.5"),
        ({"n_obs_steps": 2}, "cannot be served in chunks"),
    ],
)
def test_inspect_refuses_what_the_node_will(changes, words, copied, serve):
    folder = copied("smolvla")
    with edited_json(folder / "config.json") as config:
        config.update(changes)
    with refused("load_failed", words):
        serve("smolvla", folder)
    done = nori_bus("inspect", str(folder))
    assert done.returncode
    assert words in " ".join(done.stderr.split())
