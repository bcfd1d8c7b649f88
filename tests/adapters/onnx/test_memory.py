"""Recurrent graphs, and graphs with several vector inputs."""

import json

import numpy as np
import onnxruntime
import pytest

from nori_bus import BusError, Observation
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.docs import documented_block
from tests.support.models.graphs import write_graph
from tests.support.recordings import run, write

# Layers first, as PyTorch has it. Its action is the sum of every state since the last reset.
SUM = (
    "(float[N, 2] obs, float[1, N, 2] h_in) => (float[N, 2] y, float[1, N, 2] h_out)",
    "h_out = Add(obs, h_in) zero = Constant<value_ints = [0]>() y = Squeeze(h_out, zero)",
)
TWO_VECTORS = ("(float[N, 2] qpos, float[N, 1] qvel) => (float[N, 3] y)", "y = Concat<axis = 1>(qpos, qvel)")


def load(folder, graph=SUM, **manifest):
    return build_adapter("onnx", {"model": write_graph(folder, *graph, **{"state": "obs", "actions": "y"} | manifest)})


def renamed(into, out):
    return tuple(text.replace("h_in", into).replace("h_out", out) for text in SUM)


def sees(value, memory, **more):
    return Observation(state=np.float32([value, value]), memory=memory, **more)


def first(answer):
    return answer.actions[0, 0]


def test_each_session_of_a_node_has_its_own_memory_until_its_reset(rig, tmp_path):
    bus = rig.client(rig.node("onnx", model=write_graph(tmp_path, *SUM, state="obs", actions="y")))
    assert bus.wait_ready().extra == {"memory": ["h_in"]}

    def act(value, session):
        return first(bus.act(state=[value, value], session=session))

    assert [act(10, "a"), act(1, "b"), act(10, "a"), act(1, "b")] == [10, 1, 20, 2]
    bus.reset("a")
    assert [act(10, "a"), act(1, "b")] == [10, 3]


@pytest.mark.parametrize(
    ("names", "manifest"),
    [
        (("state_in_0", "state_out_0"), {}),
        (("recurrent_in", "recurrent_out"), {}),
        (("h0", "hn"), {}),
        (("carry", "next"), {"memory": {"carry": "next"}}),
    ],
)
def test_memory_is_found_by_its_usual_names_or_the_manifest(tmp_path, names, manifest):
    adapter, memory = load(tmp_path, renamed(*names), **manifest), {}
    assert [first(adapter.act(sees(5, memory))) for _ in range(3)] == [5, 10, 15]


def test_an_lstm_in_batches_equals_one_run_over_the_whole_sequence(tmp_path):
    random = np.random.default_rng(0)

    def weights(name, *shape):
        values = ", ".join(f"{value:.3f}" for value in random.normal(size=np.prod(shape)))
        return f"{name} = Constant<value = float{list(shape)} {{{values}}}>()"

    graph = (
        "(float[N, T, 2] obs, float[1, N, 3] h_in, float[1, N, 3] c_in)"
        " => (float[N, 3] y, float[1, N, 3] h_out, float[1, N, 3] c_out)",
        f"{weights('w', 1, 12, 2)} {weights('r', 1, 12, 3)} x = Transpose<perm = [1, 0, 2]>(obs)"
        ' all, h_out, c_out = LSTM<hidden_size = 3>(x, w, r, "", "", h_in, c_in)'
        " zero = Constant<value_ints = [0]>() y = Squeeze(h_out, zero)",
    )
    adapter = load(tmp_path, graph)
    assert adapter.max_batch == 16
    states, memories = random.normal(size=(4, 6, 2)).astype(np.float32), [{}, {}, {}, {}]
    for step in states.swapaxes(0, 1):
        answers = adapter.act_batch([Observation(state=s, memory=m) for s, m in zip(step, memories, strict=True)])
    zeros = np.zeros((1, 4, 3), np.float32)
    whole = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        ["y"], {"obs": states, "h_in": zeros, "c_in": zeros}
    )
    np.testing.assert_allclose([answer.actions[0] for answer in answers], whole[0], atol=1e-6)


def test_two_calls_of_one_session_in_a_batch_run_in_turn(tmp_path):
    a, b = {}, {}
    answers = load(tmp_path).act_batch([sees(1, a), sees(10, b), sees(1, a), sees(1, a), sees(10, b)])
    assert list(map(first, answers)) == [1, 10, 2, 3, 20]
    assert [answer.info["remembered_calls"] for answer in answers] == [0, 0, 1, 2, 1]


def test_a_graph_that_mixes_its_items_memories_is_not_batched(tmp_path):
    body = "mean = ReduceMean<axes = [1]>(h_in) " + SUM[1].replace("h_in", "mean")
    assert load(tmp_path, (SUM[0], body)).max_batch == 1


