"""`nori-bus serve`, started as the old container was."""

import httpx
import psutil
import pytest

from nori_bridges.http.container import model_from_variable
from nori_bus.sim import POLICY
from tests.support.bridges import TOKEN, act_body, b64, http_client, picture
from tests.support.bus import eventually, free_port, solid
from tests.support.commands import Child
from tests.support.docs import documented_command


def serve(rig, **variables):
    variables = {"NORI_INFER_TOKEN": TOKEN, "PORT": "0", **variables}
    return rig.enter_context(Child("nori-bus", "serve", "--host=127.0.0.1", env=variables))


def test_the_old_variables_start_both_and_a_signal_ends_both(rig):
    port = free_port()
    command = serve(rig, MODEL_KIND="ONNX", MODEL_PATH=str(POLICY), PORT=str(port))
    assert command.url == f"http://127.0.0.1:{port}"
    laptop = http_client(rig, command.url)
    reply = laptop.post("/act", json=act_body(images=[b64(picture(solid(height=64, width=64)))], state=[30, 90])).json()
    assert (reply["meta"]["joints"], len(reply["actions"])) == (["shoulder", "elbow"], 48)

    (node,) = psutil.Process(command.process.pid).children()
    command.process.terminate()
    assert command.process.wait(30) == 0, command.log
    assert not node.is_running()
    assert "node: " in command.log


@pytest.mark.slow
@pytest.mark.parametrize("marker", ["nori-bus serve  # on port 7860", "--keys keys"])
def test_the_how_to_gets_ready(rig, tmp_path, marker):
    words = documented_command("migration.md", marker)
    at = words.index("nori-bus")
    variables = dict(word.split("=") for word in words[:at]) | {"PORT": "0"}
    keys = rig.enter_context(Child(*documented_command("migration.md", "keys init"), cwd=tmp_path))
    keys.finish()
    on_loopback = ["--host=127.0.0.1", "--bind=tcp://127.0.0.1:0"]
    command = rig.enter_context(Child(*words[at:], *on_loopback, cwd=tmp_path, env=variables))
    url = command.url + httpx.URL(documented_command("migration.md", "curl")[-1]).path
    command.until(lambda: '"status":"ready"' in httpx.get(url, trust_env=False, timeout=60).text)


def test_it_ends_with_an_error_when_its_node_dies(rig):
    command = serve(rig, MODEL_KIND="fake")
    http_client(rig, command.url)
    psutil.Process(command.process.pid).children()[0].kill()
    assert command.process.wait(30) == 1
    assert "the node exited" in command.log


def test_with_no_token_it_does_not_start(rig):
    command = serve(rig, MODEL_KIND="fake", NORI_INFER_TOKEN="")
    assert eventually(command.process.poll, 60) == 1
    assert "set NORI_INFER_TOKEN" in command.log


@pytest.mark.parametrize(("kind", "expected"), [("molmoact2", None), ("lerobot", "org/policy"), ("fake", None)])
def test_model_path_counts_for_the_old_kinds_only_if_it_has_files(tmp_path, monkeypatch, kind, expected):
    monkeypatch.setenv("MODEL_PATH", "org/policy")
    assert model_from_variable(kind) == expected
    monkeypatch.setenv("MODEL_PATH", str(tmp_path))
    assert model_from_variable("pi05") is None
    (tmp_path / "config.json").touch()
    assert model_from_variable("pi05") == str(tmp_path)
