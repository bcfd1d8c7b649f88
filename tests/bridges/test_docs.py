"""The examples in docs/bridges.md and docs/migration.md."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nori_bus import Adapter
from nori_bus.plugins import ADAPTERS
from nori_bus.policy.settings import keyword_arguments
from tests.support.bridges import TOKEN, groot_bridge, http_bridge, molmoact2_bridge, openpi_bridge, openpi_python
from tests.support.docs import parsed_command

DOCS = Path(__file__).parents[2] / "docs"
TEXT = (DOCS / "bridges.md").read_text() + (DOCS / "migration.md").read_text()
LINES = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL))
NODES = [shlex.split(line) for line in re.findall(r"nori-bus (node [^&\n]*)", LINES)]


@pytest.mark.parametrize("port", ["7860", "8000", "5555", "8202"])
def test_each_client_gets_the_fake_policys_first_row(rig, monkeypatch, port):
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL) if port in block]
    monkeypatch.setenv("NORI_INFER_TOKEN", "" if port == "8202" else TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = {
        "7860": lambda node: str(http_bridge(rig, node).base_url),
        "8000": lambda node: openpi_bridge(rig, node),
        "5555": lambda node: groot_bridge(rig, node, "--camera", "third_person=front"),
        "8202": lambda node: str(molmoact2_bridge(rig, node).base_url),
    }[port](rig.node())
    command = [openpi_python() if port == "8000" else sys.executable, "-c", code.replace(port, url.rpartition(":")[2])]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert printed.stdout.startswith("[0.1"), printed.stderr


@pytest.mark.parametrize("arguments", NODES, ids=" ".join)
def test_no_node_is_refused_for_its_settings(arguments):
    given = parsed_command(arguments).params
    keyword_arguments(ADAPTERS.find(given["kind"], Adapter), {**given["settings"], "model": "x"}, ["chunk_hz", "model"])
