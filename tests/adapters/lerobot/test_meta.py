"""Where a checkpoint's meta comes from, and `nori-bus inspect`."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from nori_bus.cli.inspect import inspect
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints import CAMERAS, HIGH, JOINTS, LOW
from tests.support.checkpoints.editing import edited_json, edited_tensors
from tests.support.checkpoints.reference import scene
from tests.support.commands import nori_bus
from tests.support.docs import documented_block

SAMPLE = Path(__file__).with_name("samples") / "nori_meta.json"
DOCS = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
MOTORS = [f"{joint}.pos" for joint in JOINTS]


def describe(folder, **settings):
    return build_adapter("lerobot", {"model": str(folder), **settings}, load=False).meta


@pytest.fixture
def trained(copied, tmp_path, monkeypatch):
    """A checkpoint, and the data set that `lerobot-train` has recorded in it."""
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "home"))
    folder, dataset = copied("smolvla"), tmp_path / "data"
    (dataset / "meta").mkdir(parents=True)
    features = {"action": {"names": MOTORS}, "observation.state": {"names": {"motors": MOTORS}}}
    (dataset / "meta" / "info.json").write_text(json.dumps({"fps": 25, "features": features}))
    (folder / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "lab/cups", "root": str(dataset)}}))
    return folder, dataset


def test_a_rate_that_is_known_nowhere_is_not_guessed(serve, logged):
    meta = serve("smolvla").describe().meta
    assert (meta.chunk_hz, meta.joints, meta.units) == (None, (), None)
    assert (meta.horizon, meta.dof, meta.cameras, meta.state_dim) == (50, 6, CAMERAS, 6)
    assert (meta.state_min, meta.state_max) == (tuple(LOW), tuple(HIGH))
    assert "rate is unknown" in logged.text


def test_settings_overrule_the_sidecar_which_overrules_the_data_set(trained):
    folder, _ = trained
    meta = describe(folder)
    assert (meta.chunk_hz, meta.joints, meta.state_names) == (25, tuple(MOTORS), tuple(MOTORS))
    shutil.copy(SAMPLE, folder)
    meta = describe(folder)
    assert (meta.chunk_hz, meta.joints, meta.state_names, meta.units) == (30, JOINTS, JOINTS, "degrees")
    meta = describe(folder, chunk_hz="50", units="radians")
    assert (meta.chunk_hz, meta.joints, meta.units) == (50, JOINTS, "radians")


def test_a_data_set_that_has_moved_is_found_in_lerobots_cache_or_on_the_hub(trained, hub, tmp_path, logged):
    folder, dataset = trained
    moved = dataset.rename(tmp_path / "moved")
    assert describe(folder).chunk_hz is None
    assert "cannot read the training data set's info" in logged.text
    cached = shutil.copytree(moved, tmp_path / "home" / "lab" / "cups")
    assert (describe(folder).chunk_hz, hub.downloaded) == (25, [])
    shutil.rmtree(cached)
    hub.repos["lab/cups"] = moved
    assert describe(folder).chunk_hz == 25


def test_names_from_a_data_set_that_has_changed_are_not_used(trained):
    folder, dataset = trained
    with edited_json(dataset / "meta" / "info.json") as info:
        info["features"]["action"]["names"].pop()
    assert describe(folder).joints == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_sidecar_as_windows_saves_it(encoding, copied):
    folder = copied("smolvla")
    text = SAMPLE.read_text().replace("\n", "\r\n").replace("chunk_hz", "Chunk_Hz").replace("30", '"30"')
    (folder / "Nori_Meta.JSON").write_bytes(text.encode(encoding))
    assert (describe(folder).chunk_hz, describe(folder).joints) == (30, JOINTS)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('{"chunk_hz": 0}', "load_failed", "chunk_hz"),
        ('{"chunk_hz": 30, "chunk_hz": 15}', "load_failed", "chunk_hz is given twice"),
        ('{"chunk_hz": 30,}', "load_failed", "line 1"),
        ('{"version": 2}', "load_failed", "version 2"),
        ("[]", "load_failed", "not valid"),
        ('{"action_kind": "delta"}', "load_failed", "write it as action_kinds"),
        ('{"actionKinds": "delta"}', "load_failed", "write it as action_kinds"),
        ('{"joints": ["a", "b"]}', "bad_setting", "2 joints are named"),
    ],
)
def test_a_bad_sidecar_is_refused(text, code, words, copied):
    folder = copied("smolvla")
    (folder / "nori_meta.json").write_text(text)
    with refused(code, words):
        describe(folder)


def test_a_sidecar_is_found_in_the_folder_that_holds_pretrained_model(saved, tmp_path, logged):
    inner = shutil.copytree(saved("smolvla"), tmp_path / "last" / "pretrained_model")
    (inner.parent / "nori_meta.json").write_text('{"action_kinds": "delta"}')
    assert describe(inner.parent).action_kinds == {"*": "delta"}
    (inner / "nori_meta.json").write_text('{"action_kinds": "velocity"}')
    assert describe(inner.parent).action_kinds == {"*": "velocity"}
    assert "last/nori_meta.json is ignored" in logged.text


def test_a_misspelt_field_of_a_sidecar_is_pointed_out(copied, logged):
    folder = copied("smolvla")
    (folder / "nori_meta.json").write_text('{"chunkhz": 30}')
    assert describe(folder).chunk_hz is None
    assert "did you mean chunk_hz" in logged.text


def test_the_identity_follows_the_weights_and_not_the_path(saved, copied):
    folder = copied("smolvla")
    assert describe(folder).checkpoint == describe(saved("smolvla")).checkpoint
    with edited_tensors(folder / "model.safetensors") as tensors:
        tensors["model.action_out_proj.bias"] += 1e-3
    assert describe(folder).checkpoint != describe(saved("smolvla")).checkpoint


def test_the_docs_example_of_inspect_needs_no_torch(saved, tmp_path, monkeypatch):
    command, _, shown = (
        documented_block("serve-a-checkpoint.md", "$ nori-bus").removeprefix("$ nori-bus ").partition("\n")
    )
    folder = shutil.copytree(saved("smolvla"), tmp_path / command.split()[1] / "pretrained_model")
    (folder / "nori_meta.json").write_text(re.search(r"```json\n([^`]*)```", DOCS)[1])
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = nori_bus(*shlex.split(command), cwd=tmp_path)

    assert re.findall(r"\| +(numpy|torch)$", done.stderr, re.MULTILINE) == ["numpy"]
    for line in shown.splitlines():
        assert line.removesuffix("...").rstrip() in done.stdout


@pytest.mark.parametrize(
    ("family", "kind"), [("diffusion", "lerobot"), ("pi05", "lerobot"), ("nvidia", "groot"), ("original", "molmoact2")]
)
def test_inspect_finds_the_kind_and_prints_what_a_node_will_say(family, kind, saved, serve):
    printed = json.loads(CliRunner().invoke(inspect, [str(saved(family)), "--json"], catch_exceptions=False).stdout)
    served = serve(family).describe().meta

    assert printed["kind"] == kind
    for name in ("horizon", "dof", "history", "supports_rtc", "checkpoint", "chunk_hz"):
        assert printed[name] == getattr(served, name)


def test_inspect_finds_the_kind_of_a_model_on_the_hub(hub, saved):
    hub.repos["lab/molmo"] = saved("original")
    result = CliRunner().invoke(inspect, ["lab/molmo"], catch_exceptions=False)
    assert re.search(r"^kind +molmoact2$", result.stdout, re.MULTILINE)


def test_the_docs_example_of_guidance_runs(serve):
    names = {"bus": serve("smolvla"), **vars(scene())}
    exec(re.search(r"```python\n([^`]*)```", DOCS)[1], names)
    assert (names["chunk"].actions.shape, names["chunk"].guidance.applied) == ((50, 6), True)
