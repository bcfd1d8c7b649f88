"""The examples of the core's pages, run as they stand."""

import os
import subprocess
import sys

from tests.support.commands import bus_variables, nori_bus
from tests.support.docs import documented_block


def run_python(code, *arguments, env=()):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, env={**os.environ, **dict(env)})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_plain_pyzmq_client_gets_a_chunk(rig):
    code = documented_block("protocol.md", "zmq.REQ")
    assert "nori" not in code
    assert "[0.5 0.5 0.5 0.5 0.5 0.5]" in run_python(code, rig.node().address, rig.bundle("arm1"))


def test_the_readme_example(rig):
    given = "import numpy as np; rgb, state = np.zeros((48, 64, 3), np.uint8), np.zeros(6)\n"
    code = given + documented_block("../README.md", "with Client()") + "print(chunk.actions.shape)"
    assert run_python(code, env=bus_variables(rig, rig.node())) == "(5, 6)\n"


def test_the_client_example(rig):
    code = documented_block("client.md", "with Client()")
    assert run_python(code, env=bus_variables(rig, rig.node())) == "(5, 6) at 15.0 Hz\n"


def test_the_key_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for line in documented_block("keys.md", "keys revoke").splitlines():
        assert nori_bus(*line.partition("#")[0].split()[1:], cwd=tmp_path).returncode == 0
    assert sorted(path.stem for path in (tmp_path / "nori-bus/keys/clients").iterdir()) == ["admin", "arm1"]
