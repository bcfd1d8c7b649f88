"""Foreign clients and a swap."""

import pytest

from nori_bridges.serving import unreset
from tests.support.bridges import http_bridge
from tests.support.bus import eventually, refused

pytestmark = pytest.mark.slow


def test_a_laptop_takes_the_new_version_after_a_pause_and_is_refused_a_changed_contract(lab, monkeypatch):
    monkeypatch.setattr(unreset, "PAUSE_S", 600)
    laptop = http_bridge(lab.rig, lab.serve(pick=1, place=10).node, "--policy=place")

    def post():
        return laptop.post("/act", json={"images": [], "state": [0, 0], "instruction": "go"})

    assert post().json()["actions"][0] == [10, 10]
    lab.save("place", 20)
    lab.admin.reload()
    assert post().json()["actions"][0] == [10, 10]
    monkeypatch.setattr(unreset, "PAUSE_S", 0)
    eventually(lambda: list(lab.pids("place")) == [2])
    assert post().json()["actions"][0] == [20, 20]

    lab.save("place", 30, meta={"chunk_hz": 10})
    lab.admin.reload()
    assert "chunk_hz changed" in eventually(lambda: laptop.get("/health").json()["error"])
    assert not post().is_success
    with refused("bad_request", "did you mean place"):
        http_bridge(lab.rig, lab.node, "--policy=plaice")


def test_lerobots_plug_in_takes_the_new_version_at_its_next_episode(lab):
    torch = pytest.importorskip("torch")
    pytest.importorskip("lerobot")
    from nori_bridges.lerobot_policy.configuration_nori_bus import NoriBusConfig
    from nori_bridges.lerobot_policy.modeling_nori_bus import NoriBusPolicy

    node, keys = lab.serve(pick=1, place=10).node.address, str(lab.rig.bundle("arm1"))
    policy = NoriBusPolicy(NoriBusConfig(node=node, keys=keys, policy="place", n_action_steps=1, timeout_s=60))

    def step():
        return policy.select_action({"observation.state": torch.zeros(1, 2)})[0, 0]

    assert step() == 10
    lab.save("place", 20)
    lab.admin.reload()
    assert step() == 10
    policy.reset()
    assert step() == 20
    lab.save("place", 30, meta={"units": "radians"})
    lab.admin.reload()
    policy.reset()
    with refused("bad_output", "units changed"):
        step()
