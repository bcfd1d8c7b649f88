"""The first release, installed from git history into an environment of its own."""

import subprocess
import sys
from pathlib import Path

from tests.support.commands import ROOT

FIRST_RELEASE = "e1196b2"


def install_first_release(folder):
    """Returns its Python. Run it outside the checkout, or it imports today's code."""
    uv, python = Path(sys.executable).with_name("uv"), folder / "venv/bin/python"
    (source := folder / "source").mkdir(parents=True)
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    install = (
        uv,
        "pip",
        "install",
        "--quiet",
        "--python",
        python,
        "--constraint",
        "constraints/demo.txt",
        ".[onnx,record]",
    )
    subprocess.run(install, cwd=source, check=True)
    return python
