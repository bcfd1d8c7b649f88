"""A command that waits for a node says so, and why."""

import socket
import threading

import pytest

from nori_bus import Client
from nori_bus.client.waiting import wait_aloud
from tests.support.adapters import Script, Scripted
from tests.support.bus import refused
from tests.support.commands import Child
from tests.support.recordings import SAMPLE


@pytest.fixture
def nowhere():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{unused.getsockname()[1]}"


def test_replay_says_that_no_node_answers(nowhere):
    with Child("nori-bus", "replay", SAMPLE, "--check", "--insecure", "--node", nowhere) as child:
        assert child.until(lambda: "waiting up to 600 s for the node: nothing answers" in child.log)


def test_a_model_that_loads_is_waited_for_aloud(rig, monkeypatch, caplog):
    is_said = threading.Event()
    monkeypatch.setattr("nori_bus.client.waiting._QUIET_S", 1.0)
    monkeypatch.setattr(Scripted, "load", lambda self: is_said.wait(60))
    monkeypatch.setattr(caplog.handler, "filter", lambda record: "waiting up to" in record.msg and not is_said.set())
    script = Script()
    with Client(script.serve(rig).address, rig.bundle("arm1")) as bus:
        assert wait_aloud(bus, 60).joints == script.meta.joints
    assert "still loading" in caplog.text


def test_a_short_wait_just_fails(nowhere, caplog):
    with Client(nowhere, insecure=True) as bus, refused("unreachable"):
        wait_aloud(bus, 0.2)
    assert "waiting up to" not in caplog.text