def test_a_failed_call_is_not_remembered_and_costs_its_batch_nothing(tmp_path):
    adapter, a, b = load(tmp_path), {}, {}
    adapter.act_batch([sees(1, a), sees(10, b)])
    good, overflow = adapter.act_batch([sees(1, a), sees(np.inf, b)])
    assert (first(good), first(overflow)) == (2, np.inf)
    with refused("timeout"):
        adapter.act(sees(10, b, timeout_s=0))
    assert list(map(first, adapter.act_batch([sees(1, a), sees(10, b)]))) == [3, 20]


def test_an_rl_policy_remembers_an_act_once_and_a_distribution_never(tmp_path):
    adapter, a, b = load(tmp_path, actions=[], logits="y", choices=[2]), {}, {}
    left = Observation(state=np.float32([1, 0]), memory=a)
    _, refusal = adapter.act_batch([left, sees(1, b, options={"deterministic": "perhaps"})])
    assert isinstance(refusal, BusError)
    assert b == {}
    for _ in range(2):
        assert adapter.distribution(left)["actions"][0]["probabilities"][0] == pytest.approx(1 / (1 + np.exp(-2)))


def test_replay_repeats_whole_episodes_and_skips_those_whose_start_it_lacks(rig, tmp_path):
    model = write_graph(tmp_path / "model", *SUM, state="obs", actions="y")
    bus = rig.client(rig.node("onnx", model=model))
    bus.wait_ready()
    with bus.subscribe("*/calls", depth=16) as calls:
        for _ in range(2):
            for value in (1, 2, 3):
                bus.act(state=[value, value])
            bus.reset()
        heard = [calls.get(5) for _ in range(6)]
    for name, kept, acts in (("whole", heard, 6), ("late", heard[1:], 3), ("gap", heard[:4] + heard[5:], 4)):
        path = write(tmp_path / f"{name}.mcap", kept)
        report = json.loads(run("replay", path, "--kind", "onnx", "--model", model, "--json").stdout)
        assert (report["passed"], report["identical_acts"]) == (True, acts)
        assert report["skipped"].get("remembering acts that are not replayed", 0) == len(kept) - acts


@pytest.mark.parametrize(
    ("state", "names", "expected"),
    [
        (["qvel", "qpos"], (), [2, 3, 1]),
        ({"qpos": ["a", "b"], "qvel": ["c"]}, ("a", "b", "c"), [1, 2, 3]),
        ({"qvel": ["b"], "qpos": ["a", "b"]}, ("b", "a"), [2, 1, 1]),
    ],
)
def test_several_inputs_share_out_the_state(tmp_path, state, names, expected):
    adapter = load(tmp_path, TWO_VECTORS, state=state)
    assert adapter.meta.state_names == names
    assert adapter.act(Observation(state=np.float32([1, 2, 3][: adapter.meta.state_dim]))).tolist() == [expected]


def test_the_documented_manifest_with_memory(tmp_path):
    signature = "(float[2] qpos, float[2] qvel, float[2] carry) => (float[2] action, float[2] next_carry)"
    write_graph(tmp_path, signature, "next_carry = Add(carry, qvel) action = Add(qpos, next_carry)")
    (tmp_path / "policy.json").write_text('{"version": 1,' + documented_block("onnx.md", '"next_carry"') + "}")
    adapter, observation = build_adapter("onnx", {"model": str(tmp_path)}), Observation(state=np.float32([1, 2, 3, 4]))
    assert [adapter.act(observation).actions.tolist() for _ in range(2)] == [[[4, 6]], [[7, 10]]]


@pytest.mark.parametrize(
    ("graph", "manifest", "named"),
    [
        (SUM, {"noise": "h_in"}, "recurrent policy's memory"),
        (renamed("carry", "next"), {}, r"nothing feeds input carry.*recurrent.*unused outputs: next"),
        (SUM, {"memory": {"h_in": "h_uot"}}, "no output h_uot; did you mean h_out"),
        (SUM, {"memory": {"h_in": "h_out", "obs": "y"}}, "obs is fed twice"),
        ((SUM[0].replace("[1, N, 2] h_in", "[L, N, 2] h_in"), SUM[1]), {}, "only the batch axis of a memory"),
        (
            (
                "(float[1, 2] obs, float[T, 2] h_in) => (float[1, 2] y, float[U, 2] h_out)",
                "y = Identity(obs) h_out = Concat<axis = 0>(h_in, obs)",
            ),
            {},
            r"h_out has shape \(2, 2\), and cannot be the memory h_in",
        ),
        (TWO_VECTORS, {"state": "qpos"}, "nothing feeds input qvel.*in a list under state"),
        (TWO_VECTORS, {"state": {"qpos": ["a"], "qvel": ["b"]}}, "qpos takes 2 values, and 1 are named"),
    ],
)
def test_a_misfit_is_refused_by_name(tmp_path, graph, manifest, named):
    with pytest.raises(BusError, match=named):
        load(tmp_path, graph, **manifest)
