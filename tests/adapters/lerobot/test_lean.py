"""`fast=true` on a VLA: lean layers give LeRobot's chunk, or the node says why it does without them."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from nori_adapters.lerobot import LeRobotAdapter
from nori_bus import Continuation, Observation
from tests.support import checkpoints
from tests.support.checkpoints import CAMERAS, STD
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.groot import build_groot_base
from tests.support.checkpoints.reference import load_lerobot, scene, whole_chunk

FAMILIES = ["pi05", "pi0", "smolvla", "groot"]
QUICK_FOR_ONE = ["pi05", *(pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES[1:])]
LONG = "fold the towel twice, then put it on the top shelf of the cupboard by the door, and close the cupboard"
TOLERANCE = 2e-3  # degrees, which is 1e-4 of the joints' spread


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    import torch._dynamo  # noqa: F401  # first, or it would take the variable for the rest of the process

    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Like `saved`, but no norm is 1 and no bias 0, and GR00T has every kind of layer."""

    @functools.cache
    def build(family, **changes):
        import torch
        from safetensors.torch import load_file, save_file

        root = tmp_path_factory.mktemp(family)
        if family == "groot":
            changes["base_model_path"] = str(deeper_groot(root / "deeper"))
        else:
            changes["num_steps" if family == "smolvla" else "num_inference_steps"] = 3
        folder = checkpoints.build(family, root, **changes)
        weights = load_file(folder / "model.safetensors")
        moved = {name: of + 0.1 * torch.randn_like(of) * (of.ndim == 1) for name, of in weights.items()}
        save_file(moved, folder / "model.safetensors", metadata={"format": "pt"})
        return folder

    return build


def deeper_groot(root):
    from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config

    from tests.support.checkpoints.common import redraw

    folder = build_groot_base(root)
    with edited_json(root / "qwen" / "config.json") as qwen:
        qwen["text_config"] |= {"num_attention_heads": 4}
        qwen["vision_config"] |= {"deepstack_visual_indexes": [0, 1]}
    config = GR00TN17Config.from_pretrained(folder)
    config.diffusion_model_cfg["num_layers"] = 4
    redraw(GR00TN17(config, load_backbone_weights=False)).save_pretrained(folder)
    return folder


def loaded(folder, **settings):
    adapter = LeRobotAdapter(str(folder), device="cpu", chunk_hz=30, **settings)
    adapter.load()
    return adapter


def lean(folder, **settings):
    """With no recording, which the tests through a node cover. SmolVLA is lean on a CPU only with one."""
    adapter = loaded(folder, fast=True, graphs="smolvla" in str(folder), **settings)
    assert adapter.meta.runtime["layers"] == "lean"
    return adapter


def observation(seed, instruction="pick up the cup", cameras=CAMERAS, **more):
    now = scene(seed, cameras=cameras)
    return Observation(images=now.images, state=now.state, instruction=instruction, seed=seed, **more)


def left_of(prediction, delay):
    return Continuation(actions=prediction.actions[4:], model_rows=prediction.model_rows[4:], delay=delay)


