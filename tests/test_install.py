"""nori-bus as users install it: not editable, in an environment of its own, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.commands import ROOT

UV = Path(sys.executable).with_name("uv")
PINS = ("--constraint", ROOT / "constraints/demo.txt")
PACKAGES = ("nori_bus", "adapters/nori_adapters", "bridges/nori_bridges", "foreign/nori_foreign")


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy, since a build leaves files behind."""
    generated = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "out")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=generated)


def check_the_install(folder):
    """Every command can be imported with no other extra, and the demo reaches its target."""
    command = folder / "env/bin/nori-bus"
    for group in ((), ("bridge",)):
        assert "cannot be imported" not in run(command, *group, "--help", cwd=folder)
    assert json.loads(run(command, "demo", "--episodes=1", "--json", cwd=folder))["successes"] == 1


def test_the_wheel_holds_the_packages_alone_and_runs_the_demo(source, tmp_path):
    files = {
        file.relative_to(package.parent).as_posix()
        for package in map(source.joinpath, PACKAGES)
        for file in package.rglob("*")
        if file.is_file()
    }
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=source)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files

    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", *PINS, f"{wheel}[onnx]", cwd=tmp_path)
    check_the_install(tmp_path)


@pytest.mark.slow
def test_pip_installs_from_a_git_url_and_runs_the_demo(source, tmp_path):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    run("git", *author, "commit", "--message=Copy", cwd=source)

    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    url = source.as_uri().replace("file://", "git+file://localhost")  # pip 23 refuses one with no host
    run(tmp_path / "env/bin/pip", "install", *PINS, f"nori-bus[onnx] @ {url}", cwd=tmp_path)
    shutil.rmtree(source)
    check_the_install(tmp_path)
