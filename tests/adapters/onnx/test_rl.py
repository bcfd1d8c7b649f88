"""RL policies through the onnx kind. Most graphs here give their state as their logits."""

import math

import numpy as np
import pytest

from nori_bus import Observation
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.models.graphs import write_echo, write_graph

SHARES = [0.2, 0.5, 0.3]
# Draws an action with ONNX Runtime's own generator, and gives its probability.
DRAWING = (
    "(float[N, 3] x) => (int64[N, 1] a, float[N, 1] p, float[N, 3] y)",
    "y = Identity(x) a = Multinomial<dtype = 7>(x) s = Softmax(x) p = GatherElements<axis = 1>(s, a)",
)


def load(model, **settings):
    return build_adapter("onnx", {"model": model, **settings})


def seen(state, seed=0, **options):
    return Observation(state=np.float32(state), seed=seed, options=options)


def draws(adapter, state, count=2000):
    predictions = [adapter.act(seen(state, seed)) for seed in range(count)]
    return np.concatenate([one.actions for one in predictions]), [one.info["probability"] for one in predictions]


def test_discrete_actions_follow_the_logits_and_the_seed(tmp_path):
    adapter = load(write_echo(tmp_path, 3, choices=[3]))
    assert (adapter.meta.horizon, adapter.meta.dof, adapter.meta.cameras) == (1, 1, ())
    actions, probabilities = draws(adapter, np.log(SHARES))
    np.testing.assert_allclose(np.bincount(actions[:, 0].astype(int)) / 2000, SHARES, atol=0.03)
    np.testing.assert_allclose(probabilities, np.take(SHARES, actions[:, 0].astype(int)), atol=1e-6)
    np.testing.assert_array_equal(draws(adapter, np.log(SHARES), 50)[0], actions[:50])


def test_a_tuple_may_mix_discrete_and_continuous_actions(tmp_path):
    adapter = load(write_echo(tmp_path, 7, choices=[3, 2], continuous=1))
    state = [*np.log(SHARES), *np.log([0.9, 0.1]), 4, math.log(2)]
    actions, probabilities = draws(adapter, state)
    assert (actions[:, 2].mean(), actions[:, 2].std()) == pytest.approx((4, 2), abs=0.15)
    first, second, third = actions[0]
    density = math.exp(-((third - 4) ** 2) / 8) / (2 * math.sqrt(math.tau))
    assert probabilities[0] == pytest.approx(SHARES[int(first)] * [0.9, 0.1][int(second)] * density)

    assert adapter.act(seen(state, deterministic=True)).actions.tolist() == [[1, 0, 4]]
    assert adapter.distribution(seen(state)) == {
        "samples": 0,
        "actions": [
            {"choices": [0, 1, 2], "probabilities": pytest.approx(SHARES)},
            {"choices": [0, 1], "probabilities": pytest.approx([0.9, 0.1])},
            {"mean": 4, "std": pytest.approx(2)},
        ],
    }


def test_logits_take_one_forward_pass(tmp_path, monkeypatch):
    adapter = load(write_graph(tmp_path, *DRAWING, state="x", actions="a", probability="p", logits="y"))
    runs, run = [], adapter._graph.run
    monkeypatch.setattr(adapter._graph, "run", lambda feed: runs.append(len(feed["x"])) or run(feed))
    assert adapter.distribution(seen(np.log(SHARES)))["actions"][0]["probabilities"] == pytest.approx(SHARES)
    likeliest = adapter.act(seen(np.log(SHARES), deterministic=True))
    assert (likeliest.actions.tolist(), likeliest.info) == ([[1]], {"probability": pytest.approx(0.5), "samples": 0})
    assert runs == [1, 1]


def test_a_graph_that_draws_for_itself_still_follows_the_seed_and_batches(tmp_path):
    adapter = load(write_graph(tmp_path, *DRAWING, state="x", actions="a", probability="p", logits="y"))
    alone, _ = draws(adapter, [0, 0, 0], 16)
    together = adapter.act_batch([seen([0, 0, 0], seed) for seed in range(adapter.max_batch)])
    assert [one.actions[0].tolist() for one in together] == alone.tolist()
    assert len(np.unique(alone)) == 3


def test_with_no_logits_it_samples_until_the_probabilities_add_up(tmp_path):
    adapter = load(write_graph(tmp_path, *DRAWING, state="x", actions="a", probability="p"))
    found = adapter.distribution(seen(np.log(SHARES)))
    assert found["actions"] == [{"choices": [0, 1, 2], "probabilities": pytest.approx(SHARES)}]
    assert 0 < found["samples"] < 1024
    likeliest = adapter.act(seen(np.log(SHARES), deterministic=True))
    assert (likeliest.actions.tolist(), likeliest.info["probability"]) == ([[1]], pytest.approx(0.5))
    assert f"{likeliest.info['samples']} samples" in likeliest.warnings[0]