def assert_same_chunks(adapter, plain, observations):
    for each in observations:
        np.testing.assert_allclose(adapter.act(each).actions, plain.act(each).actions, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("family", QUICK_FOR_ONE)
def test_a_node_serves_guided_calls_from_the_lean_layers_under_a_recording(family, trained, serve):
    from lerobot.configs import RTCAttentionSchedule
    from lerobot.policies.rtc import RTCConfig
    from torch import tensor

    folder = trained(family)
    client, now = serve(family, folder, fast=True, graphs=True), replace(scene(1, (64, 64)), instruction="wipe it")
    first = scene(0, (64, 64)).act(client)
    assert {"fast": "true", "layers": "lean", "graphs": "cpu"}.items() <= first.meta.runtime.items()
    assert first.info["graph"]
    np.testing.assert_allclose(first.actions, whole_chunk(load_lerobot(folder), scene(0, (64, 64))), atol=TOLERANCE)

    for delay in (2, 5):
        left = first.continuation(4, delay)
        guided = now.act(client, continuation=left)
        rows = guided.guidance.execution_horizon
        rtc = RTCConfig(execution_horizon=rows, prefix_attention_schedule=RTCAttentionSchedule.EXP)
        prefix = {"prev_chunk_left_over": tensor(left.model_rows[None, :rows]), "inference_delay": delay}
        assert guided.guidance.applied and guided.info["graph"]
        wanted = whole_chunk(load_lerobot(folder, rtc_config=rtc), now, **prefix)
        np.testing.assert_allclose(guided.actions, wanted, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_other_prompts_steps_cameras_and_mixed_batches_give_lerobots_chunks(family, trained):
    folder = trained(family)
    adapter, plain = lean(folder, max_batch=2), loaded(folder, fast=False)
    others = [observation(1, LONG), observation(2, ""), observation(3, options={"num_steps": 7})]
    if family != "groot":
        others.append(observation(4, cameras=CAMERAS[1:]))
    assert_same_chunks(adapter, plain, others)

    batch = [observation(5, "wave"), observation(6, LONG, continuation=left_of(plain.act(observation(0)), 3))]
    assert adapter.max_batch == 2
    for together, each in zip(adapter.act_batch(batch), batch, strict=True):
        np.testing.assert_allclose(together.actions, plain.act(each).actions, rtol=0, atol=TOLERANCE)


def test_a_pi05_that_was_trained_with_delays_holds_its_rows_as_lerobot_does(trained):
    folder = trained("pi05", rtc_training_max_delay=4)
    plain = loaded(folder, fast=False)
    last = plain.act(observation(0))
    assert_same_chunks(lean(folder), plain, [observation(1, continuation=left_of(last, delay)) for delay in (3, 6)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"attention_mode": "self_attn"},
        {"self_attn_every_n_layers": -1, "num_expert_layers": 1},
        {"prefix_length": 200, "pad_language_to": "max_length", "empty_cameras": 1},
    ],
)
def test_smolvlas_other_layouts(changes, trained):
    folder = trained("smolvla", **changes)
    assert_same_chunks(lean(folder), loaded(folder, fast=False), [observation(1), observation(2, cameras=CAMERAS[:1])])


@pytest.mark.parametrize("family", QUICK_FOR_ONE)
def test_in_bfloat16_they_are_within_one_and_a_half_times_lerobots_own_error(family, trained):
    folder = trained(family)
    adapters = lean(folder, dtype="bfloat16"), loaded(folder, dtype="bfloat16"), loaded(folder, dtype="float32")
    ours, theirs, exact = (np.array([each.act(observation(n)).actions for n in range(10, 14)]) for each in adapters)

    assert adapters[0].meta.runtime["dtype"] == "bfloat16"
    assert 1e-4 < np.std((ours - exact) / STD) <= 1.5 * np.std((theirs - exact) / STD)


def test_the_float32_reference_is_that_of_a_float32_copy_and_changes_no_weight(trained):
    import torch

    from nori_adapters._speed.lean.reference import in_float32

    policy, *processors = lerobot = load_lerobot(trained("pi05"), dtype=torch.bfloat16)
    before = {name: (weight.dtype, weight.data_ptr()) for name, weight in policy.named_parameters()}
    rounded = whole_chunk(lerobot, scene())
    with in_float32():
        reference = whole_chunk(lerobot, scene())
    assert {name: (weight.dtype, weight.data_ptr()) for name, weight in policy.named_parameters()} == before

    exact = whole_chunk((policy.float(), *processors), scene())
    assert np.abs(reference - exact).max() < TOLERANCE < np.abs(rounded - exact).max() / 10


@pytest.mark.parametrize(("mistake", "dtype"), [(0.9, "bfloat16"), (0.999, "float32"), (np.nan, "float32")])
def test_layers_that_differ_leave_the_policy_exactly_as_it_was(mistake, dtype, trained, logged, monkeypatch):
    from nori_adapters._speed.lean import arithmetic

    monkeypatch.setattr(
        arithmetic, "_add", lambda x, change, gate: x + mistake * change * (1 if gate is None else gate)
    )
    folder = trained("pi05")
    adapter = loaded(folder, fast=True, dtype=dtype)

    assert "falling back from fast=true" in logged.text and "differ from float32's by" in logged.text
    plain = loaded(folder, dtype=dtype)
    assert adapter.meta.runtime == plain.meta.runtime
    np.testing.assert_array_equal(adapter.act(observation(1)).actions, plain.act(observation(1)).actions)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("lora", "do not cover PEFT layers; merge"),
        ("image tokens", "do not cover add_image_special_tokens=True"),
        ("memory", "do not cover use_proprioceptive_memory=True"),
        ("no compiler", "there is no C compiler (g++ or clang++); install g++"),
    ],
)
def test_what_they_cannot_run_is_served_plainly_with_the_reason(case, reason, saved, tmp_path, logged, monkeypatch):
    folder, settings = saved("pi05", num_inference_steps=2), {}
    if case == "lora":
        folder, settings = checkpoints.build_lora(saved("smolvla", num_steps=2), tmp_path / "lora"), {"graphs": True}
    elif case == "image tokens":
        folder, settings = saved("smolvla", num_steps=2, add_image_special_tokens=True), {"graphs": True}
    elif case == "memory":
        folder = saved("pi05", num_inference_steps=2, use_proprioceptive_memory=True, memory_frames=1)
    else:
        monkeypatch.delenv("TORCH_COMPILE_DISABLE")
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
        monkeypatch.delenv("CXX", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    adapter = loaded(folder, fast=True, **settings)

    assert "falling back from fast=true" in logged.text and reason in logged.text
    assert not {"fast", "layers"} & adapter.meta.runtime.keys()
    assert_same_chunks(adapter, loaded(folder), [observation(1)])


def test_on_a_cpu_smolvla_stays_exact(saved, logged):
    adapter = loaded(saved("smolvla", num_steps=2), fast=True)
    assert "fast=true changes nothing for a smolvla policy" in logged.text
    wanted = whole_chunk(load_lerobot(saved("smolvla", num_steps=2)), scene(7))
    np.testing.assert_array_equal(adapter.act(observation(7)).actions, wanted)
