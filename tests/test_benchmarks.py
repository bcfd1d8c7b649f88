import os
import subprocess
import sys

import psutil
import pytest

import benchmarks
from nori_bus.node.transport import allocator
from tests.support.commands import ROOT


def test_the_benchmarks_tune_the_allocator_as_a_node_does(monkeypatch):
    calls = []
    monkeypatch.setattr(allocator, "_libc", type("Libc", (), {"mallopt": lambda _, value: calls.append(str(value))}))
    allocator.keep_freed_frames()
    assert calls == list(benchmarks.ALLOCATOR.values())


@pytest.mark.skipif(sys.platform != "linux", reason="the tuning is glibc's")
def test_a_peer_starts_with_that_tuning():
    env = {name: value for name, value in os.environ.items() if name not in benchmarks.ALLOCATOR}
    command = [sys.executable, "-m", "benchmarks.curve_floor"]
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE) as peer:
        try:
            assert int(peer.stdout.readline())
            assert psutil.Process(peer.pid).environ()["MALLOC_TRIM_THRESHOLD_"] == str(2**25)
        finally:
            peer.kill()
