"""Each family's recorded path gives its plain path's actions, from the graphs that it had when it was ready."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_adapters._speed.proving import wants_graphs
from nori_bus import Continuation, Observation
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints.reference import load_lerobot, played_chunk, scene
from tests.support.recordings import recording, run

INSTRUCTIONS = ("stack the two bowls", "go", "move the spoon to the right of the plate")
KINDS = {"nvidia": "groot", "original": "molmoact2"}
TRAINED_SIZE, OTHER_SIZE = (64, 64), (72, 96)
FEW_STEPS = {"num_inference_steps": 3}  # a recording takes time for each
slow = pytest.mark.slow


@pytest.fixture
def load(saved):
    def load(family, changes=None, **settings):
        folder = saved(family, **changes or {})
        return build_adapter(KINDS.get(family, "lerobot"), {"model": str(folder), "dtype": "float32", **settings})

    return load


def observe(adapter, seed, size=OTHER_SIZE, **fields):
    now, before = (Observation(images=step.images, state=step.state) for step in (scene(seed, size), scene(9, size)))
    past = [before] * (adapter.meta.history - 1)
    return replace(now, instruction=INSTRUCTIONS[seed % 3], seed=100 + seed, past=past, **fields)


def left_of(last, rows, delay):
    model_rows = None if last.model_rows is None else last.model_rows[2 : 2 + rows]
    return Continuation(actions=last.actions[2 : 2 + rows], model_rows=model_rows, delay=delay)


def mixed_calls(adapter, size=OTHER_SIZE):
    """No two share frames, state, seed, delay or prefix length, and none shares them with the warm-up."""
    calls = [observe(adapter, seed, size) for seed in (10, 11)]
    if adapter.meta.supports_rtc:
        last = adapter.act(calls[0])
        for seed, (rows, delay) in enumerate([(20, 3), (1, 4), (9, 0), (12, 7)], 12):
            calls.append(observe(adapter, seed, size, continuation=left_of(last, rows, delay)))
    return calls


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in ("act", "groot", "original")),
        *((family, FEW_STEPS) for family in ("diffusion", "pi0", "molmoact2")),
        ("smolvla", {"num_steps": 3}),
        ("pi05", {**FEW_STEPS, "rtc_training_max_delay": 3}),
        pytest.param("nvidia", {}, marks=slow),
        pytest.param("diffusion", {"noise_scheduler_type": "DDPM"}, marks=slow),
        pytest.param("pi05", {"use_relative_actions": True}, marks=slow),
        pytest.param(
            "pi05", {"use_visual_memory": True, "memory_temporal_attention_every": 1, "memory_frames": 2}, marks=slow
        ),
    ],
)
def test_the_recorded_path_equals_the_plain_path(family, changes, load, logged):
    plain, fast = load(family, changes, fast=False), load(family, changes, graphs=True, fast=False)
    assert fast.meta.runtime.get("graphs") == fast.meta.runtime["device"].partition(":")[0], logged.text
    assert "graphs" not in plain.meta.runtime
    is_padded = family in ("smolvla", "groot", "nvidia", "molmoact2", "original")

    calls = mixed_calls(plain, TRAINED_SIZE if family in ("act", "diffusion") else OTHER_SIZE)
    for call in calls:
        replayed, expected = fast.act(call), plain.act(call)
        assert replayed.info["graph"] and replayed.guidance == expected.guidance
        np.testing.assert_allclose(replayed.actions, expected.actions, rtol=0, atol=1e-4 if is_padded else 0)
    np.testing.assert_array_equal(fast.act(calls[-1]).actions, replayed.actions)
    assert family == "act" or np.abs(fast.act(replace(calls[-1], seed=1)).actions - replayed.actions).max() > 0.01


@pytest.mark.parametrize(
    ("family", "changes", "dtype"),
    [
        ("groot", {}, "bfloat16"),
        pytest.param("groot", {}, "float32", marks=slow),
        pytest.param("original", {}, "bfloat16", marks=slow),
        pytest.param("pi05", {**FEW_STEPS, "rtc_training_max_delay": 3}, "float32", marks=slow),
    ],
)
def test_one_batch_mixes_instructions_delays_and_unguided_calls(family, changes, dtype, load, logged):
    adapter = load(family, changes, graphs=True, max_batch=4, dtype=dtype)
    assert adapter.max_batch == 4, logged.text
    calls = mixed_calls(adapter)
    for batch in (calls[1:4], [calls[0], *calls[3:]]):
        for call, shared in zip(batch, adapter.act_batch(batch), strict=True):
            alone = adapter.act(call)
            assert shared.info["graph"] and shared.guidance == alone.guidance
            error_deg = np.sqrt(np.square(shared.actions - alone.actions).mean())
            assert error_deg < (1e-4 if dtype == "float32" else 0.6)


def test_bfloat16_is_batched_but_an_exact_call_runs_alone(load, monkeypatch):
    adapter = load("smolvla", dtype="bfloat16", max_batch=4)
    engine, sizes = adapter._engine, []
    run_batch = engine.run
    monkeypatch.setattr(engine, "run", lambda requests: sizes.append(len(requests)) or run_batch(requests))
    calls = [observe(adapter, 0, options={"exact": True}), observe(adapter, 1), observe(adapter, 2)]
    results = adapter.act_batch(calls)

    assert (adapter.max_batch, sizes) == (4, [1, 2])
    np.testing.assert_array_equal(results[0].actions, adapter.act(calls[0]).actions)
    with refused("bad_input", "exact must be true or false"):
        adapter.act(replace(calls[0], options={"exact": "very"}))


def test_a_new_frame_size_is_served_plainly_at_once_and_from_a_graph_later(load, saved):
    adapter = load("act", graphs=True, fast=False)
    expected = played_chunk(load_lerobot(saved("act")), scene())
    call = Observation(images=scene().images, state=scene().state)
    first = adapter.act(call)
    assert adapter._engine.sampler.recorded.record()  # as a quiet spell would
    later = adapter.act(call)

    assert (first.info["graph"], later.info["graph"]) == (False, True)
    np.testing.assert_array_equal([first.actions, later.actions], [expected] * 2)


def test_a_policy_whose_python_reads_its_state_is_served_plainly(load, logged, monkeypatch):
    from lerobot.policies.act.modeling_act import ACTPolicy

    usual = ACTPolicy.predict_action_chunk

    def timid(policy, batch):
        return usual(policy, batch) * (0 if batch["observation.state"].abs().max() > 20 else 1)

    monkeypatch.setattr(ACTPolicy, "predict_action_chunk", timid)
    adapter = load("act", graphs=True)
    far_off = replace(observe(adapter, 0, TRAINED_SIZE), state=np.full(6, 1e4, np.float32))

    assert "its Python depends on observation.state, at test_families.py:" in logged.text
    assert "falling back from recorded graphs to the plain path" in logged.text
    assert "graphs" not in adapter.meta.runtime
    assert np.ptp(adapter.act(far_off).actions, axis=0).max() == 0


def test_graphs_that_guide_otherwise_than_lerobot_are_not_used(load, logged, monkeypatch):
    """As if a new LeRobot started GR00T from other rows."""
    from lerobot.policies.groot.modeling_groot import GrootPolicy

    usual = GrootPolicy._prepare_n1_7_rtc_inputs

    def halved(policy, inputs, inference_delay, prev_chunk_left_over):
        rows = None if prev_chunk_left_over is None else prev_chunk_left_over / 2
        return usual(policy, inputs, inference_delay=inference_delay, prev_chunk_left_over=rows)

    monkeypatch.setattr(GrootPolicy, "_prepare_n1_7_rtc_inputs", halved)
    assert "graphs" not in load("groot", graphs=True).meta.runtime
    assert "falling back from recorded graphs to the plain path: its normalised actions differ by" in logged.text


@slow
def test_a_recording_of_graphs_is_repeated_exactly(rig, saved, tmp_path):
    node = rig.node("lerobot", model=str(saved("groot")), graphs=True)
    bus, chunks = rig.client(node), []
    with recording(rig, node, path := tmp_path / "run.mcap"):
        for step in range(3):
            continuation = chunks[-1].continuation(4, step) if chunks else None
            chunks.append(scene(step).act(bus, seed=None, continuation=continuation))
    assert all(chunk.info["graph"] for chunk in chunks) and chunks[2].guidance.applied

    flags = ("--check", "--json", "--kind", "lerobot", "--model", saved("groot"), "--set", "graphs=true")
    assert json.loads(run("replay", path, *flags).stdout)["identical_acts"] == 3


@pytest.mark.parametrize(
    ("device", "fast", "graphs", "wanted"),
    [
        ("cuda:1", None, None, True),
        ("cuda", True, None, True),
        ("cuda", False, None, False),
        ("cuda", True, False, False),
        ("cpu", True, None, False),
        ("cpu", None, True, True),
    ],
)
def test_graphs_are_the_default_on_cuda_only(device, fast, graphs, wanted):
    assert wants_graphs(torch.device(device), fast, graphs) is wanted


def test_trainings_compile_flag_is_not_carried_into_serving(load, monkeypatch):
    from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig

    assert hasattr(DiffusionConfig, "compile_model")
    monkeypatch.setattr(torch, "compile", lambda model, **_: model)
    assert not load("diffusion", {"compile_model": True})._engine.policy.config.compile_model


@pytest.mark.parametrize("family", ["molmoact2", "original"])
def test_molmoact2_never_captures_its_own_graph_with_autocasts_cache_on(family, load, monkeypatch):
    from lerobot.policies.molmoact2.molmoact2_hf_model.inference import ActionCudaGraphManager

    states = []

    def note(manager, inputs):
        states.append((manager.enabled, torch.is_autocast_enabled("cpu"), torch.is_autocast_cache_enabled()))

    monkeypatch.setattr(ActionCudaGraphManager, "can_use_action_flow", note)
    adapter = load(family, dtype="bfloat16")
    adapter.act(observe(adapter, 0, options={"num_steps": 1}))
    assert states == [(True, True, False)]


@settings(max_examples=40)
@given(st.sampled_from(["ZEROS", "ONES", "LINEAR", "EXP"]), st.integers(0, 8), st.integers(1, 12), st.integers(0, 19))
def test_steering_is_lerobots_guidance_to_the_last_bit(schedule, delay, count, step):
    from lerobot.configs import RTCAttentionSchedule
    from lerobot.policies.rtc import RTCConfig, RTCProcessor

    from nori_adapters._common.steering import Steering, packed, soft_pull

    config, time = RTCConfig(prefix_attention_schedule=RTCAttentionSchedule[schedule]), 1 - step / 20
    torch.manual_seed(count)
    noisy, prefix = torch.randn(1, 12, 5), torch.randn(count, 3)
    steering = Steering.unpacked(packed([soft_pull(prefix, delay, 12, config)], (12, 5)), config)
    expected = RTCProcessor(config).denoise_step(noisy, prefix, delay, time, torch.sin, count)
    assert torch.equal(steering.denoise_step(noisy, time, torch.sin), expected)
