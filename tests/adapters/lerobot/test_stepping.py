"""Policies that run only through `select_action`: each session gets what a control loop of its own would."""

import numpy as np
import pytest

from tests.support.bus import refused
from tests.support.checkpoints import CAMERAS
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.reference import frame, load_lerobot, scene


def control_loop(folder, scenes, rows):
    """LeRobot's own, with a new observation after each `rows` actions."""
    import torch

    policy, before, after = load_lerobot(folder)
    chunks = []
    with torch.inference_mode():
        for seed, step in enumerate(scenes):
            torch.manual_seed(seed)
            chunks.append(torch.cat([after(policy.select_action(before(frame(step)))) for _ in range(rows)]).numpy())
    return chunks


def assert_sessions_keep_their_own(rig, folder, cameras, rows, **settings):
    node = rig.node("lerobot", model=str(folder), **settings)
    episodes = {name: [scene(at + start, (64, 64), cameras) for at in range(3)] for name, start in (("a", 0), ("b", 9))}
    clients = {name: rig.client(node, name) for name in episodes}
    expected = {name: control_loop(folder, scenes, rows) for name, scenes in episodes.items()}
    for at in range(3):
        for name, client in clients.items():
            actions = episodes[name][at].act(client, seed=at).actions
            np.testing.assert_allclose(actions, expected[name][at], rtol=0, atol=1e-5)

    clients["a"].reset()
    afresh = episodes["a"][2].act(clients["a"], seed=0).actions
    np.testing.assert_allclose(afresh, control_loop(folder, episodes["a"][2:], rows)[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize(("changes", "rows"), [({}, 2), ({"n_action_repeats": 1, "n_action_steps": 3}, 3)])
def test_each_of_td_mpcs_plans_starts_from_that_sessions_last(changes, rows, rig, saved):
    assert_sessions_keep_their_own(rig, saved("tdmpc", **changes), ["observation.image"], rows)


def test_an_actor_gives_one_row(rig, saved):
    assert_sessions_keep_their_own(rig, saved("gaussian_actor"), CAMERAS, 1)


def test_temporal_ensembling_for_a_robot_that_calls_at_every_tick(rig, copied, serve):
    folder = copied("act")
    with refused("load_failed", "every_tick is for"):
        serve("act", folder, every_tick=True)
    with edited_json(folder / "config.json") as config:
        config.update(temporal_ensemble_coeff=0.01, n_action_steps=1)
    with refused("load_failed", "every_tick=true"):
        serve("act", folder)
    assert_sessions_keep_their_own(rig, folder, CAMERAS, 1, every_tick=True)
