"""Every type that LeRobot registers: equal to LeRobot in process, or refused, as the docs' table says.

With -rP, each prints its largest difference.
"""

import re
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from nori_adapters.lerobot.families import FAMILIES
from nori_bus.policy.loading import build_adapter
from tests.support.bus import refused
from tests.support.checkpoints import CAMERAS, JOINTS
from tests.support.checkpoints.editing import edited_json
from tests.support.checkpoints.rare import RARE
from tests.support.checkpoints.reference import frame, load_lerobot, scene

DOCS = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
COMMON = ["act", "diffusion", "gaussian_actor", "groot", "molmoact2", "pi0", "pi05", "smolvla", "tdmpc", "vqbet"]
# What each type's config calls its number of denoising steps.
NUM_STEPS = {
    "cosmos3_edge": "num_inference_steps",
    "cosmos3_nano": "num_inference_steps",
    "dm05": "diffusion_steps",
    "eo1": "num_denoise_steps",
    "evo1": "num_inference_timesteps",
    "fastwam": "num_inference_steps",
    "fineart_vla": "num_inference_steps",
    "lawam": "flow_num_inference_steps",
    "lingbot_vla_v2": "num_steps",
    "longwam": "num_inference_steps",
    "multi_task_dit": "num_inference_steps",
    "vla_jepa": "num_inference_timesteps",
    "wall_oss_05": "num_inference_timesteps",
    "xvla": "num_denoising_steps",
}


def played(folder, steps, rows, **changes):
    """What a control loop gets from the chunk that is planned at the last of these ticks."""
    import torch
    from lerobot.processor import policy_output_to_transition, transition_to_policy_action

    policy, before, after = load_lerobot(folder, trust_remote_code=True, **changes)
    if policy.name == "lawam":  # LeRobot runs it as it is only on CUDA
        policy.float()
    with torch.inference_mode():
        for step in steps[:-1]:
            policy.select_action(before(frame(step)))
        # Not `drop_queued_actions`, with which Long-WAM also forgets its frames.
        for queue in (getattr(policy, "_action_queue", []), getattr(policy, "_queues", {}).get("action", [])):
            queue.clear()
        torch.manual_seed(7)
        batch = before(frame(steps[-1]))
        outputs = [policy.select_action(dict(batch)) for _ in range(rows)]
        actions = [after(transition_to_policy_action(policy_output_to_transition(output))) for output in outputs]
    return torch.cat(actions).float().numpy()


def assert_equal(name, chunk, expected):
    print(f"{name}: {np.abs(chunk.actions - expected).max():.1e}")
    np.testing.assert_allclose(chunk.actions, expected, rtol=0, atol=1e-5)


def test_the_table_and_the_docs_have_every_type():
    from lerobot.policies.factory import PreTrainedConfig

    choices = PreTrainedConfig.get_known_choices()
    registered = {name for name, config in choices.items() if config.__module__.startswith("lerobot.")}
    documented = dict(re.findall(r"^\| `(\w+)` \| (equal|refused|untried)", DOCS, re.MULTILINE))

    assert registered == documented.keys() <= FAMILIES.keys()
    assert {name for name, status in documented.items() if status == "equal"} == {*COMMON, *RARE}


@pytest.mark.slow
@pytest.mark.parametrize("family", [*RARE, *COMMON])
def test_a_type_equals_lerobot_and_is_what_inspect_says(family, serve, saved, monkeypatch):
    if family == "wall_x":
        pytest.importorskip("qwen_vl_utils")
    folder = saved(family)
    monkeypatch.chdir(folder.parent)
    said = build_adapter("lerobot", {"model": str(folder)}, load=False).meta
    client, stride = serve(family, trust_remote_code=True, fast=False), 4 if family == "longwam" else 1
    steps = [scene(seed, (64, 64), said.cameras) for seed in range((said.history - 1) * stride + 1)]
    now, past = steps[-1], [(step.images, step.state) for step in steps[:-1:stride]]
    chunk = now.act(client, past=past)

    assert_equal(family, chunk, played(folder, steps, said.horizon))
    assert msgspec.structs.replace(chunk.meta, runtime={}) == said
    assert (said.dof, said.state_dim) == (len(JOINTS), 0 if family in ("cosmos3_nano", "lawam") else len(JOINTS))
    other = replace(now, images=scene(99, (64, 64), said.cameras).images).act(client, past=past)
    assert not np.array_equal(other.actions, chunk.actions), "this model would not show a wrong frame"
    if family in NUM_STEPS:
        brief = now.act(client, past=past, num_steps=2)
        assert_equal(f"{family} in 2 steps", brief, played(folder, steps, said.horizon, **{NUM_STEPS[family]: 2}))
        assert brief.info == {"num_steps": 2}
        assert not np.array_equal(brief.actions, chunk.actions)
        np.testing.assert_array_equal(now.act(client, past=past).actions, chunk.actions)
    if said.supports_rtc:
        guided = now.act(client, past=past, seed=8, continuation=chunk.continuation(1, 2))
        assert guided.guidance.applied, guided.guidance.reason


@pytest.mark.slow
def test_num_steps_where_a_config_keeps_it_elsewhere(serve, saved):
    now, folder = scene(size=(64, 64)), saved("multi_task_dit", objective="flow_matching")
    assert_equal("flow", now.act(serve("", folder), num_steps=2), played(folder, [now], 6, num_integration_steps=2))

    model = load_lerobot(saved("g05"))[0].config.author_model_config
    model["fm"]["num_inference_steps"] = 2
    assert_equal("g05", now.act(serve("g05"), num_steps=2), played(saved("g05"), [now], 6, author_model_config=model))


@pytest.mark.slow
def test_pi0_fast_runs_its_tokenizers_code_only_if_told_to(serve):
    with refused("load_failed", "--set trust_remote_code=true"):
        serve("pi0_fast")
    with refused("load_failed", "1 to 6 rows"):
        serve("pi0_fast", trust_remote_code=True, horizon=8)


@pytest.mark.slow
def test_x_vlas_action_mode_and_its_step_for_single_rows_decide_the_width(serve, copied):
    folder, now = copied("xvla", action_mode="ee6d"), scene()
    assert_equal("ee6d", now.act(serve("xvla", folder)), played(folder, [now], 6))
    assert now.act(serve("xvla", folder, min_images=1), images={CAMERAS[0]: now.images[CAMERAS[0]]}).meta.dof == 20
    with edited_json(folder / "policy_postprocessor.json") as pipeline:
        pipeline["steps"].insert(1, {"registry_name": "xvla_rotation_6d_to_axis_angle", "config": {}})
    chunk = now.act(serve("xvla", folder))
    assert chunk.actions.shape == (6, 7)
    assert_equal("axis and angle", chunk, played(folder, [now], 6))