def test_with_no_probability_either_it_counts_up_to_a_bound(tmp_path):
    adapter = load(write_graph(tmp_path, *DRAWING, state="x", actions="a"))
    assert adapter.act(seen([0, 0, 0])).info["probability"] is None
    found = adapter.distribution(seen(np.log(SHARES)))
    assert (found["samples"], found["actions"][0]["probabilities"]) == (1024, pytest.approx(SHARES, abs=0.1))
    assert adapter.distribution(seen([0, 0, 0], samples=70))["samples"] == 70
    with refused("bad_input", "samples must be 1 to 16384"):
        adapter.distribution(seen([0, 0, 0], samples=10**9))


@pytest.mark.parametrize(("logits", "probability"), [({}, 1.0), ({"logits": "y"}, 0.5)])
def test_a_greedy_graph_stays_greedy(tmp_path, logits, probability):
    graph = "(float[N, 3] x) => (int64[N, 1] a, float[N, 3] y)", "y = Identity(x) a = ArgMax<axis = 1>(x)"
    actions, probabilities = draws(
        load(write_graph(tmp_path, *graph, state="x", actions="a", **logits)), np.log(SHARES), 20
    )
    assert (actions.tolist(), probabilities) == ([[1]] * 20, pytest.approx([probability] * 20))


def test_logits_that_do_not_explain_the_graphs_probability_are_not_used(tmp_path):
    """SAC squashes its draws, and its logits look like any normal distribution's."""
    graph = (
        "(float[N, 1] x) => (float[N, 1] a, float[N, 1] p, float[N, 2] y)",
        "y = Concat<axis = 1>(x, x) z = RandomNormalLike(x) u = Add(x, z) a = Tanh(u) p = Sigmoid(z)",
    )
    adapter = load(write_graph(tmp_path, *graph, state="x", actions="a", probability="p", logits="y"))
    assert np.abs(draws(adapter, [3], 100)[0]).max() <= 1
    found = adapter.distribution(seen([3]))
    assert (found["samples"], found["actions"][0]["mean"]) == (1024, pytest.approx(0.97, abs=0.03))


def test_masked_choices_are_never_drawn(tmp_path):
    graph = "(float[N, 3] x) => (float[N, 3] y)", "y = Log(x)"
    adapter = load(write_graph(tmp_path, *graph, state="x", logits="y", choices=[3]))
    assert set(draws(adapter, [1, 0, 1], 200)[0][:, 0]) == {0, 2}
    for ability in (adapter.act, adapter.distribution):
        with refused("bad_output", "every choice masked"):
            ability(seen([0, 0, 0]))


def test_deterministic_is_a_setting_that_a_call_can_overrule(tmp_path):
    adapter = load(write_echo(tmp_path, 3, choices=[3]), deterministic="true")
    assert set(draws(adapter, np.log(SHARES), 30)[0][:, 0]) == {1}
    assert len({adapter.act(seen([0, 0, 0], seed, deterministic=False)).actions.item() for seed in range(30)}) == 3


@pytest.mark.parametrize(
    ("manifest", "code", "words"),
    [
        ({"logits": "y"}, "bad_setting", "take 0 logits, and the graph gives 3"),
        ({"logits": "y", "choices": [2, 2]}, "bad_setting", "take 4 logits"),
        ({"logits": "y", "actions": "a", "choices": [1, 2]}, "bad_setting", "do not fit 1 discrete"),
        ({"logits": "z", "choices": [3]}, "load_failed", "no output z"),
        ({"actions": "a", "choices": [3]}, "load_failed", "must name the logits output"),
        ({"actions": "a", "probability": "y"}, "load_failed", "not one value"),
        ({}, "load_failed", "must name the output"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(tmp_path, manifest, code, words):
    with refused(code, words):
        load(write_graph(tmp_path, *DRAWING, state="x", **manifest))


def test_on_the_bus_a_wrong_shape_and_a_lacking_ability_are_named(rig, tmp_path):
    bus = rig.client(rig.node("onnx", model=write_echo(tmp_path / "rl", 3, choices=[3])))
    bus.publish_state(np.log(SHARES))
    assert bus.act(options={"deterministic": True}).info["probability"] == pytest.approx(0.5)
    assert bus.call("distribution", state=[0, 0, 0]).data["actions"][0]["probabilities"] == pytest.approx([1 / 3] * 3)
    with refused("bad_input", "has 2 values", "takes 3"):
        bus.call("distribution", state=[0, 0])
    with refused("bad_input", "needs a state of 3 values"):
        bus.call("distribution")
    with refused("unsupported", "cannot chat", "act, distribution"):
        bus.call("chat", "hello")

    chunks = write_graph(tmp_path / "chunks", *DRAWING, state="x", actions="y")
    with refused("unsupported", "cannot distribution"):
        rig.client(rig.node("onnx", model=chunks)).call("distribution", state=[0, 0, 0])
