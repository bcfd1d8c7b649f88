"""The lean layers through the real torch.compile, and the memory that their trial takes."""

import gc
import os
import shutil

import numpy as np
import pytest

from nori_adapters.lerobot import LeRobotAdapter
from nori_bus import Continuation, Observation
from tests.support import checkpoints
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.reference import load_lerobot, scene, whole_chunk
from tests.support.checkpoints.smolvlm import build_smolvlm

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def start(rig, folder, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TORCHINDUCTOR", "TORCH_COMPILE"))}
    settings = ["fast=true", "graphs=true", "device=cpu", "chunk_hz=30"]
    arguments = ["--kind=benchmarks.gpu.adapters:TinyPi", f"--model={folder}", *(f"--set={each}" for each in settings)]
    node = rig.process(*arguments, env=env | {"XDG_CACHE_HOME": str(rig.folder), **variables})
    client = rig.client(node, ready=False)
    client.wait_ready(timeout_s=3000)
    return node, client


def test_compiled_layers_serve_under_a_recording_and_a_second_start_builds_nothing(rig, saved):
    folder = saved("pi05", num_inference_steps=2)
    node, client = start(rig, folder)
    first = scene(0).act(client)
    guided = scene(1).act(client, continuation=first.continuation(4, 3))
    node.close()

    assert first.meta.runtime.get("layers") == "compiled", "".join(node.log)
    assert first.info["graph"] and guided.info["graph"] and guided.guidance.applied
    np.testing.assert_allclose(first.actions, whole_chunk(load_lerobot(folder), scene(0)), rtol=0, atol=2e-3)
    built = {path: path.stat().st_mtime for path in (rig.folder / "nori-bus" / "compiled").rglob("*.so")}
    assert built

    _, client = start(rig, folder)
    np.testing.assert_array_equal(scene(1).act(client, continuation=first.continuation(4, 3)).actions, guided.actions)
    assert {path: path.stat().st_mtime for path in (rig.folder / "nori-bus" / "compiled").rglob("*.so")} == built


def test_a_compiler_that_fails_leaves_the_plain_layers(rig, saved):
    folder = saved("pi05", num_inference_steps=2)
    node, client = start(rig, folder, CXX=shutil.which("false"))
    chunk = scene().act(client)

    assert "falling back from fast=true" in "".join(node.log) and "layers" not in chunk.meta.runtime
    np.testing.assert_allclose(chunk.actions, whole_chunk(load_lerobot(folder), scene()), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("family", "designs"), [("pi05", 3), ("pi0", 3), ("smolvla", 4), ("groot", 5)])
def test_each_design_is_traced_at_most_twice_and_serves_every_later_shape(
    family, designs, saved, monkeypatch, tmp_path
):
    """With a backend that only counts: which calls reach traced code is decided before any backend."""
    import torch

    from nori_adapters._speed.lean.layers import Layer

    counts = {"traced": 0, "ran traced": 0, "ran": 0}

    def counted(name, function):
        def call(*arguments):
            counts[name] += 1
            return function(*arguments)

        return call

    torch.compiler.reset()
    backend, real_compile = counted("traced", lambda graph, _: counted("ran traced", graph)), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **options: real_compile(function, backend=backend, **options)
    )
    monkeypatch.setattr(Layer, "run", counted("ran", Layer.run))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    folder = saved(family, **{"groot": {}, "smolvla": {"num_steps": 2}}.get(family, {"num_inference_steps": 2}))
    adapter = LeRobotAdapter(str(folder), device="cpu", chunk_hz=30, fast=True, graphs=True, max_batch=4)
    adapter.load()
    assert adapter.meta.runtime["layers"] == "compiled" and adapter.max_batch == 4
    traced = counts["traced"]
    assert designs <= traced <= 2 * designs

    def observation(instruction, **more):
        return Observation(images=scene().images, state=scene().state, instruction=instruction, **more)

    last = adapter.act(observation("wave"))
    left = Continuation(actions=last.actions, model_rows=last.model_rows, delay=2)
    adapter.act(observation("fold the towel, " * 12, continuation=left, options={"num_steps": 3}))
    assert not any(isinstance(each, Exception) for each in adapter.act_batch([observation("wave")] * 3))
    assert (counts["traced"], counts["ran traced"]) == (traced, counts["ran"])

    if family != "groot":  # one frame is a batch of one, which the vision layers have not met
        adapter.act(Observation(images=dict(list(scene().images.items())[:1]), state=scene().state))
        assert counts["traced"] == traced
    torch.compiler.reset()


@pytest.mark.parametrize(("stored", "dtype"), [("float32", "bfloat16"), ("float32", "float32"), ("bfloat16", "auto")])
def test_no_moment_holds_the_weights_twice(stored, dtype, tmp_path, monkeypatch):
    import torch

    from nori_adapters.lerobot.lean import make_lean

    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    with edited_json(build_smolvlm(tmp_path / "wide") / "config.json") as config:
        config["text_config"] |= {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 16}
    sizes = {"vlm_model_name": str(tmp_path / "wide"), "num_vlm_layers": 16, "num_steps": 1}
    adapter = LeRobotAdapter(str(checkpoints.build("smolvla", tmp_path, **sizes)), device="cpu", chunk_hz=30)
    adapter.load()
    engine, probe = adapter._engine, Observation(images=scene().images, state=scene().state)
    engine.policy.model.vlm_with_expert.to(getattr(torch, stored))

    with torch.profiler.profile(profile_memory=True) as profile:
        for weight in engine.policy.parameters():  # it counts only what it saw being allocated
            weight.data = weight.data.clone()
        weight_bytes = sum(weight.nbytes for weight in engine.policy.parameters())
        gc.collect()
        with torch.profiler.record_function("trial"):
            assert make_lean(engine, lambda: engine.run([engine.prepare(probe)]), dtype) is None
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    events = events[[event.name() for event in events].index("trial") :]
    held_bytes = weight_bytes + np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"])

    assert weight_bytes < held_bytes.max() < 1.25 * weight_bytes
    assert held_bytes[-1] < (0.6 if (stored, dtype) == ("float32", "bfloat16") else 1.05) * weight_bytes
