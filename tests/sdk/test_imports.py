"""What the SDK loads, and that the import rules in pyproject.toml can fail."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nori_bus import BusError, sdk
from tests.support.bus import refused
from tests.support.commands import ROOT

PACKAGES = ("nori_bus", "adapters/nori_adapters", "bridges/nori_bridges", "foreign/nori_foreign")
PLUG_INS, UPWARD = "Our plug-ins use only nori_bus and nori_bus.sdk", "Nothing imports upward"
VIOLATIONS = [
    ("nori_adapters/fake.py", "nori_bus.wire.codec", PLUG_INS),
    ("nori_bridges/gpct/app.py", "nori_bus.errors", PLUG_INS),
    ("nori_bridges/gpct/cli.py", "nori_bus.sdk._sockets", PLUG_INS),
    ("nori_foreign/tokens.py", "nori_bus.client.link", PLUG_INS),
    ("nori_bridges/gpct/context.py", "nori_bridges.chat.app", "Bridges share only what is in nori_bridges.serving"),
    ("nori_bus/launch/output.py", "nori_bus.cli.logs", UPWARD),
    ("nori_bus/client/clock.py", "nori_bus.robot.driver", UPWARD),
    ("nori_bus/__init__.py", "nori_bus.cli.logs", "Nothing imports the command line"),
    ("nori_bus/tools/text.py", "nori_bus.node.service", "Nothing reaches into the node"),
]


def test_each_rule_names_its_violation(tmp_path):
    for package in map(ROOT.joinpath, PACKAGES):
        shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    for path, imported, _ in VIOLATIONS:
        with (tmp_path / path).open("a") as file:
            file.write(f"def later():\n    import {imported}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", ROOT / "pyproject.toml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={**os.environ, "COLUMNS": "300"})
    assert done.returncode == 1
    _, *parts = re.split(r"^(.+)\n-{3,}$", done.stdout.partition("Broken contracts")[2], flags=re.MULTILINE)
    broken = dict(zip(parts[::2], parts[1::2], strict=True))
    for path, imported, rule in VIOLATIONS:
        importer = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        assert f"{importer} -> {imported}" in broken[rule], done.stdout


def test_a_commands_flags_load_neither_numpy_nor_zeromq():
    code = "import sys; from nori_bus.sdk import SECONDS, model_options, needs_extra, pairs; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "click" in loaded and {"numpy", "zmq"}.isdisjoint(loaded)


def test_the_page_lists_every_name_and_no_other_is_given():
    words = re.findall(r"`(\w+)", (ROOT / "docs/sdk.md").read_text())
    assert [name for name in sdk.__all__ if name not in words or getattr(sdk, name) is None] == []
    with pytest.raises(ImportError):
        from nori_bus.sdk import decode_at_node  # noqa: F401


def test_a_missing_library_is_blamed_on_the_plug_ins_own_extra():
    with refused("missing_extra", "run `pip install 'acme[can]'`"), sdk.needs_extra("can", "acme"):
        import acme_can  # noqa: F401


@pytest.mark.parametrize(("extra", "advice"), [("view", "3.11"), ("ray", "3.11"), ("lerobot", "3.12"), ("onnx", None)])
def test_an_extra_that_this_python_cannot_have_names_one_that_can(extra, advice, monkeypatch):
    with pytest.raises(BusError) as caught, monkeypatch.context() as patch:
        patch.setattr("nori_bus.errors.sys", SimpleNamespace(version_info=SimpleNamespace(minor=10)))
        with sdk.needs_extra(extra):
            import acme_can  # noqa: F401
    assert f"this needs the {extra} extra (no module acme_can)" in str(caught.value)
    assert re.findall(r"Python (\S+) or later \(this is 3.10\)", str(caught.value)) == ([advice] if advice else [])
